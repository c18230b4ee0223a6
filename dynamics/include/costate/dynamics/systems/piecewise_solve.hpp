#pragma once

// The solve of a system, as one ordinary solve for each segment. Every row of the tile takes its
// first segment, then its second, and so on, so neither the stepper nor the adjoints know of any
// discontinuity.
//
// A segment's outputs are its start, the caller's times that lie on it, and its end.

#include <costate/dynamics/solve/forward_solve.hpp>
#include <costate/dynamics/systems/event_state.hpp>
#include <costate/dynamics/systems/segment_schedule.hpp>

namespace costate::detail {

struct AdjointSettings;

/// With the state, all that it takes to solve a segment again.
struct SegmentStart {
  double t;
  int first_output;
  int events;    // So far.
  Effect cause;  // Of the discontinuity before it. A declared jump counts as a switch.
  Sides sides;
  Timing timing;  // Of that discontinuity.
};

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
      : pieces_(arena, field.sizes(), solver.controller, setting, time_count),
        solve_(arena, field, solver, adjoint, pieces_.on_segment, time_count + 1) {}

  /// The caller writes the times and the first state here, and the signal there, before `forward`.
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return pieces_.outputs; }
  [[nodiscard]] COSTATE_HD const SegmentSchedule& schedule() const { return pieces_.schedule; }
  [[nodiscard]] COSTATE_HD const EventLog& log() const { return pieces_.log; }
  /// The solve of the latest segment.
  [[nodiscard]] COSTATE_HD const ForwardSolve<T, Dynamics>& core() const { return solve_.core(); }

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

    COSTATE_OUTLINED COSTATE_HD Pieces(Arena& arena, const FieldSizes& sizes,
                                       const Controller& steps, const Setting<T>& setting,
                                       int time_count)
        : whole(setting),
          on_segment(setting),
          outputs(arena, sizes.state, time_count),
          schedule(arena, *setting.discontinuities),
          own_context(sizes.context - schedule.discontinuities.channels *
                                          terms_of(schedule.discontinuities.interpolation)),
          controller(steps),
          segment_counts(arena.per_row<int>()),
          segment_starts(arena.tile<SegmentStart>(schedule.discontinuities.most_segments())),
          start_states(arena.tile<T>(schedule.discontinuities.most_segments() * sizes.state)) {
      on_segment.context = arena.tile<T>(sizes.context);
      on_segment.outcomes = arena.per_row<Outcome>();
      on_segment.segments = arena.per_row<Segment>();
      on_segment.before_event = arena.tile<T>(sizes.state);
      log.times = arena.tile<double>(schedule.discontinuities.most_events);
      log.kinds = arena.tile<int>(schedule.discontinuities.most_events);
      event_state.stage.t = arena.row_values<double>();
      event_state.stage.y = arena.tile<T>(sizes.state);
      event_state.stage.active = arena.row_values<T>();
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

    COSTATE_HD void place_event(int row, const Outputs<T>& segment) const {
      event_state.stage.t(0, row) = segment.end(row);
      event_state.stage.active(0, row) = on_segment.segments[row].event != Segment::none ? 1 : 0;
      copy_row(event_state.stage.y, segment.state(segment.last[row]), segment.size, row);
      copy_row(event_state.after, event_state.stage.y, segment.size, row);
      copy_row(event_state.slope, segment.slope(segment.last[row]), segment.size, row);
    }
  };

  struct BeginSolve {
    COSTATE_HD void operator()(int row, const Pieces& pieces) const {
      pieces.segment_counts[row] = 1;
      const SegmentStart first{pieces.outputs.start(row), 1, 0, Effect::none, Sides(),
                               Timing::condition};
      pieces.segment_starts(0, row) = first;
      copy_row(pieces.state_before(0), pieces.outputs.state(0), pieces.outputs.size, row);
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
      const double span = segment.span(is_endless(segment.stop) ? segment.start : segment.stop);
      segment.margin =
          2 * pieces.schedule.discontinuities.time_epsilon * (fabs(segment.start) + span);
      if (!pieces.controller.adaptive()) {
        const double share = span > 0 ? fabs(segment.stop - segment.start) / span : 0;
        segment.steps =
            larger(1, static_cast<int>(ceil(pieces.controller.fixed_steps * share - 1e-6)));
      }

      const int count = all.first_beyond(row, segment.stop) - segment_start.first_output;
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
      if (!pieces.survives(row)) return;
      const int first = pieces.segment_starts(index, row).first_output;
      const int values = (outputs.last[row] - 1) * outputs.size;
      copy_row(pieces.outputs.state(first), outputs.state(1), values, row);
      copy_row(pieces.outputs.slope(first), outputs.slope(1), values, row);
      pieces.on_segment.segments[row].sides = controls[row].notes.sides;
      pieces.place_event(row, outputs);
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
      next.cause = segment.event == Segment::none && segment.jump != Segment::none
                       ? Effect::switches
                       : segment.effect;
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
      if (stops || next.t == all.end(row)) return;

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
    solve_.forward(team);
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
      if (core.sizes().events > 0)
        core.field().apply_event(team, core.setting(), pieces_.event_state);
    }
    team.for_each_row(StartNext{}, pieces_, core.outputs(), index);
  }
  team.once(Close{}, *this, index);
}

}  // namespace costate::detail
