#pragma once

// What a call on a model does to each tile.
//
// A penalty p(g) on g = d(sum y)/dx takes two passes. The first finds g, and so v = dp/dg. With v
// held fixed, p changes as v . g does, and that is the sum of the output's tangent along v. The
// second pass carries this tangent, and pulls its sum back.

#include <costate/nn/stack/objective.hpp>
#include <costate/nn/stack/stack.hpp>

namespace costate::detail {

/// Notes whether the outputs, weighed by their cotangents, are more than 1% from those that the
/// caller worked the cotangents out from. An output near zero is measured against the row's input.
struct CompareOutputs {
  template <class T>
  COSTATE_HD void operator()(int row, const LossTile<T>& tile, RowsView<const T> used, Tile<T> x,
                             int inputs) const {
    T least = 0;
    for (int i = 0; i < inputs; ++i) least = larger(least, fabs(x(i, row)) / 10);
    double excess = 0;
    for (int i = 0; i < tile.size; ++i) {
      const T now = tile.outputs(i, row);
      const T change = fabs(now - used.row(tile.range.first + row)[i]);
      excess += fabs(tile.bars(i, row)) * (change - 0.01 * larger(fabs(now), least));
    }
    tile.outcomes[row].accuracy.outputs_moved = tile.outcomes[row].tightening < 1 && excess > 0;
  }
};

struct CheckRows {
  template <class T>
  COSTATE_HD void operator()(int row, Tile<T> tile, int size, Outcome* outcomes,
                             Status fault) const {
    if (row_is_finite(tile, size, row)) return;
    outcomes[row].fail(fault, 0);
    clear_row(tile, size, row);  // Or its batch-mates might fail too, and be reported in its place.
  }
};

struct SumLosses {
  COSTATE_HD void operator()(int /*index*/, double* sum, const TileRows& rows,
                             Tile<double> losses) const {
    *sum = rows.sum(losses);
  }
};

template <class T, class SomeTeam>
struct ModelTask : TaskBase<T> {
  const Stack<T, SomeTeam>* stack;  // On the host, which drives the tile.
  const T* derived;
  int inputs;
  int outputs;
  AnyRowsView x;
  RowsView<const double> targets;
  /// The output if there is no loss, and otherwise the input's cotangent.
  RowsView<T> results;
  Objective<T, SomeTeam> objective;
  RowsView<const T> used_outputs;  // Empty unless the caller has seen them.

  class Work : public WorkBase<T> {
   public:
    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD Work(Arena& arena, const ModelTask& task)
        : WorkBase<T>(arena, task),
          task_(task),
          losses_(arena.row_values<double>()),
          frame_{{task.parameters.values, task.derived, nullptr, arena.row_values<T>()},
                 arena.tile<T>(task.stack->tape_size()),
                 arena.tile<T>(task.stack->scratch_size()),
                 task.stack->lay_out_own(arena, task, this->rows)} {}

    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD bool run(SomeTeam team, RowRange range) {
      if (task_.objective.seed == nullptr) {
        evaluate(team, range);
        return false;
      }
      // One pass needs no answer from the rows, for which the host would have to wait on a GPU.
      if (!task_.refinement.refines) {
        forward(team, range);
        backward(team);
      } else if (!this->rows.differentiate(team, range, *this)) {
        return false;
      }
      this->rows.store(team, range, task_.results, stack().input_bar(final_frame()).parts[1], T(0));
      team.for_each_index(1, SumLosses{}, this->statistics, this->rows, losses_);
      return true;
    }

    /// All that comes before the last pull-back.
    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD void forward(SomeTeam team, RowRange range) const {
      load(team, range);
      this->clear_gradient(team);
      const Frame<T> frame = final_frame();
      const Jet<T> output_bar = stack().output_bar(frame);
      if (task_.objective.penalises_gradient) {
        apply(team, frame_);
        copy(team, output_bar.parts[1], frame.live, task_.outputs);
        stack().pull_back(team, frame_);
        seed(team, range, stack().input_bar(frame_).parts[1], stack().input(frame).parts[1],
             task_.inputs);
        apply(team, frame);
        copy(team, output_bar.parts[0], frame.live, task_.outputs);
        fill(team, output_bar.parts[1], task_.outputs, 0);
      } else {
        apply(team, frame);
        seed(team, range, stack().output(frame).parts[0], output_bar.parts[1], task_.outputs);
      }
    }

    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD void backward(SomeTeam team) const {
      const Frame<T> frame = final_frame();
      stack().pull_back(team, frame);
      check(team, stack().input_bar(frame).parts[1], task_.inputs, Status::non_finite_gradient);
    }

   private:
    [[nodiscard]] const Stack<T, SomeTeam>& stack() const { return *task_.stack; }

    void load(SomeTeam team, RowRange range) const {
      const Tile<T> input = stack().input(frame_).parts[0];
      load_rows(team, input, task_.inputs, range, task_.x);
      check(team, input, task_.inputs, Status::non_finite_row);
      team.for_each_row(MarkLive{}, frame_.live, this->rows.outcomes());
    }

    void check(SomeTeam team, Tile<T> tile, int size, Status fault) const {
      team.for_each_row(CheckRows{}, tile, size, this->rows.outcomes(), fault);
    }

    void apply(SomeTeam team, const Frame<T>& frame) const {
      stack().forward(team, frame);
      check(team, stack().output(frame).parts[0], task_.outputs, Status::non_finite_output);
    }

    void evaluate(SomeTeam team, RowRange range) const {
      load(team, range);
      apply(team, frame_);
      this->rows.store(team, range, task_.results, stack().output(frame_).parts[0], T(0));
    }

    void seed(SomeTeam team, RowRange range, Tile<T> values, Tile<T> bars, int size) const {
      fill(team, bars, size, 0);
      const LossTile<T> tile{
          values, bars, size, range, task_.targets, losses_, this->rows.outcomes()};
      task_.objective.seed(team, task_.objective.loss, tile);
      if (task_.used_outputs.columns > 0) {
        team.for_each_index(range.count, CompareOutputs{}, tile, task_.used_outputs,
                            stack().input(frame_).parts[0], task_.inputs);
      }
    }

    /// That of the pass which adds to the gradient.
    [[nodiscard]] Frame<T> final_frame() const {
      Frame<T> frame = frame_;
      frame.gradient = this->gradient;
      frame.has_tangents = task_.objective.penalises_gradient;
      return frame;
    }

    const ModelTask& task_;
    Tile<double> losses_;
    Frame<T> frame_;
  };
};

}  // namespace costate::detail
