#pragma once

// Test problems. One functor serves them all, so that the solver is compiled once.

#include <costate/sharding/check_gradient.hpp>
#include <costate/solvers/methods.hpp>

#include <cstdint>
#include <stdexcept>

#include "runtime/solves.hpp"

namespace costate::test {

enum class Equation : std::uint8_t {
  growth,       // y' = k y
  pendulum,     // Damped by k, and forced.
  logistic,     // y' = k cos(t) y (1 - y)
  square,       // y' = k y^2
  root,         // y' = -k sqrt(y)
  two_rates,    // Eigenvalues -1 and -k.
  stiff,        // y' = -k (y - cos t)
  wave,         // y' = k cos(40 t)
  late_wave,    // y' = k cos(t - 1.7e9)
  by_context,   // y' = k c y
  unit_only,    // y' = k, and throws outside [0, 1].
  unwritten,    // Forgets dy[1].
  overreaches,  // Reads y[size].
  ignores_k,
  rotation,     // y1' = k y2, y2' = -k y1
  faint_wave,   // y' = 1e-6 k cos(20 t)
  pulse,        // y' = k exp(-4 (t - 5)^2)
  slow_growth,  // y' = 1e-8 k y
  fast_growth,  // y' = 1e4 k y
};

struct Dynamics {
  Equation equation;
  Param k;

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    switch (equation) {
      case Equation::growth:
        for (int i = 0; i < y.size(); ++i) dy[i] = p[k] * y[i];
        break;
      case Equation::pendulum:
        dy[0] = y[1];
        dy[1] = -sin(y[0]) - p[k] * y[1] + 0.5 * cos(2 * t);
        break;
      case Equation::logistic:
        dy[0] = p[k] * cos(t) * y[0] * (1 - y[0]);
        break;
      case Equation::square:
        dy[0] = p[k] * y[0] * y[0];
        break;
      case Equation::root:
        dy[0] = -p[k] * sqrt(y[0]);
        break;
      case Equation::two_rates:
        dy[0] = -y[0];
        dy[1] = y[0] - p[k] * y[1];
        break;
      case Equation::stiff:
        dy[0] = -p[k] * (y[0] - cos(t));
        break;
      case Equation::wave:
        dy[0] = p[k] * cos(40 * t);
        break;
      case Equation::late_wave:
        dy[0] = p[k] * cos(t - 1.7e9);
        break;
      case Equation::by_context:
        dy[0] = p[k] * context[0] * y[0];
        break;
      case Equation::unit_only:
        if (t < 0 || t > 1) throw std::domain_error("outside the interval");
        dy[0] = p[k];
        break;
      case Equation::unwritten:
        dy[0] = p[k];
        break;
      case Equation::overreaches:
        dy[0] = p[k] * y[y.size()];
        break;
      case Equation::rotation:
        dy[0] = p[k] * y[1];
        dy[1] = -p[k] * y[0];
        break;
      case Equation::faint_wave:
        dy[0] = 1e-6 * p[k] * cos(20 * t);
        break;
      case Equation::pulse:
        dy[0] = p[k] * exp(-4 * (t - 5) * (t - 5));
        break;
      case Equation::slow_growth:
        dy[0] = 1e-8 * p[k] * y[0];
        break;
      case Equation::fast_growth:
        dy[0] = 1e4 * p[k] * y[0];
        break;
      case Equation::ignores_k:
        dy[0] = -y[0];
        break;
    }
  }
};

/// A loss that depends on every row, time and component in its own way.
struct MixedLoss {
  auto operator()(Index row, int j, auto y) const {
    auto sum = 0.1 * static_cast<double>(row % 7) * y[0];
    for (int i = 0; i < y.size(); ++i) sum += sin(y[i] * (1 + 0.3 * j) + i);
    return sum;
  }
};

template <class T = double>
struct Case {
  Parameters<T> parameters;
  Dynamics f;
  Cpu devices{1};

  Case(Equation equation, double k) : f{equation, parameters.add("k", k)} {}

  [[nodiscard]] Path<T, Dynamics> solve(InitialValues<T> initial, Times times,
                                        const Options& options = {}) const;
  [[nodiscard]] Gradient<T> backward(const Path<T, Dynamics>& path,
                                     const std::vector<Matrix<T>>& dloss_dy) const;
  /// The gradient of the sum of the final states.
  [[nodiscard]] Gradient<T> gradient_of_sum(InitialValues<T> initial, Times times,
                                            const Options& options = {}) const;
  [[nodiscard]] LossGradient<T> mixed_gradient(InitialValues<T> initial, Times times,
                                               const Options& options = {}) const;
  [[nodiscard]] GradientCheck check(InitialValues<T> initial, Times times,
                                    const Options& options = {}) const;
};

/// One row for each value.
template <class T = double>
Matrix<T> column(std::initializer_list<T> values) {
  Matrix<T> result(std::ssize(values), 1);
  std::ranges::copy(values, result.data());
  return result;
}

inline Options tight(Adjoint adjoint = Adjoint::automatic) {
  return {.rtol = 1e-10, .atol = 1e-10, .adjoint = adjoint};
}

}  // namespace costate::test
