#pragma once

// Step-size control for one row. Each row has its own clock, so its solution is the same whatever
// it is batched with. Times are double in either precision: float cannot count seconds since 1970.
// The rules follow Hairer, Norsett and Wanner, "Solving ODEs I", II.4.

#include <costate/math.hpp>
#include <costate/status.hpp>

#include <cstdint>

namespace costate::detail {

/// On which side of zero the condition of each event is.
struct Sides {
  static constexpr int capacity = 8;
  /// 1 or -1 is a side, and 0 is not known yet. Twice a side has just had its event, and is still
  /// at zero. Three times a side has crossed with another event, and its own is due.
  std::int8_t of[capacity] = {};
};

struct Clock {
  double t = 0;
  double stop = 0;    // No step passes this time.
  double origin = 0;  // Where the grid of fixed steps starts.
  double step = 0;    // The next step to try; negative when time runs backward.
  int accepted = 0;
  int rejected = 0;
  int grid_index = 0;
  int stiff_steps = 0;
  int dense_steps = 0;        // Attempts that evaluated the stages of dense output.
  float previous_factor = 0;  // The growth that the last accepted error asked for.
  Sides sides;
  bool moving = false;
  bool after_rejection = false;
  bool blameless = false;  // In lock-step: another row's error decided the last attempt.
  Status status = Status::ok;

  COSTATE_HD void fail(Status cause) {
    status = cause;
    moving = false;
  }
};

struct Controller {
  int fixed_steps = 0;  // 0 for adaptive steps.
  int max_steps = 0;
  int error_power = 1;
  double longest_step = 0;  // 0 for no limit.
  double shortest_step = 0;
  double proportional = 0;
  double integral = 1;

  /// Stiffness only matters to a row that runs out of steps, so only its last ones are examined.
  static constexpr int stiffness_window = 32;

  [[nodiscard]] COSTATE_HD bool adaptive() const { return fixed_steps == 0; }

  [[nodiscard]] COSTATE_HD bool nearly_out_of_steps(const Clock& clock) const {
    return adaptive() && max_steps - clock.accepted - clock.rejected <= stiffness_window;
  }

  /// The smallest step that still moves time by a resolved amount.
  COSTATE_HD static double resolution(double t) {
    return 4 * epsilon<double> * fabs(t) + smallest_normal<double>;
  }

  /// Where the next attempt ends.
  [[nodiscard]] COSTATE_HD double plan(const Clock& clock) const {
    const double remaining = fabs(clock.stop - clock.t);
    if (!adaptive()) {
      const double next = next_grid_time(clock);
      return remaining <= fabs(next - clock.t) + grid_slack(clock) ? clock.stop : next;
    }
    const double wanted =
        longest_step > 0 ? smaller(fabs(clock.step), longest_step) : fabs(clock.step);
    const double size = larger(wanted, larger(shortest_step, resolution(clock.t)));
    if (remaining <= 1.01 * size) return clock.stop;
    // Two equal steps cost the same as a full one and a sliver, and are more accurate.
    return clock.t + copysign(smaller(size, remaining / 2), clock.stop - clock.t);
  }

  /// Accepts or rejects the attempt that ends at `end`, and moves the clock accordingly.
  /// `error` is the error estimate in units of the tolerance.
  COSTATE_HD bool judge(Clock& clock, double end, double error) const {
    const bool accept = adaptive() ? adapt(clock, end, error) : follow_grid(clock, end, error);
    if (accept) {
      ++clock.accepted;
      clock.t = end;
      clock.moving = end != clock.stop;
    } else {
      ++clock.rejected;
    }
    check_budget(clock);
    if (clock.blameless && clock.status != Status::ok) clock.status = Status::batch_mate;
    return accept;
  }

  /// Rejects an attempt that was accurate, in favour of one of `size`.
  COSTATE_HD void retry(Clock& clock, double size) const {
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
    return smaller(100 * probe, pow(rate, -1.0 / error_power));
  }

 private:
  COSTATE_HD void check_budget(Clock& clock) const {
    if (adaptive() && clock.moving && clock.accepted + clock.rejected >= max_steps)
      clock.fail(2 * clock.stiff_steps > stiffness_window ? Status::stiff : Status::step_limit);
  }

  COSTATE_HD static double next_grid_time(const Clock& clock) {
    return clock.origin + (clock.grid_index + 1) * clock.step;
  }
  // A stop within rounding of a grid time is that grid time.
  COSTATE_HD static double grid_slack(const Clock& clock) {
    return resolution(fabs(clock.origin) + fabs(clock.stop));
  }

  COSTATE_HD static bool follow_grid(Clock& clock, double end, double error) {
    if (!is_finite(error)) {
      clock.fail(Status::non_finite_dynamics);
      return false;
    }
    if (fabs(next_grid_time(clock) - end) <= 2 * grid_slack(clock)) ++clock.grid_index;
    return true;
  }

  COSTATE_HD bool adapt(Clock& clock, double end, double error) const {
    // Lower than the usual 0.9, because a tile waits for the row that was rejected. On trained
    // flows this reaches a given gradient error in a fifth fewer rounds.
    constexpr double safety = 0.65;
    constexpr double most_shrink = 0.2;
    const double most_growth = clock.after_rejection ? 1 : 10;

    // A trial that left the domain of the dynamics is only a step too long.
    const bool finite = is_finite(error);
    const bool accept = finite && error <= 1;
    double ideal = finite ? safety * pow(larger(error, 1e-30), -1.0 / error_power) : 0.0;
    if (accept && (proportional != 0 || integral != 1)) ideal = damp(clock, ideal);
    const double taken = fabs(end - clock.t);
    double size = taken * larger(most_shrink, smaller(ideal, most_growth));
    // A step cut short by the stop says nothing against the size that was planned.
    if (accept && ideal > 1) size = larger(size, fabs(clock.step));

    clock.step = copysign(size, clock.step);
    clock.after_rejection = !accept;
    if (!accept && size < resolution(clock.t)) {
      clock.fail(finite ? Status::blow_up : Status::non_finite_dynamics);
    } else if (!accept && taken <= 1.02 * shortest_step) {
      clock.fail(Status::step_floor);
    }
    return accept;
  }

  /// PI control (Gustafsson, "Control theoretic techniques for stepsize selection in explicit
  /// Runge-Kutta methods", 1991). `factor` is what the error of this step alone would ask for.
  COSTATE_HD double damp(Clock& clock, double factor) const {
    const double before = clock.previous_factor > 0 ? clock.previous_factor : factor;
    clock.previous_factor = static_cast<float>(smaller(factor, 10.0));
    return exp((integral + proportional) * log(factor) - proportional * log(before));
  }
};

}  // namespace costate::detail
