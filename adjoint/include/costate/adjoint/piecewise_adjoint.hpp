#pragma once

// The gradient of a system, segment by segment from the last. Each segment is solved again from its
// start and differentiated under the chosen strategy. What that gives for its first state and its
// start time is carried across the discontinuity before it: through the event, or to the time of
// the jump.

#include <costate/adjoint/differentiable_solve.hpp>
#include <costate/dynamics/systems/piecewise_solve.hpp>

namespace costate::detail {

/// What a system has beyond Cotangents.
template <class T>
struct DiscontinuityCotangents {
  Tile<double> event_times;  // The input.
  Tile<double> jumps;
  Tile<T> samples;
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
        bars_{Cotangents<T>(arena, field.sizes(), time_count),
              DiscontinuityCotangents<T>{arena.tile<double>(setting.discontinuities->most_events),
                                         arena.tile<double>(setting.discontinuities->jump_count),
                                         arena.tile<T>(setting.discontinuities->knots *
                                                       setting.discontinuities->channels)},
              arena.row_values<double>(), field.sizes().probed.size} {}

  /// The caller writes the inputs among these before `backward`, and reads the rest after it.
  [[nodiscard]] COSTATE_HD const Cotangents<T>& cotangents() const { return bars_.whole; }
  [[nodiscard]] COSTATE_HD const DiscontinuityCotangents<T>& discontinuity_cotangents() const {
    return bars_.discontinuities;
  }

  template <class SomeTeam>
  COSTATE_HD void backward(SomeTeam team, T* gradient);

  // The operations of a team, which nvcc needs to be public.

  /// Between segments, `whole.y0` and `start` are the cotangents of the later segment's start.
  struct Bars {
    Cotangents<T> whole;
    DiscontinuityCotangents<T> discontinuities;
    Tile<double> start;
    int parameters;  // The features of `whole.parameters`.
  };

  struct Begin {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Bars& bars) const {
      const Discontinuities& discontinuities = pieces.schedule.discontinuities;
      const Outputs<T>& all = pieces.outputs;
      bars.start(0, row) = 0;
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
      pieces.place_event(row, outputs);
      const Segment& segment = pieces.on_segment.segments[row];
      const SegmentStart& segment_start = pieces.segment_starts(index, row);
      if (segment.event != Segment::none)
        bars.start(0, row) += bars.discontinuities.event_times(segment_start.events, row);
      const int first_held = segment_start.first_output + outputs.last[row] - 1;
      for (int j = first_held; segment.effect == Effect::stops && j <= pieces.outputs.last[row];
           ++j)
        add_row(bars.whole.y0, bars.whole.outputs.from(j * outputs.size), outputs.size, row);
    }
  };

  /// Moves the event state to just before its event, where the dynamics are still this segment's.
  struct StepBack {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               int index) const {
      const Stage<T>& stage = pieces.event_state.stage;
      if (stage.active(0, row) == 0) return;
      Segment& segment = pieces.on_segment.segments[row];
      stage.t(0, row) = segment.before - copysign(segment.margin, segment.stop - segment.start);
      copy_row(stage.y, pieces.on_segment.before_event, outputs.size, row);

      if (segment.timing == Timing::undeclared)
        pieces.on_segment.outcomes[row].fail(Status::resting_condition, segment.before);
      // A switch at the very start of a segment has its near side on the segment before.
      if (segment.effect != Effect::switches || segment.timing != Timing::condition || index == 0 ||
          fabs(segment.before - segment.start) > 3 * segment.margin)
        return;
      const Effect cause = pieces.segment_starts(index, row).cause;
      if (cause == Effect::switches)
        pieces.on_segment.outcomes[row].fail(Status::coincident, segment.start);
      if (cause == Effect::none) segment.margin = -segment.margin;
    }
  };

  /// `event_state.after` holds the slope before the event. With fixed steps, the dense output's
  /// slope is that of the solution which was computed, unless a jump within the step has spoilt it.
  /// Stiff dynamics multiply the error of the state, so there it is the more accurate one.
  struct ChooseSlope {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs) const {
      const EventState<T>& event_state = pieces.event_state;
      if (event_state.stage.active(0, row) == 0) return;
      Segment& segment = pieces.on_segment.segments[row];
      segment.margin = fabs(segment.margin);
      const int last = outputs.last[row];
      event_state.stage.t(0, row) = outputs.end(row);
      copy_row(event_state.stage.y, outputs.state(last), outputs.size, row);

      const double size = row_dot(event_state.after, event_state.after, outputs.size, row);
      const double misfit = size -
                            2 * row_dot(event_state.after, event_state.slope, outputs.size, row) +
                            row_dot(event_state.slope, event_state.slope, outputs.size, row);
      if (!pieces.controller.adaptive() && segment.effect != Effect::switches &&
          misfit <= 0.01 * size)
        return;
      if (!Dynamics::traits.stiff || segment.effect == Effect::switches) {
        copy_row(event_state.slope, event_state.after, outputs.size, row);
        copy_row(outputs.slope(last), event_state.after, outputs.size, row);
      }
      copy_row(outputs.state(last), pieces.on_segment.before_event, outputs.size, row);
    }
  };

  struct Seed {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               const Bars& bars, const Cotangents<T>& segment, int index) const {
      if (!pieces.takes(row, index)) return;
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
      // The time of an event has been accounted for, by its condition.
      const double stop_bar =
          found.grid_end(0, row) +
          (segment.event == Segment::none ? found.times(last, row) + bars.start(0, row) : 0);
      if (segment.jump != Segment::none) {
        // The share of a signal's jump cannot be told from that of the declared one.
        bars.discontinuities.jumps(segment.jump, row) +=
            segment.signal_jumps && segment.event == Segment::none ? not_a_number<double>()
                                                                   : stop_bar;
      } else if (segment.stop == pieces.outputs.end(row)) {
        bars.whole.times(pieces.outputs.last[row], row) += stop_bar;
      }
      const double end_bar = found.times(last, row) + bars.start(0, row);
      bars.start(0, row) = found.times(0, row) + (segment.timing == Timing::start ? end_bar : 0);
      copy_row(bars.whole.y0, found.y0, outputs.size, row);
      add_row(bars.whole.context, found.context, pieces.own_context, row);
      add_row(bars.whole.parameters, found.parameters, bars.parameters, row);
      pieces.schedule.add_sample_bars(segment, row, found.context.from(pieces.own_context),
                                      bars.discontinuities.samples);
      if (index > 0) return;
      bars.whole.times(0, row) += bars.start(0, row);
      add_row(bars.whole.y0, bars.whole.outputs, outputs.size, row);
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
  COSTATE_HD void cross_events(Team auto team, int index, T* gradient) {
    const auto& core = this->solve().core();
    const Pieces& pieces = this->pieces();
    Stage<T> stage = pieces.event_state.stage;
    stage.tape = core.shared_tape();
    team.for_each_row(StepBack{}, pieces, core.outputs(), index);
    core.field().evaluate(team, core.setting(), stage, pieces.event_state.after);
    team.for_each_row(ChooseSlope{}, pieces, core.outputs());
    const EventBars<T> bars{bars_.whole.y0, bars_.start, bars_.whole.context,
                            bars_.whole.parameters};
    core.field().pull_back_event(team, core.setting(), pieces.event_state, bars, gradient);
  }

  Bars bars_;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class Dynamics>
template <class SomeTeam>
COSTATE_HD void PiecewiseAdjoint<T, Dynamics>::backward(SomeTeam team, T* gradient) {
  const Pieces& pieces = this->pieces();
  DifferentiableSolve<T, Dynamics>& solve = this->solve();
  team.for_each_row(Begin{}, pieces, bars_);
  for (int index = this->segments() - 1; index >= 0; --index) {
    if (index + 1 < this->segments()) this->solve_segment(team, index);
    team.for_each_row(Return{}, pieces, solve.outputs(), bars_, index);
    if constexpr (Dynamics::traits.events) {
      if (solve.core().sizes().events > 0) cross_events(team, index, gradient);
    }
    team.for_each_row(Seed{}, pieces, solve.outputs(), bars_, solve.cotangents(), index);
    solve.backward(team, gradient);
    team.for_each_row(Collect{}, pieces, solve.outputs(), bars_, solve.cotangents(), index);
  }
  if constexpr (Dynamics::traits.user_code)
    team.for_each_row(AddJumpTerms{}, pieces, bars_, solve.core().sizes().probed);
}

}  // namespace costate::detail
