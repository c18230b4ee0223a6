#pragma once

// An explicit Runge-Kutta method as data. With k_i = f(t + c_i h, y + h sum_j a_ij k_j), a step
// ends at y + h sum_i b_i k_i.
//
// The stepper always finishes a step by evaluating f at its end, which is the first stage of the
// next. For a first-same-as-last method that is its last stage; for any other it is one more
// "point". Knowing the slope at both ends gives every method cubic Hermite dense output.

#include <costate/config.hpp>

namespace costate {

struct Tableau {
  static constexpr int max_points = 8;

  const char* name = "";
  int order = 0;
  int stages = 0;
  double c[max_points] = {};
  double a[max_points][max_points] = {};
  double b[max_points] = {};
  /// The order of the embedded method; 0 if there is none, and steps must be fixed.
  int embedded_order = 0;
  /// b minus the weights of the embedded method.
  double error[max_points] = {};
  /// Dense output adds h theta^2 (1 - theta)^2 sum_i quartic_i k_i to the Hermite cubic.
  double quartic[max_points] = {};

  [[nodiscard]] COSTATE_HD constexpr bool first_same_as_last() const {
    for (int j = 0; j < stages; ++j) {
      if (a[stages - 1][j] != b[j]) return false;
    }
    return true;
  }

  /// The stages, and the end of the step if it is not among them.
  [[nodiscard]] COSTATE_HD constexpr int points() const {
    return first_same_as_last() ? stages : stages + 1;
  }
  [[nodiscard]] COSTATE_HD constexpr double node(int point) const {
    return point < stages ? c[point] : 1.0;
  }
  /// The weight of slope `j` in the state at `point`.
  [[nodiscard]] COSTATE_HD constexpr double coupling(int point, int j) const {
    return point < stages ? a[point][j] : b[j];
  }
};

namespace detail {

/// The state at t + theta h is y + h sum_i value_i k_i, and its slope is sum_i slope_i k_i.
struct DenseWeights {
  double value[Tableau::max_points] = {};
  double slope[Tableau::max_points] = {};

  COSTATE_HD constexpr DenseWeights(const Tableau& method, int points, double theta) {
    const double rest = 1 - theta;
    for (int i = 0; i < points; ++i) {
      value[i] = theta * theta * (method.b[i] * (3 - 2 * theta) + method.quartic[i] * rest * rest);
      slope[i] = theta * rest * (6 * method.b[i] + 2 * method.quartic[i] * (rest - theta));
    }
    value[0] += theta * rest * rest;
    slope[0] += rest * (1 - 3 * theta);
    value[points - 1] -= theta * theta * rest;
    slope[points - 1] += theta * (3 * theta - 2);
  }
};

}  // namespace detail
}  // namespace costate
