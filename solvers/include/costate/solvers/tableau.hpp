#pragma once

// An explicit Runge-Kutta method as data. With k_i = f(t + c_i h, y + h sum_j a_ij k_j), a step
// ends at y + h sum_i b_i k_i.
//
// The stepper always finishes a step by evaluating f at its end, which is the first stage of the
// next. For a first-same-as-last method that is its last stage; any other is given one more stage.
// Knowing the slope at both ends gives every method cubic Hermite dense output.

#include <costate/config.hpp>

namespace costate {
namespace detail {
struct StiffCoefficients;
}

struct Tableau {
  static constexpr int max_stages = 16;

  const char* name = "";
  int order = 0;
  int stages = 0;
  double c[max_stages] = {};
  double a[max_stages][max_stages] = {};
  double b[max_stages] = {};
  /// The order of the embedded method; 0 if there is none, and steps must be fixed.
  int embedded_order = 0;
  /// b minus the weights of the embedded method.
  double error[max_stages] = {};
  /// A second embedded method of lower order, which scales the first one's estimate as in DOP853.
  int coarse_order = 0;
  double coarse_error[max_stages] = {};
  /// Stages that only dense output needs. In `c` and `a` they follow the end of the step.
  int dense_stages = 0;
  /// With s = 1 - theta and d_m = sum_i dense[m][i] k_i, dense output adds
  /// h theta^2 s^2 (d_0 + theta (d_1 + s (d_2 + theta d_3))) to the Hermite cubic.
  double dense[4][max_stages] = {};
  /// What the methods of <costate/stiff.hpp> have beyond that. Null for an explicit method.
  const detail::StiffCoefficients* stiff = nullptr;
};

namespace detail {

constexpr bool first_same_as_last(const Tableau& method) {
  for (int j = 0; j < method.stages; ++j) {
    if (method.a[method.stages - 1][j] != method.b[j]) return false;
  }
  return true;
}

/// False for a Rosenbrock method, whose steps hold the Jacobian.
constexpr bool has_discrete_adjoint(const Tableau& method) {
  return method.stiff == nullptr || method.a[1][1] != 0;
}

/// The stage that is the end of the step.
constexpr int end_stage(const Tableau& method) {
  return first_same_as_last(method) ? method.stages - 1 : method.stages;
}

constexpr int stage_count(const Tableau& method) {
  return end_stage(method) + 1 + method.dense_stages;
}

/// The polynomial of dense output, which is linear in these terms.
template <class V>
struct DenseTerms {
  V rise;   // Over the whole step.
  V first;  // The slopes by theta at both ends.
  V last;
  V added[4];  // The d_m of a tableau.

  [[nodiscard]] COSTATE_HD constexpr V value(const V& theta) const {
    const V rest = 1 - theta;
    const V bell = theta * rest;
    return theta * theta * (3 - 2 * theta) * rise +
           bell * (rest * first - theta * last + bell * addition(theta, bell));
  }

  [[nodiscard]] COSTATE_HD constexpr V slope(const V& theta) const {
    const V rest = 1 - theta;
    const V bell = theta * rest;
    const V bell_slope = rest - theta;
    const V addition_slope =
        added[1] + bell_slope * (added[2] + theta * added[3]) + bell * added[3];
    return bell * (6 * rise + 2 * bell_slope * addition(theta, bell) + bell * addition_slope) +
           rest * (1 - 3 * theta) * first + theta * (3 * theta - 2) * last;
  }

 private:
  [[nodiscard]] COSTATE_HD constexpr V addition(const V& theta, const V& bell) const {
    return added[0] + theta * added[1] + bell * (added[2] + theta * added[3]);
  }
};

/// The state at t + theta h is y + h sum_i value_i k_i, and its slope is sum_i slope_i k_i.
struct DenseWeights {
  double value[Tableau::max_stages];
  double slope[Tableau::max_stages];

  /// `method` has a tableau's `b` and `dense`.
  template <class Coefficients>
  COSTATE_HD COSTATE_INLINE constexpr DenseWeights(const Coefficients& method, int stages, int end,
                                                   double theta) {
    COSTATE_ROLLED
    for (int i = 0; i < stages; ++i) {
      const DenseTerms<double> terms{
          method.b[i],
          i == 0 ? 1.0 : 0.0,
          i == end ? 1.0 : 0.0,
          {method.dense[0][i], method.dense[1][i], method.dense[2][i], method.dense[3][i]}};
      value[i] = terms.value(theta);
      slope[i] = terms.slope(theta);
    }
  }
};

}  // namespace detail
}  // namespace costate
