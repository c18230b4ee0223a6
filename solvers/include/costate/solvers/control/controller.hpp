#pragma once

// Step-size control, after Hairer, Norsett and Wanner, "Solving ODEs I", II.4. What every attempt
// needs has no branches, so that it runs across vector lanes. Failures are decided row by row.

#include <costate/solvers/control/controller_state.hpp>

namespace costate::detail {

struct Controller {
  int fixed_steps = 0;  // 0 for adaptive steps.
  int max_steps = 0;
  double error_root = 1;    // The step goes as the error to this power.
  double longest_step = 0;  // 0 for no limit.
  double shortest_step = 0;
  double proportional = 0;
  double integral = 1;

  /// Stiffness only matters to a row that runs out of steps, so only its last ones are examined.
  static constexpr int stiffness_window = 32;

  [[nodiscard]] COSTATE_HD bool adaptive() const { return fixed_steps == 0; }

  /// Now, or after `ahead` more attempts.
  template <class V>
  [[nodiscard]] COSTATE_HD auto nearly_out_of_steps(const Hands<V>& clock, int ahead = 0) const {
    return clock.accepted + clock.rejected >
           (adaptive() ? max_steps - stiffness_window - ahead : largest_finite<double>);
  }

  /// The smallest step that still moves time by a resolved amount.
  template <class V>
  COSTATE_HD static V resolution(V t) {
    return 4 * epsilon<double> * fabs(t) + double{smallest_normal<double>};
  }

  /// Where the next attempt ends.
  template <class V>
  [[nodiscard]] COSTATE_HD V plan(const Hands<V>& clock) const {
    const V remaining = fabs(clock.stop - clock.t);
    if (!adaptive()) {
      const V next = next_grid_time(clock);
      return where(remaining <= fabs(next - clock.t) + grid_slack(clock), clock.stop, next);
    }
    const V wanted =
        longest_step > 0 ? smaller(fabs(clock.step), V(longest_step)) : fabs(clock.step);
    const V size = larger(wanted, larger(V(shortest_step), resolution(clock.t)));
    // Two equal steps cost the same as a full one and a sliver, and are more accurate.
    return where(remaining <= 1.01 * size, clock.stop,
                 clock.t + copysign(smaller(size, remaining / 2), clock.stop - clock.t));
  }

  /// Moves the clocks of the `active` rows that accept the attempt which ends at `end`, and returns
  /// those rows. `squares` is the square of the error estimate, in units of the tolerance.
  template <class V, class Mask>
  [[nodiscard]] COSTATE_HD Mask judge(const Hands<V>& clock, Mask active, V end, V squares) const {
    // A trial that left the domain of the dynamics is only a step too long.
    const V error = where(is_finite(squares), squares, double{largest_finite<double>});
    const Mask accept = active && error <= 1;
    const V taken = where(accept, 1, 0);
    if (adaptive()) {
      adapt(clock, active, accept, end, error);
    } else {
      clock.grid_index +=
          where(fabs(next_grid_time(clock) - end) <= 2 * grid_slack(clock), taken, 0);
    }
    clock.accepted += taken;
    clock.rejected += where(active, 1 - taken, 0);
    clock.running -= where(end == clock.stop, taken, 0);
    clock.t = where(accept, end, clock.t);
    return accept;
  }

  /// Follows `judge` for a row that rejected its attempt, or is nearly out of steps.
  COSTATE_HD void examine(const Clock& clock, bool accepted, double end, double squares) const {
    if (!accepted && (!adaptive() || fabs(clock.step) < resolution(clock.t))) {
      clock.fail(is_finite(squares) ? Status::blow_up : Status::non_finite_dynamics);
    } else if (!accepted && fabs(end - clock.t) <= 1.02 * shortest_step) {
      clock.fail(Status::step_floor);
    }
    check_budget(clock);
    if (clock.notes.blameless && clock.notes.status != Status::ok)
      clock.notes.status = Status::batch_mate;
  }

  /// Rejects an attempt that was accurate, in favour of one of `size`.
  COSTATE_HD void retry(const Clock& clock, double size) const {
    ++clock.rejected;
    clock.step = copysign(size, clock.step);
    check_budget(clock);
  }

  // The first step comes from the sizes of y, y' and y'', in units of the tolerance. A short
  // Euler step, the probe, estimates y''.

  COSTATE_HD static double probe_step(const Clock& clock, double state, double slope) {
    const bool informative = is_finite(slope) && is_finite(state) && smaller(state, slope) > 1e-5;
    const double size = informative ? 0.01 * state / slope : 1e-6;
    return smaller(larger(size, 100 * resolution(clock.t)), fabs(clock.stop - clock.t));
  }

  [[nodiscard]] COSTATE_HD double first_step(double probe, double slope, double curvature) const {
    if (!is_finite(slope) || !is_finite(curvature)) return probe;
    const double rate = larger(larger(slope, curvature), 1e-15);
    return smaller(100 * probe, rough_exp2(-rough_log2(smaller(rate, 1e300)) * error_root));
  }

 private:
  COSTATE_HD void check_budget(const Clock& clock) const {
    if (adaptive() && clock.moving() &&
        clock.accepted + clock.rejected >= max_steps * clock.notes.budget)
      clock.fail(2 * clock.notes.stiff_steps > stiffness_window ? Status::stiff
                                                                : Status::step_limit);
  }

  template <class V>
  COSTATE_HD static V next_grid_time(const Hands<V>& clock) {
    return clock.origin + (clock.grid_index + 1) * clock.step;
  }
  // A stop within rounding of a grid time is that grid time.
  template <class V>
  COSTATE_HD static V grid_slack(const Hands<V>& clock) {
    return resolution(fabs(clock.origin) + fabs(clock.stop));
  }

  // Factors are worked out as their logarithms to base 2.
  static constexpr double most_shrink = -2.3219;  // A fifth.
  static constexpr double most_growth = 3.3219;   // Tenfold.
  // 0.65 and not the usual 0.9, because a tile waits for the row that was rejected. On trained
  // flows this reaches a given gradient error in a fifth fewer rounds.
  static constexpr double safety = -0.6215;

  template <class V, class Mask>
  COSTATE_HD void adapt(const Hands<V>& clock, Mask active, Mask accept, V end, V squares) const {
    V ideal = double{safety} - rough_log2(larger(squares, V(1e-60))) * (0.5 * error_root);
    if (proportional != 0 || integral != 1) ideal = damp(clock, accept, ideal);
    const V limit = where(clock.rejections != 0, 0, double{most_growth});
    const V size = fabs(end - clock.t) * rough_exp2(larger(V(most_shrink), smaller(ideal, limit)));
    // A step cut short by the stop says nothing against the size that was planned.
    const V least = where(accept && ideal > 0, fabs(clock.step), 0);
    clock.step = where(active, copysign(larger(size, least), clock.step), clock.step);
    clock.rejections = where(active, where(accept, 0, clock.rejections + 1), clock.rejections);
  }

  /// PI control (Gustafsson, "Control theoretic techniques for stepsize selection in explicit
  /// Runge-Kutta methods", 1991). `growth` is what the error of this step alone would ask for.
  template <class V, class Mask>
  [[nodiscard]] COSTATE_HD V damp(const Hands<V>& clock, Mask accept, V growth) const {
    const V before = where(clock.last_growth != 0, clock.last_growth, growth);
    clock.last_growth = where(accept, smaller(growth, V(most_growth)), clock.last_growth);
    return where(accept, (integral + proportional) * growth - proportional * before, growth);
  }
};

}  // namespace costate::detail
