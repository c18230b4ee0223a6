#pragma once

// The gradient of a system, leg by leg from the last. Each leg is solved again from its departure
// and differentiated under the chosen strategy. What that gives for its first state and its start
// time is carried across the break before it: through the event, or to the time of the jump.

#include <costate/adjoint/detail/differentiable_solve.hpp>
#include <costate/adjoint/detail/journey.hpp>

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
                                   const Setting<T>& setting, int time_count, const Breaks& breaks)
      : Base(arena, field, solver, adjoint, setting, time_count, breaks),
        bars_{Cotangents<T>(arena, field.sizes(), time_count),
              BreakCotangents<T>{arena.tile<double>(breaks.most_events),
                                 arena.tile<double>(breaks.jump_count),
                                 arena.tile<T>(breaks.knots * breaks.channels)},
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
      for (int j = first_held; leg.stops && j <= route.outputs.last[row]; ++j)
        add_row(bars.whole.y0, bars.whole.outputs.from(j * outputs.size), outputs.size, row);
    }
  };

  /// Moves the landing to just before its event, or back. The backward solve starts from before
  /// it too, where the dynamics are still this leg's.
  struct StepBack {
    COSTATE_HD void operator()(int row, const Route& route, const Outputs<T>& outputs,
                               bool back) const {
      const Point<T>& point = route.landing.point;
      if (point.active(0, row) == 0) return;
      const Leg& leg = route.on_leg.legs[row];
      const double shift = back ? leg.before - outputs.end(row) : 0;
      point.t(0, row) = outputs.end(row) + (back ? shift + copysign(leg.margin, shift) : 0);
      for (int i = 0; i < outputs.size; ++i) {
        point.y(i, row) = static_cast<T>(route.landing.after(i, row) +
                                         shift * outputs.slope(outputs.last[row])(i, row));
      }
      if (back) copy_row(outputs.state(outputs.last[row]), point.y, outputs.size, row);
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

      add_row(bars.whole.times.from(route.departures(index, row).first_output), found.times.from(1),
              last - 1, row);
      // The time of an event has been accounted for, by its condition.
      const double stop_bar =
          found.grid_end(0, row) +
          (leg.event == Leg::none ? found.times(last, row) + bars.start(0, row) : 0);
      if (leg.jump != Leg::none) {
        bars.breaks.jumps(leg.jump, row) += stop_bar;
      } else if (leg.stop == route.outputs.end(row)) {
        bars.whole.times(route.outputs.last[row], row) += stop_bar;
      }
      bars.start(0, row) = found.times(0, row);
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
  COSTATE_HD void cross_events(Team auto team, T* gradient) {
    const auto& core = this->solve().core();
    const Route& route = this->route();
    // For fixed steps, the slope of the dense output is that of the solution which was computed.
    if (route.controller.adaptive()) {
      Point<T> point = route.landing.point;
      point.tape = core.shared_tape();
      team.for_each_row(StepBack{}, route, core.outputs(), true);
      core.field().evaluate(team, core.setting(), point, route.landing.slope);
      team.for_each_row(StepBack{}, route, core.outputs(), false);
    }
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
      if (solve.core().sizes().events > 0) cross_events(team, gradient);
    }
    team.for_each_row(Seed{}, route, solve.outputs(), bars_, solve.cotangents(), index);
    solve.backward(team, gradient);
    team.for_each_row(Collect{}, route, solve.outputs(), bars_, solve.cotangents(), index);
  }
}

}  // namespace costate::detail
