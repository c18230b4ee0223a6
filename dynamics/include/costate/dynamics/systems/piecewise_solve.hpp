#pragma once

// The solve of a system, as one ordinary solve for each segment. Every row of the tile takes its
// first segment, then its second, and so on, so neither the stepper nor the adjoints know of any
// discontinuity.
//
// A segment's outputs are its start, the caller's times that lie on it, and its end. Of the
// caller's outputs at the time of a scheduled change, the last belongs to the segment after it.

#include <costate/dynamics/solve/forward_solve.hpp>
#include <costate/dynamics/systems/event_state.hpp>
#include <costate/dynamics/systems/near_side.hpp>
#include <costate/dynamics/systems/segment_schedule.hpp>

namespace costate::detail {

struct AdjointSettings;

/// The events of each row, in order. Unused places hold NaN and -1.
struct EventLog {
  Tile<double> times;
  Tile<int> kinds;
};

template <class T, class Dynamics, template <class, class> class Solve>
class PiecewiseSolve {
 public:
  /// `field` must outlive the solve.
  COSTATE_HD PiecewiseSolve(Arena& arena, const Dynamics& field, const SolverSettings<T>& solver,
                            const AdjointSettings& adjoint, const Setting<T>& setting,
                            int time_count)
      : pieces_(arena, field.sizes(), solver.controller, setting, time_count,
                Dynamics::traits.erased ? field.sizes().erased.shifts : Dynamics::traits.shifts),
        solve_(arena, field, solver, adjoint, pieces_.on_segment, time_count + 2) {}

  // Before `forward`, the caller writes the initial state, the times of the outputs and the
  // schedule.
  [[nodiscard]] COSTATE_HD Tile<T> initial() const { return pieces_.state_before(0); }
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return pieces_.outputs; }
  [[nodiscard]] COSTATE_HD const SegmentSchedule& schedule() const { return pieces_.schedule; }
  [[nodiscard]] COSTATE_HD const EventLog& log() const { return pieces_.log; }
  /// The solve of the latest segment.
  [[nodiscard]] COSTATE_HD const ForwardSolve<T, Dynamics>& core() const { return solve_.core(); }

  [[nodiscard]] COSTATE_HD const Solve<T, Dynamics>& of_segment() const { return solve_; }

  template <class SomeTeam>
  COSTATE_HD void forward(SomeTeam team);

  // The operations of a team, which nvcc needs to be public.

  struct Pieces {
    Setting<T> whole;
    Setting<T> on_segment;
    Outputs<T> outputs;
    SegmentSchedule schedule;
    EventLog log;
    int own_context;
    Controller controller;
    int* segment_counts;
    Tile<SegmentStart> segment_starts;
    Tile<T> start_states;
    EventState<T> event_state;
    Tile<T> near_slope;
    bool shifts;

    COSTATE_OUTLINED COSTATE_HD Pieces(Arena& arena, const FieldSizes& sizes,
                                       const Controller& steps, const Setting<T>& setting,
                                       int time_count, bool has_tangents)
        : whole(setting),
          on_segment(setting),
          outputs(arena, sizes.state, time_count),
          schedule(arena, *setting.discontinuities),
          own_context(sizes.context - schedule.discontinuities.channels *
                                          terms_of(schedule.discontinuities.interpolation)),
          controller(steps),
          segment_counts(arena.per_row<int>()),
          segment_starts(arena.tile<SegmentStart>(schedule.discontinuities.most_segments())),
          start_states(arena.tile<T>(schedule.discontinuities.most_segments() * sizes.state)),
          near_slope(arena.tile<T>(sizes.state)),
          shifts(has_tangents) {
      on_segment.context = arena.tile<T>(sizes.context);
      on_segment.outcomes = arena.per_row<Outcome>();
      on_segment.segments = arena.per_row<Segment>();
      on_segment.before_event = arena.tile<T>(sizes.state);
      log.times = arena.tile<double>(schedule.discontinuities.most_events);
      log.kinds = arena.tile<int>(schedule.discontinuities.most_events);
      event_state.stage.t = arena.row_values<double>();
      event_state.stage.y = arena.tile<T>(sizes.state);
      event_state.stage.active = arena.row_values<T>();
      event_state.near = {
          arena.row_values<double>(), arena.tile<T>(sizes.state), event_state.stage.active, {}};
      event_state.inputs = arena.tile<T>(schedule.discontinuities.inputs);
      event_state.slope = arena.tile<T>(sizes.state);
      event_state.after = arena.tile<T>(sizes.state);
    }

    [[nodiscard]] COSTATE_HD bool takes(int row, int index) const {
      return whole.outcomes[row].live && index < segment_counts[row];
    }
    [[nodiscard]] COSTATE_HD Tile<T> state_before(int index) const {
      return start_states.from(index * outputs.size);
    }

    /// Whether the row has come through its segment. If not, it fails as a whole.
    [[nodiscard]] COSTATE_HD bool survives(int row) const {
      const Outcome& segment = on_segment.outcomes[row];
      if (!segment.live) whole.outcomes[row].fail_like(segment);
      return segment.live;
    }

    COSTATE_HD void place(int row, double t, Tile<T> y, bool active) const {
      event_state.near.t(0, row) = event_state.stage.t(0, row) = t;
      event_state.stage.active(0, row) = active ? 1 : 0;
      copy_row(event_state.stage.y, y, outputs.size, row);
      copy_row(event_state.near.y, y, outputs.size, row);
      copy_row(event_state.after, y, outputs.size, row);
    }

    /// `solved` are the outputs of the row's segment.
    COSTATE_HD void place_end(int row, const Outputs<T>& solved) const {
      const Segment& segment = on_segment.segments[row];
      place(row, solved.end(row), solved.state(solved.last[row]),
            segment.event != Segment::none || segment.change != Segment::none ||
                (shifts && segment.jump != Segment::none));
      copy_row(event_state.slope, solved.slope(solved.last[row]), solved.size, row);
      const int count = schedule.discontinuities.inputs;
      if (segment.change != Segment::none)
        copy_row(event_state.inputs, schedule.change_inputs.from(segment.change * count), count,
                 row);
    }
  };

  struct BeginSolve {
    COSTATE_HD void operator()(int row, const Pieces& pieces) const {
      pieces.segment_counts[row] = 1;
      const SegmentSchedule& schedule = pieces.schedule;
      SegmentStart first;
      first.t = pieces.outputs.start(row);
      first.change = schedule.first_change(row, first.t, pieces.outputs.ascends(row));
      const bool changes_at_once = first.change >= 0 && first.change <= schedule.last_change[row] &&
                                   schedule.change_times(first.change, row) == first.t;
      if (changes_at_once || schedule.discontinuities.changes_at_start) first.first_output = 0;
      pieces.segment_starts(0, row) = first;
      copy_row(pieces.outputs.state(0), pieces.state_before(0), pieces.outputs.size, row);
      for (int i = 0; i < pieces.schedule.discontinuities.most_events; ++i) {
        pieces.log.times(i, row) = not_a_number<double>();
        pieces.log.kinds(i, row) = Segment::none;
      }
    }
  };

  struct Takes {
    COSTATE_HD bool operator()(int row, const Pieces& pieces, int index) const {
      return pieces.takes(row, index);
    }
  };

  struct BeginSegment {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               int index) const {
      Segment& segment = pieces.on_segment.segments[row] = Segment();
      pieces.on_segment.outcomes[row] = Outcome();
      outputs.last[row] = 0;
      outputs.times(0, row) = 0;
      if (!pieces.takes(row, index)) return;
      pieces.on_segment.outcomes[row].live = true;
      pieces.on_segment.outcomes[row].tightening = pieces.whole.outcomes[row].tightening;
      pieces.on_segment.outcomes[row].deepening = pieces.whole.outcomes[row].deepening;

      const Outputs<T>& all = pieces.outputs;
      const SegmentStart& segment_start = pieces.segment_starts(index, row);
      segment.origin = all.start(row);
      segment.end = all.end(row);
      segment.start = segment_start.t;
      segment.follows_discontinuity = index > 0;
      segment.previous = segment_start.timing;
      segment.sides = segment_start.sides;
      pieces.schedule.complete(segment, row, all.end(row), all.ascends(row));
      pieces.schedule.stop_at_change(segment, row, segment_start.change, all.ascends(row));
      segment.start_shift = segment_start.shift;
      segment.smooth_at_start = segment_start.is_smooth;
      const double span = segment.span(is_endless(segment.stop) ? segment.start : segment.stop);
      segment.margin =
          2 * pieces.schedule.discontinuities.time_epsilon * (fabs(segment.start) + span);
      if (!pieces.controller.adaptive()) {
        const double share = span > 0 ? fabs(segment.stop - segment.start) / span : 0;
        segment.steps =
            larger(1, static_cast<int>(ceil(pieces.controller.fixed_steps * share - 1e-6)));
      }

      int count = all.first_beyond(row, segment.stop) - segment_start.first_output;
      if (segment.change != Segment::none && count > 0 &&
          all.times(segment_start.first_output + count - 1, row) == segment.stop)
        --count;
      outputs.last[row] = count + 1;
      outputs.times(0, row) = segment.start;
      copy_row(outputs.times.from(1), all.times.from(segment_start.first_output), count, row);
      outputs.times(count + 1, row) = segment.stop;
      copy_row(outputs.state(0), pieces.state_before(index), all.size, row);
      copy_row(pieces.on_segment.context, pieces.whole.context, pieces.own_context, row);
      pieces.schedule.write_coefficients(segment, row,
                                         pieces.on_segment.context.from(pieces.own_context));
    }
  };

  struct PlaceStart {
    COSTATE_HD void operator()(int row, const Pieces& pieces, int index) const {
      pieces.place(row, pieces.on_segment.segments[row].start, pieces.state_before(index),
                   pieces.on_segment.outcomes[row].live);
    }
  };

  struct EndSegment {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               const ControllerStates& controls, int index) const {
      pieces.event_state.stage.active(0, row) = 0;
      if (!pieces.takes(row, index)) return;
      RowReport& total = pieces.whole.outcomes[row].report;
      const RowReport& segment = pieces.on_segment.outcomes[row].report;
      total.steps += segment.steps;
      total.rejected += segment.rejected;
      total.evaluations += segment.evaluations;
      if (is_endless(pieces.outputs.end(row)))
        note_endless_run(pieces.on_segment.outcomes[row].report);
      const int first = pieces.segment_starts(index, row).first_output;
      const int values = (outputs.last[row] - 1) * outputs.size;
      copy_row(pieces.outputs.state(first), outputs.state(1), values, row);
      copy_row(pieces.outputs.slope(first), outputs.slope(1), values, row);
      if (!pieces.survives(row)) return;
      pieces.on_segment.segments[row].sides = controls[row].notes.sides;
      pieces.place_end(row, outputs);
    }

    COSTATE_HD static void note_endless_run(RowReport& report) {
      const Status status = report.status;
      if (status == Status::step_limit || status == Status::stiff || status == Status::blow_up)
        report.status = Status::never_stopped;
    }
  };

  struct StartNext {
    COSTATE_HD void operator()(int row, const Pieces& pieces, const Outputs<T>& outputs,
                               int index) const {
      if (!pieces.takes(row, index) || !pieces.survives(row)) return;
      const Segment& segment = pieces.on_segment.segments[row];
      const Outputs<T>& all = pieces.outputs;
      Outcome& outcome = pieces.whole.outcomes[row];
      SegmentStart next = pieces.segment_starts(index, row);
      next.t = outputs.end(row);
      next.first_output += outputs.last[row] - 1;
      next.sides = segment.sides;
      next.timing = segment.timing;
      next.shift = segment.end_shift;
      next.is_smooth = pieces.controller.adaptive() && segment.ends_at_change(next.t) &&
                       (next.is_smooth || segment.stop != segment.start);
      next.cause = segment.effect;
      if (segment.event == Segment::none && segment.change != Segment::none) {
        next.cause = Effect::changes;
        next.change += all.ascends(row) ? 1 : -1;
      }
      if (segment.event == Segment::none && segment.jump != Segment::none)
        next.cause = Effect::switches;
      const bool stops = segment.effect == Effect::stops;
      if (segment.event != Segment::none) {
        if (next.events == pieces.schedule.discontinuities.most_events)
          return outcome.fail(Status::event_limit, next.t);
        pieces.log.times(next.events, row) = next.t;
        pieces.log.kinds(next.events, row) = segment.event;
        outcome.report.events = ++next.events;
      }
      // A row that has stopped stays where it is.
      for (int j = next.first_output; stops && j <= all.last[row]; ++j) {
        copy_row(all.state(j), pieces.event_state.after, all.size, row);
        copy_row(all.slope(j), pieces.event_state.slope, all.size, row);
      }
      if (!stops && is_endless(next.t)) return outcome.fail(Status::never_stopped, next.t);
      if (stops || (next.t == all.end(row) && next.first_output > all.last[row])) return;

      const int attempts = outcome.report.steps + outcome.report.rejected;
      if (pieces.controller.adaptive() &&
          attempts >= pieces.controller.max_steps * outcome.budget())
        return outcome.fail(Status::step_limit, next.t);
      pieces.segment_starts(index + 1, row) = next;
      copy_row(pieces.state_before(index + 1), pieces.event_state.after, all.size, row);
      ++pieces.segment_counts[row];
    }
  };

 protected:
  COSTATE_HD void solve_segment(Team auto team, int index) {
    team.for_each_row(BeginSegment{}, pieces_, solve_.outputs(), index);
    if constexpr (Dynamics::traits.events) {
      if (changes_at_start(index)) {
        team.for_each_row(PlaceStart{}, pieces_, index);
        core().field().apply_event(team, core().setting(), at_start(index));
        copy(team, solve_.outputs().state(0), pieces_.event_state.after, pieces_.outputs.size);
      }
    }
    solve_.forward(team);
  }

  [[nodiscard]] COSTATE_HD bool changes_at_start(int index) const {
    return index == 0 ? pieces_.schedule.discontinuities.changes_at_start : pieces_.shifts;
  }
  [[nodiscard]] COSTATE_HD EventState<T> at_start(int index) const {
    return at(index == 0 ? Moment::first : Moment::start);
  }
  [[nodiscard]] COSTATE_HD EventState<T> at(Moment moment) const {
    EventState<T> event_state = pieces_.event_state;
    event_state.moment = moment;
    event_state.near.tape = core().shared_tape();
    return event_state;
  }

  /// Finds the slope before each row's event, as a derivative needs it.
  COSTATE_HD void look_before_events(Team auto team, int index) const {
    if (core().sizes().events == 0) return;
    const NearSide<T> side{pieces_.on_segment, core().outputs(), at(Moment::end),
                           pieces_.near_slope};
    side.find(team, core(), pieces_.segment_starts.from(index));
  }

  [[nodiscard]] COSTATE_HD const Pieces& pieces() const { return pieces_; }
  COSTATE_HD Solve<T, Dynamics>& solve() { return solve_; }
  /// The segments of the row that took most.
  [[nodiscard]] COSTATE_HD int segments() const { return segments_; }

 private:
  struct Close {
    COSTATE_HD void operator()(PiecewiseSolve& self, int segments) const {
      self.segments_ = segments;
    }
  };

  Pieces pieces_;
  Solve<T, Dynamics> solve_;
  int segments_ = 0;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class Dynamics, template <class, class> class Solve>
template <class SomeTeam>
COSTATE_HD void PiecewiseSolve<T, Dynamics, Solve>::forward(SomeTeam team) {
  const auto& core = solve_.core();
  team.for_each_row(BeginSolve{}, pieces_);
  int index = 0;
  for (; team.any_row(Takes{}, pieces_, index); ++index) {
    solve_segment(team, index);
    team.for_each_row(EndSegment{}, pieces_, core.outputs(), core.progress().controls, index);
    if constexpr (Dynamics::traits.events) {
      if constexpr (Dynamics::traits.shifts) {
        if (pieces_.shifts) look_before_events(team, index);
      }
      if (core.actual().events) core.field().apply_event(team, core.setting(), at(Moment::end));
    }
    team.for_each_row(StartNext{}, pieces_, core.outputs(), index);
  }
  team.once(Close{}, *this, index);
}

}  // namespace costate::detail
