#pragma once

// The gradient of a system, segment by segment from the last. Each segment is solved again from its
// start and differentiated under the chosen strategy. What that gives for its first state and its
// start time is carried across the discontinuity before it: through the change, and to the time of
// the jump or of the scheduled change.

#include <costate/adjoint/differentiable_solve.hpp>
#include <costate/dynamics/systems/piecewise_solve.hpp>

namespace costate::detail {

/// What a system has beyond Cotangents.
template <class T>
struct DiscontinuityCotangents {
  Tile<double> event_times;  // The input.
  Tile<double> jumps;
  Tile<T> samples;
  Tile<double> change_times;
  Tile<T> change_inputs;

  COSTATE_HD DiscontinuityCotangents(Arena& arena, const Discontinuities& counts)
      : event_times(arena.tile<double>(counts.most_events)),
        jumps(arena.tile<double>(counts.jump_count)),
        samples(arena.tile<T>(counts.knots * counts.channels)),
        change_times(arena.tile<double>(counts.changes)),
        change_inputs(arena.tile<T>(counts.changes * counts.inputs)) {}
};

template <class T, class Dynamics>
class PiecewiseAdjoint : public PiecewiseSolve<T, Dynamics, DifferentiableSolve> {
 public:
  using Base = PiecewiseSolve<T, Dynamics, DifferentiableSolve>;
  using Pieces = typename Base::Pieces;

  COSTATE_HD PiecewiseAdjoint(Arena& arena, const Dynamics& field, const SolverSettings<T>& solver,
                              const AdjointSettings& adjoint, const Setting<T>& setting,
                              int time_count)
      : Base(arena, field, solver, adjoint, setting, time_count),
        bars_(arena, field.sizes(), *setting.discontinuities, time_count) {}

  /// The caller writes the inputs among these before `backward`, and reads the rest after it.
  [[nodiscard]] COSTATE_HD const Cotangents<T>& cotangents() const { return bars_.whole; }
  [[nodiscard]] COSTATE_HD const DiscontinuityCotangents<T>& discontinuity_cotangents() const {
    return bars_.discontinuities;
  }

  template <class SomeTeam>
  COSTATE_HD void backward(SomeTeam team, T* gradient);

  // The operations of a team, which nvcc needs to be public.

  /// Between segments, `carried` has the cotangents of the later segment's start.
  struct Bars {
    Cotangents<T> whole;
    DiscontinuityCotangents<T> discontinuities;
    EventBars<T> carried;
    int context;     // The features of `carried.context`,
    int parameters;  // and those of `whole.parameters`.

    COSTATE_OUTLINED COSTATE_HD Bars(Arena& arena, const FieldSizes& sizes,
                                     const Discontinuities& counts, int time_count)
        : whole(arena, sizes, time_count),
          discontinuities(arena, counts),
          carried{whole.y0,
                  arena.row_values<double>(),
                  arena.row_values<double>(),
                  arena.tile<T>(sizes.context),
                  arena.tile<T>(counts.inputs),
                  whole.parameters},
          context(sizes.context),
          parameters(sizes.probed.size) {}
  };

  struct Begin {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Bars& bars) const {
      const Discontinuities& discontinuities = pieces.schedule.discontinuities;
      const Outputs<T>& all = pieces.outputs;
      bars.carried.t(0, row) = bars.carried.shift(0, row) = 0;
      clear_row(bars.carried.inputs, discontinuities.inputs, row);
      clear_row(bars.discontinuities.change_times, discontinuities.changes, row);
      clear_row(bars.discontinuities.change_inputs,
                discontinuities.changes * discontinuities.inputs, row);
      clear_row(bars.whole.y0, all.size, row);
      clear_row(bars.whole.context, pieces.own_context, row);
      clear_row(bars.whole.parameters, bars.parameters, row);
      clear_row(bars.whole.times, all.count, row);
      clear_row(bars.discontinuities.jumps, discontinuities.jump_count, row);
      clear_row(bars.discontinuities.samples, discontinuities.knots * discontinuities.channels,
                row);
      Outcome& outcome = pieces.whole.outcomes[row];
      if (!row_is_finite(bars.whole.outputs, (all.last[row] + 1) * all.size, row) ||
          !row_is_finite(bars.discontinuities.event_times, outcome.report.events, row)) {
        outcome.fail(Status::non_finite_loss, all.end(row));
      }
      if (!outcome.live) return;
      weigh_outputs(row, all, bars.whole.outputs, ColumnSizes<T>(), outcome);
      for (int k = 0; k < outcome.report.events; ++k) {
        const double term =
            bars.discontinuities.event_times(k, row) * (pieces.log.times(k, row) - all.start(row));
        outcome.accuracy.scale += fabs(term);
        outcome.accuracy.movement += fabs(term);
        outcome.accuracy.linear_loss += term;
      }
    }
  };

  struct Return {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               const Bars& bars, int index) const {
      pieces.event_state.stage.active(0, row) = 0;
      if (!pieces.takes(row, index)) pieces.on_segment.outcomes[row].live = false;
      if (!pieces.takes(row, index) || !pieces.survives(row)) return;
      pieces.place_end(row, outputs);
      clear_row(bars.carried.context, bars.context, row);
      const Segment& segment = pieces.on_segment.segments[row];
      const SegmentStart& segment_start = pieces.segment_starts(index, row);
      if (segment.event != Segment::none)
        bars.carried.t(0, row) += bars.discontinuities.event_times(segment_start.events, row);
      const int first_held = segment_start.first_output + outputs.last[row] - 1;
      for (int j = first_held; segment.effect == Effect::stops && j <= pieces.outputs.last[row];
           ++j)
        add_row(bars.whole.y0, bars.whole.outputs.from(j * outputs.size), outputs.size, row);
    }
  };

  struct Seed {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               const Bars& bars, const Cotangents<T>& segment, int index) const {
      if (!pieces.takes(row, index)) return;
      double& margin = pieces.on_segment.segments[row].margin;
      margin = fabs(margin);
      const int n = outputs.size;
      clear_row(segment.outputs, n, row);
      copy_row(segment.outputs.from(n),
               bars.whole.outputs.from(pieces.segment_starts(index, row).first_output * n),
               (outputs.last[row] - 1) * n, row);
      copy_row(segment.outputs.from(outputs.last[row] * n), bars.whole.y0, n, row);
    }
  };

  struct Collect {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               const Bars& bars, const Cotangents<T>& found, int index) const {
      if (!pieces.takes(row, index) || !pieces.survives(row)) return;
      const Segment& segment = pieces.on_segment.segments[row];
      const int last = outputs.last[row];
      RowReport& total = pieces.whole.outcomes[row].report;
      total.backward_steps += pieces.on_segment.outcomes[row].report.backward_steps;
      total.backward_rejected += pieces.on_segment.outcomes[row].report.backward_rejected;
      pieces.whole.outcomes[row].accuracy.add_part(pieces.on_segment.outcomes[row].accuracy);

      add_row(bars.whole.times.from(pieces.segment_starts(index, row).first_output),
              found.times.from(1), last - 1, row);

      // An event that follows its condition has passed the cotangent of its time on to that.
      const bool reached_stop = segment.event == Segment::none;
      const double end_bar = found.times(last, row) + bars.carried.t(0, row);
      const double stop_bar = found.grid_end(0, row) + (reached_stop ? end_bar : 0);
      const double own_bar =
          reached_stop && segment.discontinuities_at_stop() > 1 ? not_a_number<double>() : stop_bar;
      if (segment.jump != Segment::none) bars.discontinuities.jumps(segment.jump, row) += own_bar;
      if (segment.change != Segment::none) {
        const int count = pieces.schedule.discontinuities.inputs;
        bars.discontinuities.change_times(segment.change, row) += own_bar;
        if (reached_stop)
          copy_row(bars.discontinuities.change_inputs.from(segment.change * count),
                   bars.carried.inputs, count, row);
      } else if (segment.stop == pieces.outputs.end(row)) {
        bars.whole.times(pieces.outputs.last[row], row) += stop_bar;
      }

      const bool follows_start = segment.timing == Timing::start;
      bars.carried.t(0, row) = found.times(0, row) + (follows_start ? end_bar : 0);
      if (!follows_start) bars.carried.shift(0, row) = 0;
      copy_row(bars.whole.y0, found.y0, outputs.size, row);
      add_row(bars.carried.context, found.context, bars.context, row);
      add_row(bars.whole.parameters, found.parameters, bars.parameters, row);
    }
  };

  struct Leave {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Bars& bars, int index) const {
      if (!pieces.takes(row, index) || !pieces.survives(row)) return;
      add_row(bars.whole.context, bars.carried.context, pieces.own_context, row);
      pieces.schedule.add_sample_bars(pieces.on_segment.segments[row], row,
                                      bars.carried.context.from(pieces.own_context),
                                      bars.discontinuities.samples);
      if (index > 0) return;
      bars.whole.times(0, row) += bars.carried.t(0, row);
      if (pieces.segment_starts(0, row).first_output > 0)
        add_row(bars.whole.y0, bars.whole.outputs, pieces.outputs.size, row);
    }
  };

  /// The derivative by a trained time is judged with the term that moving its jump adds.
  struct AddJumpTerms {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Bars& bars,
                               const ProbedValues& probed) const {
      if (!pieces.whole.outcomes[row].live) return;
      const Discontinuities& discontinuities = pieces.schedule.discontinuities;
      COSTATE_ROLLED
      for (int jump = 0; jump < discontinuities.jump_count; ++jump) {
        const int offset = discontinuities.jump_offsets[jump];
        const int i = offset >= 0 ? probed.index_of(offset) : ProbedValues::none;
        if (i != ProbedValues::none)
          bars.whole.parameters(i, row) += static_cast<T>(bars.discontinuities.jumps(jump, row));
      }
    }
  };

 private:
  Bars bars_;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class Dynamics>
template <class SomeTeam>
COSTATE_HD void PiecewiseAdjoint<T, Dynamics>::backward(SomeTeam team, T* gradient) {
  const Pieces& pieces = this->pieces();
  DifferentiableSolve<T, Dynamics>& solve = this->solve();
  const auto& core = solve.core();
  team.for_each_row(Begin{}, pieces, bars_);
  for (int index = this->segments() - 1; index >= 0; --index) {
    if (index + 1 < this->segments()) this->solve_segment(team, index);
    team.for_each_row(Return{}, pieces, solve.outputs(), bars_, index);
    if constexpr (Dynamics::traits.events) {
      this->look_before_events(team, index);
      if (core.actual().events)
        core.field().pull_back_event(team, core.setting(), this->at(Moment::end), bars_.carried,
                                     gradient);
    }
    team.for_each_row(Seed{}, pieces, solve.outputs(), bars_, solve.cotangents(), index);
    solve.backward(team, gradient);
    team.for_each_row(Collect{}, pieces, solve.outputs(), bars_, solve.cotangents(), index);
    if constexpr (Dynamics::traits.events) {
      if (this->changes_at_start(index)) {
        team.for_each_row(typename Base::PlaceStart{}, pieces, index);
        core.field().pull_back_event(team, core.setting(), this->at_start(index), bars_.carried,
                                     gradient);
      }
    }
    team.for_each_row(Leave{}, pieces, bars_, index);
  }
  if constexpr (Dynamics::traits.user_code)
    team.for_each_row(AddJumpTerms{}, pieces, bars_, core.sizes().probed);
}

}  // namespace costate::detail
