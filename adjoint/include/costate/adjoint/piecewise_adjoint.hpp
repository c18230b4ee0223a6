#pragma once

// The gradient of a system, leg by leg from the last. Each leg is solved again from its departure
// and differentiated under the chosen strategy. What that gives for its first state and its start
// time is carried across the break before it: through the event, or to the time of the jump.

#include <costate/adjoint/differentiable_solve.hpp>
#include <costate/dynamics/systems/piecewise_solve.hpp>

namespace costate::detail {

/// What a system has beyond Cotangents.
template <class T>
struct BreakCotangents {
  Tile<double> event_times;  // The input.
  Tile<double> jumps;
  Tile<T> samples;
};

template <class T, class Dynamics>
class DifferentiableJourney : public Journey<T, Dynamics, DifferentiableSolve> {
 public:
  using Base = Journey<T, Dynamics, DifferentiableSolve>;
  using Route = typename Base::Route;

  COSTATE_HD DifferentiableJourney(Arena& arena, const Dynamics& field,
                                   const SolverSettings<T>& solver, const AdjointSettings& adjoint,
                                   const Setting<T>& setting, int time_count)
      : Base(arena, field, solver, adjoint, setting, time_count),
        bars_{Cotangents<T>(arena, field.sizes(), time_count),
              BreakCotangents<T>{arena.tile<double>(setting.breaks->most_events),
                                 arena.tile<double>(setting.breaks->jump_count),
                                 arena.tile<T>(setting.breaks->knots * setting.breaks->channels)},
              arena.row_values<double>()} {}

  /// The caller writes the inputs among these before `backward`, and reads the rest after it.
  [[nodiscard]] COSTATE_HD const Cotangents<T>& cotangents() const { return bars_.whole; }
  [[nodiscard]] COSTATE_HD const BreakCotangents<T>& break_cotangents() const {
    return bars_.breaks;
  }

  template <class SomeTeam>
  COSTATE_HD void backward(SomeTeam team, T* gradient);

  // The operations of a team, which nvcc needs to be public.

  /// Between legs, `whole.y0` and `start` are the cotangents of the later leg's departure.
  struct Bars {
    Cotangents<T> whole;
    BreakCotangents<T> breaks;
    Tile<double> start;
  };

  struct Begin {
    COSTATE_HD void operator()(int row, const Route& route, const Bars& bars) const {
      const Breaks& breaks = route.itinerary.breaks;
      const Outputs<T>& all = route.outputs;
      bars.start(0, row) = 0;
      clear_row(bars.whole.y0, all.size, row);
      clear_row(bars.whole.context, route.own_context, row);
      clear_row(bars.whole.times, all.count, row);
      clear_row(bars.breaks.jumps, breaks.jump_count, row);
      clear_row(bars.breaks.samples, breaks.knots * breaks.channels, row);
      Outcome& outcome = route.whole.outcomes[row];
      if (!row_is_finite(bars.whole.outputs, (all.last[row] + 1) * all.size, row) ||
          !row_is_finite(bars.breaks.event_times, outcome.report.events, row)) {
        outcome.fail(Status::non_finite_loss, all.end(row));
      }
      if (!outcome.live) return;
      weigh_outputs(row, all, bars.whole.outputs, outcome);
      for (int k = 0; k < outcome.report.events; ++k) {
        const double term =
            bars.breaks.event_times(k, row) * (route.log.times(k, row) - all.start(row));
        outcome.accuracy.scale += fabs(term);
        outcome.accuracy.movement += fabs(term);
        outcome.accuracy.linear_loss += term;
      }
    }
  };

  struct Return {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               const Bars& bars, int index) const {
      route.landing.point.active(0, row) = 0;
      if (!route.takes(row, index)) route.on_leg.outcomes[row].live = false;
      if (!route.takes(row, index) || !route.survives(row)) return;
      route.place_landing(row, outputs);
      const Leg& leg = route.on_leg.legs[row];
      const Departure& departure = route.departures(index, row);
      if (leg.event != Leg::none)
        bars.start(0, row) += bars.breaks.event_times(departure.events, row);
      const int first_held = departure.first_output + outputs.last[row] - 1;
      for (int j = first_held; leg.effect == Effect::stops && j <= route.outputs.last[row]; ++j)
        add_row(bars.whole.y0, bars.whole.outputs.from(j * outputs.size), outputs.size, row);
    }
  };

  /// Moves the landing to just before its event, where the dynamics are still this leg's.
  struct StepBack {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               int index) const {
      const Point<T>& point = route.landing.point;
      if (point.active(0, row) == 0) return;
      Leg& leg = route.on_leg.legs[row];
      point.t(0, row) = leg.before - copysign(leg.margin, leg.stop - leg.start);
      copy_row(point.y, route.on_leg.before_event, outputs.size, row);

      if (leg.timing == Timing::undeclared)
        route.on_leg.outcomes[row].fail(Status::resting_condition, leg.before);
      // A switch at the very start of a leg has its near side on the leg before.
      if (leg.effect != Effect::switches || leg.timing != Timing::condition || index == 0 ||
          fabs(leg.before - leg.start) > 3 * leg.margin)
        return;
      const Effect cause = route.departures(index, row).cause;
      if (cause == Effect::switches) route.on_leg.outcomes[row].fail(Status::coincident, leg.start);
      if (cause == Effect::none) leg.margin = -leg.margin;
    }
  };

  /// `landing.after` holds the slope before the event. With fixed steps, the dense output's slope
  /// is that of the solution which was computed, unless a jump within the step has spoilt it.
  struct ChooseSlope {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs) const {
      const Landing<T>& landing = route.landing;
      if (landing.point.active(0, row) == 0) return;
      Leg& leg = route.on_leg.legs[row];
      leg.margin = fabs(leg.margin);
      const int last = outputs.last[row];
      landing.point.t(0, row) = outputs.end(row);
      copy_row(landing.point.y, outputs.state(last), outputs.size, row);

      const double size = row_dot(landing.after, landing.after, outputs.size, row);
      const double misfit = size - 2 * row_dot(landing.after, landing.slope, outputs.size, row) +
                            row_dot(landing.slope, landing.slope, outputs.size, row);
      if (!route.controller.adaptive() && leg.effect != Effect::switches && misfit <= 0.01 * size)
        return;
      copy_row(landing.slope, landing.after, outputs.size, row);
      copy_row(outputs.slope(last), landing.after, outputs.size, row);
      copy_row(outputs.state(last), route.on_leg.before_event, outputs.size, row);
    }
  };

  struct Seed {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               const Bars& bars, const Cotangents<T>& leg, int index) const {
      if (!route.takes(row, index)) return;
      const int n = outputs.size;
      clear_row(leg.outputs, n, row);
      copy_row(leg.outputs.from(n),
               bars.whole.outputs.from(route.departures(index, row).first_output * n),
               (outputs.last[row] - 1) * n, row);
      copy_row(leg.outputs.from(outputs.last[row] * n), bars.whole.y0, n, row);
    }
  };

  struct Collect {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               const Bars& bars, const Cotangents<T>& found, int index) const {
      if (!route.takes(row, index) || !route.survives(row)) return;
      const Leg& leg = route.on_leg.legs[row];
      const int last = outputs.last[row];
      RowReport& total = route.whole.outcomes[row].report;
      total.backward_steps += route.on_leg.outcomes[row].report.backward_steps;
      total.backward_rejected += route.on_leg.outcomes[row].report.backward_rejected;
      route.whole.outcomes[row].accuracy.add_part(route.on_leg.outcomes[row].accuracy);

      add_row(bars.whole.times.from(route.departures(index, row).first_output), found.times.from(1),
              last - 1, row);
      // The time of an event has been accounted for, by its condition.
      const double stop_bar =
          found.grid_end(0, row) +
          (leg.event == Leg::none ? found.times(last, row) + bars.start(0, row) : 0);
      if (leg.jump != Leg::none) {
        // The share of a signal's jump cannot be told from that of the declared one.
        bars.breaks.jumps(leg.jump, row) +=
            leg.signal_jumps && leg.event == Leg::none ? not_a_number<double>() : stop_bar;
      } else if (leg.stop == route.outputs.end(row)) {
        bars.whole.times(route.outputs.last[row], row) += stop_bar;
      }
      const double end_bar = found.times(last, row) + bars.start(0, row);
      bars.start(0, row) = found.times(0, row) + (leg.timing == Timing::start ? end_bar : 0);
      copy_row(bars.whole.y0, found.y0, outputs.size, row);
      add_row(bars.whole.context, found.context, route.own_context, row);
      route.itinerary.add_sample_bars(leg, row, found.context.from(route.own_context),
                                      bars.breaks.samples);
      if (index > 0) return;
      bars.whole.times(0, row) += bars.start(0, row);
      add_row(bars.whole.y0, bars.whole.outputs, outputs.size, row);
    }
  };

 private:
  COSTATE_HD void cross_events(Team auto team, int index, T* gradient) {
    const auto& core = this->solve().core();
    const Route& route = this->route();
    Point<T> point = route.landing.point;
    point.tape = core.shared_tape();
    team.for_each_row(StepBack{}, route, core.outputs(), index);
    core.field().evaluate(team, core.setting(), point, route.landing.after);
    team.for_each_row(ChooseSlope{}, route, core.outputs());
    const LandingBars<T> bars{bars_.whole.y0, bars_.start, bars_.whole.context};
    core.field().pull_back_landing(team, core.setting(), route.landing, bars, gradient);
  }

  Bars bars_;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class Dynamics>
template <class SomeTeam>
COSTATE_HD void DifferentiableJourney<T, Dynamics>::backward(SomeTeam team, T* gradient) {
  const Route& route = this->route();
  DifferentiableSolve<T, Dynamics>& solve = this->solve();
  team.for_each_row(Begin{}, route, bars_);
  for (int index = this->legs() - 1; index >= 0; --index) {
    if (index + 1 < this->legs()) this->travel(team, index);
    team.for_each_row(Return{}, route, solve.outputs(), bars_, index);
    if constexpr (Dynamics::traits.events) {
      if (solve.core().sizes().events > 0) cross_events(team, index, gradient);
    }
    team.for_each_row(Seed{}, route, solve.outputs(), bars_, solve.cotangents(), index);
    solve.backward(team, gradient);
    team.for_each_row(Collect{}, route, solve.outputs(), bars_, solve.cotangents(), index);
  }
}

}  // namespace costate::detail
