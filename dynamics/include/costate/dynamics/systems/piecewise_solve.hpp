#pragma once

// The solve of a system, as one ordinary solve for each leg. Every row of the tile takes its first
// leg, then its second, and so on, so neither the stepper nor the adjoints know of any break.
//
// A leg's outputs are its start, the caller's times that lie on it, and its end.

#include <costate/dynamics/systems/segment_schedule.hpp>
#include <costate/dynamics/systems/event_state.hpp>

namespace costate::detail {

struct AdjointSettings;

/// With the state, all that it takes to solve a leg again.
struct Departure {
  double t;
  int first_output;
  int events;    // So far.
  Effect cause;  // Of the break before it. A declared jump counts as a switch.
  Sides sides;
  Timing timing;  // Of that break.
};

/// The events of each row, in order. Unused places hold NaN and -1.
struct EventLog {
  Tile<double> times;
  Tile<int> kinds;
};

template <class T, class Dynamics, template <class, class> class Solve>
class Journey {
 public:
  /// `field` must outlive the journey.
  COSTATE_HD Journey(Arena& arena, const Dynamics& field, const SolverSettings<T>& solver,
                     const AdjointSettings& adjoint, const Setting<T>& setting, int time_count)
      : route_(arena, field.sizes(), solver.controller, setting, time_count),
        solve_(arena, field, solver, adjoint, route_.on_leg, time_count + 1) {}

  /// The caller writes the times and the first state here, and the signal there, before `forward`.
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return route_.outputs; }
  [[nodiscard]] COSTATE_HD const Itinerary& itinerary() const { return route_.itinerary; }
  [[nodiscard]] COSTATE_HD const EventLog& log() const { return route_.log; }
  /// The solve of the latest leg.
  [[nodiscard]] COSTATE_HD const ForwardSolve<T, Dynamics>& core() const { return solve_.core(); }

  template <class SomeTeam>
  COSTATE_HD void forward(SomeTeam team);

  // The operations of a team, which nvcc needs to be public.

  struct Route {
    Setting<T> whole;
    Setting<T> on_leg;
    Outputs<T> outputs;
    Itinerary itinerary;
    EventLog log;
    int own_context;
    Controller controller;
    int* leg_counts;
    Tile<Departure> departures;
    Tile<T> departure_states;
    Landing<T> landing;

    COSTATE_OUTLINED COSTATE_HD Route(Arena& arena, const FieldSizes& sizes,
                                      const Controller& steps, const Setting<T>& setting,
                                      int time_count)
        : whole(setting),
          on_leg(setting),
          outputs(arena, sizes.state, time_count),
          itinerary(arena, *setting.breaks),
          own_context(sizes.context -
                      itinerary.breaks.channels * terms_of(itinerary.breaks.interpolation)),
          controller(steps),
          leg_counts(arena.per_row<int>()),
          departures(arena.tile<Departure>(itinerary.breaks.most_legs())),
          departure_states(arena.tile<T>(itinerary.breaks.most_legs() * sizes.state)) {
      on_leg.context = arena.tile<T>(sizes.context);
      on_leg.outcomes = arena.per_row<Outcome>();
      on_leg.legs = arena.per_row<Leg>();
      on_leg.before_event = arena.tile<T>(sizes.state);
      log.times = arena.tile<double>(itinerary.breaks.most_events);
      log.kinds = arena.tile<int>(itinerary.breaks.most_events);
      landing.point.t = arena.row_values<double>();
      landing.point.y = arena.tile<T>(sizes.state);
      landing.point.active = arena.row_values<T>();
      landing.slope = arena.tile<T>(sizes.state);
      landing.after = arena.tile<T>(sizes.state);
    }

    [[nodiscard]] COSTATE_HD bool takes(int row, int index) const {
      return whole.outcomes[row].live && index < leg_counts[row];
    }
    [[nodiscard]] COSTATE_HD Tile<T> state_before(int index) const {
      return departure_states.from(index * outputs.size);
    }

    /// Whether the row has come through its leg. If not, it fails as a whole.
    [[nodiscard]] COSTATE_HD bool survives(int row) const {
      const Outcome& leg = on_leg.outcomes[row];
      if (!leg.live) whole.outcomes[row].fail_like(leg);
      return leg.live;
    }

    COSTATE_HD void place_landing(int row, const Outputs<T>& leg) const {
      landing.point.t(0, row) = leg.end(row);
      landing.point.active(0, row) = on_leg.legs[row].event != Leg::none ? 1 : 0;
      copy_row(landing.point.y, leg.state(leg.last[row]), leg.size, row);
      copy_row(landing.after, landing.point.y, leg.size, row);
      copy_row(landing.slope, leg.slope(leg.last[row]), leg.size, row);
    }
  };

  struct SetOut {
    COSTATE_HD void operator()(int row, const Route& route) const {
      route.leg_counts[row] = 1;
      const Departure first{route.outputs.start(row), 1, 0, Effect::none, Sides(),
                            Timing::condition};
      route.departures(0, row) = first;
      copy_row(route.state_before(0), route.outputs.state(0), route.outputs.size, row);
      for (int i = 0; i < route.itinerary.breaks.most_events; ++i) {
        route.log.times(i, row) = not_a_number<double>();
        route.log.kinds(i, row) = Leg::none;
      }
    }
  };

  struct Takes {
    COSTATE_HD bool operator()(int row, const Route& route, int index) const {
      return route.takes(row, index);
    }
  };

  struct Depart {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               int index) const {
      Leg& leg = route.on_leg.legs[row] = Leg();
      route.on_leg.outcomes[row] = Outcome();
      outputs.last[row] = 0;
      outputs.times(0, row) = 0;
      if (!route.takes(row, index)) return;
      route.on_leg.outcomes[row].live = true;
      route.on_leg.outcomes[row].tightening = route.whole.outcomes[row].tightening;

      const Outputs<T>& all = route.outputs;
      const Departure& departure = route.departures(index, row);
      leg.origin = all.start(row);
      leg.end = all.end(row);
      leg.start = departure.t;
      leg.follows_break = index > 0;
      leg.previous = departure.timing;
      leg.sides = departure.sides;
      route.itinerary.plan(leg, row, all.end(row), all.ascends(row));
      const double span = leg.span(is_endless(leg.stop) ? leg.start : leg.stop);
      leg.margin = 2 * route.itinerary.breaks.time_epsilon * (fabs(leg.start) + span);
      if (!route.controller.adaptive()) {
        const double share = span > 0 ? fabs(leg.stop - leg.start) / span : 0;
        leg.steps = larger(1, static_cast<int>(ceil(route.controller.fixed_steps * share - 1e-6)));
      }

      const int count = all.first_beyond(row, leg.stop) - departure.first_output;
      outputs.last[row] = count + 1;
      outputs.times(0, row) = leg.start;
      copy_row(outputs.times.from(1), all.times.from(departure.first_output), count, row);
      outputs.times(count + 1, row) = leg.stop;
      copy_row(outputs.state(0), route.state_before(index), all.size, row);
      copy_row(route.on_leg.context, route.whole.context, route.own_context, row);
      route.itinerary.write_coefficients(leg, row, route.on_leg.context.from(route.own_context));
    }
  };

  struct Arrive {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               const Clocks& clocks, int index) const {
      route.landing.point.active(0, row) = 0;
      if (!route.takes(row, index)) return;
      RowReport& total = route.whole.outcomes[row].report;
      const RowReport& leg = route.on_leg.outcomes[row].report;
      total.steps += leg.steps;
      total.rejected += leg.rejected;
      total.evaluations += leg.evaluations;
      if (is_endless(route.outputs.end(row))) note_endless_run(route.on_leg.outcomes[row].report);
      if (!route.survives(row)) return;
      const int first = route.departures(index, row).first_output;
      const int values = (outputs.last[row] - 1) * outputs.size;
      copy_row(route.outputs.state(first), outputs.state(1), values, row);
      copy_row(route.outputs.slope(first), outputs.slope(1), values, row);
      route.on_leg.legs[row].sides = clocks[row].notes.sides;
      route.place_landing(row, outputs);
    }

    COSTATE_HD static void note_endless_run(RowReport& report) {
      const Status status = report.status;
      if (status == Status::step_limit || status == Status::stiff || status == Status::blow_up)
        report.status = Status::never_stopped;
    }
  };

  struct GoOn {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               int index) const {
      if (!route.takes(row, index) || !route.survives(row)) return;
      const Leg& leg = route.on_leg.legs[row];
      const Outputs<T>& all = route.outputs;
      Outcome& outcome = route.whole.outcomes[row];
      Departure next = route.departures(index, row);
      next.t = outputs.end(row);
      next.first_output += outputs.last[row] - 1;
      next.sides = leg.sides;
      next.timing = leg.timing;
      next.cause = leg.event == Leg::none && leg.jump != Leg::none ? Effect::switches : leg.effect;
      const bool stops = leg.effect == Effect::stops;
      if (leg.event != Leg::none) {
        if (next.events == route.itinerary.breaks.most_events)
          return outcome.fail(Status::event_limit, next.t);
        route.log.times(next.events, row) = next.t;
        route.log.kinds(next.events, row) = leg.event;
        outcome.report.events = ++next.events;
      }
      // A row that has stopped stays where it is.
      for (int j = next.first_output; stops && j <= all.last[row]; ++j) {
        copy_row(all.state(j), route.landing.after, all.size, row);
        copy_row(all.slope(j), route.landing.slope, all.size, row);
      }
      if (!stops && is_endless(next.t)) return outcome.fail(Status::never_stopped, next.t);
      if (stops || next.t == all.end(row)) return;

      const int attempts = outcome.report.steps + outcome.report.rejected;
      if (route.controller.adaptive() && attempts >= route.controller.max_steps * outcome.budget())
        return outcome.fail(Status::step_limit, next.t);
      route.departures(index + 1, row) = next;
      copy_row(route.state_before(index + 1), route.landing.after, all.size, row);
      ++route.leg_counts[row];
    }
  };

 protected:
  COSTATE_HD void travel(Team auto team, int index) {
    team.for_each_row(Depart{}, route_, solve_.outputs(), index);
    solve_.forward(team);
  }

  [[nodiscard]] COSTATE_HD const Route& route() const { return route_; }
  COSTATE_HD Solve<T, Dynamics>& solve() { return solve_; }
  /// The legs of the row that took most.
  [[nodiscard]] COSTATE_HD int legs() const { return legs_; }

 private:
  struct Close {
    COSTATE_HD void operator()(Journey& self, int legs) const { self.legs_ = legs; }
  };

  Route route_;
  Solve<T, Dynamics> solve_;
  int legs_ = 0;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class Dynamics, template <class, class> class Solve>
template <class SomeTeam>
COSTATE_HD void Journey<T, Dynamics, Solve>::forward(SomeTeam team) {
  const auto& core = solve_.core();
  team.for_each_row(SetOut{}, route_);
  int index = 0;
  for (; team.any_row(Takes{}, route_, index); ++index) {
    travel(team, index);
    team.for_each_row(Arrive{}, route_, core.outputs(), core.progress().clocks, index);
    if constexpr (Dynamics::traits.events) {
      if (core.sizes().events > 0) core.field().land(team, core.setting(), route_.landing);
    }
    team.for_each_row(GoOn{}, route_, core.outputs(), index);
  }
  team.once(Close{}, *this, index);
}

}  // namespace costate::detail
