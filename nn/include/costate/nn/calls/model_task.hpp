#pragma once

// What a call on a model does to each tile.
//
// A penalty p(g) on g = d(sum y)/dx takes two passes. The first finds g, and so v = dp/dg. With v
// held fixed, p changes as v . g does, and that is the sum of the output's tangent along v. The
// second pass carries this tangent, and pulls its sum back.

#include <costate/nn/calls/objective.hpp>
#include <costate/nn/stack/stack_network.hpp>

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

/// A stack, and the memory for one tile's passes through it.
template <class T>
struct ModelPasses {
  StackNetwork<T> network;
  Tile<T> tape;
  Tile<T> saved;
  Tile<T> scratch;

  ModelPasses(Arena& arena, const PlacedStack<T>& stack, bool differentiable,
              const ModelFrame<T>& frame)
      : network(stack, stack.shape.parts),
        tape(arena.tile<T>(network.tape_size())),
        saved(arena.tile<T>(differentiable ? network.pullback_size() : 0)),
        scratch(arena.tile<T>(network.scratch_size())) {
    network.model = frame;
  }

  [[nodiscard]] WithTangents<T> input() const { return network.input(tape); }
  [[nodiscard]] WithTangents<T> output() const { return network.output(tape); }
  [[nodiscard]] WithTangents<T> bar() const { return network.cotangent(scratch); }

  void forward(Team auto team) const { network.forward(team, {}, {}, tape, scratch); }
  void pull_back(Team auto team) const {
    network.pull_back(team, {}, tape, saved, scratch, network.model.live, {});
    network.accumulate(team, {}, tape, saved, scratch, network.model.live, network.model.gradient);
  }
};

template <class T, class SomeTeam>
struct ModelTask : TaskBase<T> {
  const LayerPlan<T>* plan;  // On the host, which drives the tile.
  Weights<T> weights;
  StackShape plain;
  StackShape with_tangent;  // Only for a penalty.
  AnyRowsView x;
  RowsView<const T> context;
  RowsView<const double> targets;
  bool masked;
  /// The output if there is no loss, and otherwise the cotangent of x.
  RowsView<T> results;
  RowsView<T> context_bar;
  Objective<T, SomeTeam> objective;
  RowsView<const T> used_outputs;  // Empty unless the caller has seen them.

  class Work : public WorkBase<T> {
   public:
    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD Work(Arena& arena, const ModelTask& task)
        : WorkBase<T>(arena, task),
          task_(task),
          losses_(arena.row_values<double>()),
          live_(arena.row_values<T>()),
          solves_(lay_out_solves(arena)),
          plain_(passes(arena, task.plain, !task.objective.penalises_gradient)),
          last_(task.objective.penalises_gradient ? passes(arena, task.with_tangent, true)
                                                  : plain_) {}

    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD bool run(SomeTeam team, RowRange range) {
      if (task_.objective.seed == nullptr) {
        load(team, range);
        apply(team, plain_);
        this->rows.store(team, range, task_.results, plain_.output()[0], T(0));
        return false;
      }
      // One pass needs no answer from the rows, for which the host would have to wait on a GPU.
      if (!task_.refinement.refines) {
        forward(team, range);
        backward(team);
      } else if (!this->rows.differentiate(team, range, *this)) {
        return false;
      }
      this->rows.store(team, range, task_.results, last_.bar()[0], T(0));
      this->rows.store(team, range, task_.context_bar, last_.bar()[0].from(task_.plain.x), T(0));
      team.for_each_index(1, SumLosses{}, this->statistics, this->rows, losses_);
      return true;
    }

    /// All that comes before the last pull-back.
    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD void forward(SomeTeam team, RowRange range) const {
      const StackShape& shape = task_.plain;
      load(team, range);
      this->clear_gradient(team);
      apply(team, plain_);
      if (!task_.objective.penalises_gradient)
        return seed(team, range, plain_.output()[0], plain_.bar()[0], shape.y);

      copy(team, plain_.bar()[0], live_, shape.y);
      plain_.pull_back(team);
      copy(team, last_.input()[0], plain_.input()[0], shape.x + shape.context);
      fill(team, last_.input()[1].from(shape.x), shape.context, 0);
      seed(team, range, plain_.bar()[0], last_.input()[1], shape.x);
      apply(team, last_);
      fill(team, last_.bar()[0], shape.y, 0);
      copy(team, last_.bar()[1], live_, shape.y);
    }

    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD void backward(SomeTeam team) const {
      last_.pull_back(team);
      check(team, last_.bar()[0], task_.plain.x + task_.plain.context, Status::non_finite_gradient);
    }

   private:
    void* const* lay_out_solves(Arena& arena) const {
      const auto& solves = task_.plan->solves;
      void** const all = arena.objects<void*>(solves.size());
      for (std::size_t i = 0; i < solves.size(); ++i) {
        void* const own = solves[i](arena, task_, this->rows, task_.weights);
        if (all != nullptr) all[i] = own;
      }
      return all;
    }

    ModelPasses<T> passes(Arena& arena, const StackShape& shape, bool adds_to_gradient) const {
      const bool differentiable = task_.objective.seed != nullptr;
      return {arena,
              {shape, task_.weights},
              differentiable,
              {live_, differentiable && adds_to_gradient ? this->gradient : nullptr, solves_}};
    }

    void load(SomeTeam team, RowRange range) const {
      const Tile<T> input = plain_.input()[0];
      load_rows(team, input, task_.plain.x, range, task_.x);
      load_rows(team, input.from(task_.plain.x), task_.plain.context, range, task_.context);
      check(team, input, task_.plain.x + task_.plain.context, Status::non_finite_row);
      team.for_each_row(MarkLive{}, live_, this->rows.outcomes());
    }

    void check(SomeTeam team, Tile<T> tile, int size, Status fault) const {
      team.for_each_row(CheckRows{}, tile, size, this->rows.outcomes(), fault);
    }

    void apply(SomeTeam team, const ModelPasses<T>& own) const {
      own.forward(team);
      check(team, own.output()[0], task_.plain.y, Status::non_finite_output);
    }

    void seed(SomeTeam team, RowRange range, Tile<T> values, Tile<T> bars, int size) const {
      fill(team, bars, size, 0);
      const LossTile<T> tile{values,        bars,         size,    range,
                             task_.targets, task_.masked, losses_, this->rows.outcomes()};
      task_.objective.seed(team, task_.objective.loss, tile);
      if (task_.used_outputs.columns > 0) {
        team.for_each_index(range.count, CompareOutputs{}, tile, task_.used_outputs,
                            plain_.input()[0], task_.plain.x);
      }
    }

    const ModelTask& task_;
    Tile<double> losses_;
    Tile<T> live_;
    void* const* solves_;
    ModelPasses<T> plain_;
    ModelPasses<T> last_;  // Those that add to the gradient.
  };
};

}  // namespace costate::detail
