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
  /// A step may exceed `longest_step` by this multiple of its earlier end, which is not negative.
  double widening = 0;

  /// Stiffness only matters to a row that runs out of steps, so only its last ones are examined.
  static constexpr int stiffness_window = 32;

  [[nodiscard]] COSTATE_HD bool adaptive() const { return fixed_steps == 0; }

  /// Now, or after `ahead` more attempts.
  template <class V>
  [[nodiscard]] COSTATE_HD auto nearly_out_of_steps(const ControllerValues<V>& control,
                                                    int ahead = 0) const {
    return control.accepted + control.rejected >
           (adaptive() ? max_steps - stiffness_window - ahead : largest_finite<double>);
  }

  /// The smallest step that still moves time by a resolved amount.
  template <class V>
  COSTATE_HD static V resolution(V t) {
    return 4 * epsilon<double> * fabs(t) + double{smallest_normal<double>};
  }

  /// Where the next attempt ends.
  template <class V>
  [[nodiscard]] COSTATE_HD V propose(const ControllerValues<V>& control) const {
    const V remaining = fabs(control.stop - control.t);
    if (!adaptive()) {
      const V next = next_grid_time(control);
      return where(remaining <= fabs(next - control.t) + grid_slack(control), control.stop, next);
    }
    const V wanted =
        longest_step > 0 ? smaller(fabs(control.step), longest_from(control)) : fabs(control.step);
    const V size = larger(wanted, larger(V(shortest_step), resolution(control.t)));
    // Two equal steps cost the same as a full one and a sliver, and are more accurate.
    return where(remaining <= 1.01 * size, control.stop,
                 control.t + copysign(smaller(size, remaining / 2), control.stop - control.t));
  }

  /// Advances the `active` rows that accept the attempt which ends at `end`, and returns
  /// those rows. `squares` is the square of the error estimate, in units of the tolerance.
  template <class V, class Mask>
  [[nodiscard]] COSTATE_HD Mask accept(const ControllerValues<V>& control, Mask active, V end,
                                       V squares) const {
    // A trial that left the domain of the dynamics is only a step too long.
    const V error = where(is_finite(squares), squares, double{largest_finite<double>});
    const Mask accepts = active && error <= 1;
    const V taken = where(accepts, 1, 0);
    if (adaptive()) {
      adapt(control, active, accepts, end, error);
    } else {
      control.grid_index +=
          where(fabs(next_grid_time(control) - end) <= 2 * grid_slack(control), taken, 0);
    }
    control.accepted += taken;
    control.rejected += where(active, 1 - taken, 0);
    control.running -= where(end == control.stop, taken, 0);
    control.t = where(accepts, end, control.t);
    return accepts;
  }

  /// Follows `accept` for a row that rejected its attempt, or is nearly out of steps.
  COSTATE_HD void examine(const ControllerState& control, bool accepted, double end,
                          double squares) const {
    if (!accepted && (!adaptive() || fabs(control.step) < resolution(control.t))) {
      const Status cause = is_finite(squares) ? Status::blow_up : Status::non_finite_dynamics;
      control.fail(control.notes.unsolved != Status::ok ? control.notes.unsolved : cause);
    } else if (!accepted && fabs(end - control.t) <= 1.02 * shortest_step) {
      control.fail(Status::step_floor);
    }
    check_budget(control);
    if (control.notes.blameless && control.notes.status != Status::ok)
      control.notes.status = Status::batch_mate;
  }

  /// Rejects an attempt that was accurate, in favour of one of `size`.
  COSTATE_HD void retry(const ControllerState& control, double size) const {
    ++control.rejected;
    control.step = copysign(size, control.step);
    check_budget(control);
  }

  // The first step comes from the sizes of y, y' and y'', in units of the tolerance. A short
  // Euler step, the trial, estimates y''.

  COSTATE_HD static double trial_step(const ControllerState& control, double state, double slope) {
    const bool informative = is_finite(slope) && is_finite(state) && smaller(state, slope) > 1e-5;
    const double size = informative ? 0.01 * state / slope : 1e-6;
    return smaller(larger(size, 100 * resolution(control.t)), fabs(control.stop - control.t));
  }

  [[nodiscard]] COSTATE_HD double first_step(double trial, double slope, double curvature) const {
    if (!is_finite(slope) || !is_finite(curvature)) return trial;
    const double rate = larger(larger(slope, curvature), 1e-15);
    return smaller(100 * trial, rough_exp2(-rough_log2(smaller(rate, 1e300)) * error_root));
  }

 private:
  COSTATE_HD void check_budget(const ControllerState& control) const {
    if (adaptive() && control.moving() &&
        control.accepted + control.rejected >= max_steps * control.notes.budget)
      control.fail(2 * control.notes.stiff_steps > stiffness_window ? Status::stiff
                                                                    : Status::step_limit);
  }

  template <class V>
  [[nodiscard]] COSTATE_HD V longest_from(const ControllerValues<V>& control) const {
    const V forward = longest_step + widening * control.t;
    return where(control.stop > control.t, forward, forward / (1 + widening));
  }

  template <class V>
  COSTATE_HD static V next_grid_time(const ControllerValues<V>& control) {
    return control.origin + (control.grid_index + 1) * control.step;
  }
  // A stop within rounding of a grid time is that grid time.
  template <class V>
  COSTATE_HD static V grid_slack(const ControllerValues<V>& control) {
    return resolution(fabs(control.origin) + fabs(control.stop));
  }

  // Factors are worked out as their logarithms to base 2.
  static constexpr double most_shrink = -2.3219;  // A fifth.
  static constexpr double most_growth = 3.3219;   // Tenfold.
  // 0.65 and not the usual 0.9, because a tile waits for the row that was rejected. On trained
  // flows this reaches a given gradient error in a fifth fewer attempts.
  static constexpr double safety = -0.6215;

  template <class V, class Mask>
  COSTATE_HD void adapt(const ControllerValues<V>& control, Mask active, Mask accepts, V end,
                        V squares) const {
    V ideal = double{safety} - rough_log2(larger(squares, V(1e-60))) * (0.5 * error_root);
    if (proportional != 0 || integral != 1) ideal = damp(control, accepts, ideal);
    const V limit = where(control.rejections != 0, 0, double{most_growth});
    const V size =
        fabs(end - control.t) * rough_exp2(larger(V(most_shrink), smaller(ideal, limit)));
    // A step cut short by the stop says nothing against the size that was planned.
    const V least = where(accepts && ideal > 0, fabs(control.step), 0);
    control.step = where(active, copysign(larger(size, least), control.step), control.step);
    control.rejections =
        where(active, where(accepts, 0, control.rejections + 1), control.rejections);
  }

  /// PI control (Gustafsson, "Control theoretic techniques for stepsize selection in explicit
  /// Runge-Kutta methods", 1991). `growth` is what the error of this step alone would ask for.
  template <class V, class Mask>
  [[nodiscard]] COSTATE_HD V damp(const ControllerValues<V>& control, Mask accepts,
                                  V growth) const {
    const V before = where(control.last_growth != 0, control.last_growth, growth);
    control.last_growth = where(accepts, smaller(growth, V(most_growth)), control.last_growth);
    return where(accepts, (integral + proportional) * growth - proportional * before, growth);
  }
};

}  // namespace costate::detail
