#pragma once

// A stiff method in the form that steps use. It leaves an ordinary Step behind, so that outputs,
// events and adjoints need not know of it. The first and the last slope of that step are those of
// its dense output, since f would multiply the state's error by the stiffness. One more slope
// follows them, which is the error estimate.

#include <costate/solvers/methods/esdirk.hpp>
#include <costate/solvers/steps/scheme.hpp>

namespace costate::detail {

/// A Rosenbrock step keeps only the terms of its dense output, as slope 0 and these.
struct RosenbrockSlopes {
  static constexpr int rise = 1;
  static constexpr int added = 2;
  static constexpr int last = 3;
};

/// How the rest of the library reads a step of `method`.
inline Tableau step_layout(const Tableau& method) {
  Tableau layout = method;
  if (!has_discrete_adjoint(method)) {
    using Slopes = RosenbrockSlopes;
    layout = {.order = method.order, .stages = Slopes::last + 1, .stiff = method.stiff};
    layout.b[Slopes::rise] = layout.a[Slopes::last][Slopes::rise] = 1;
    layout.dense[0][Slopes::added] = 1;
  }
  layout.dense_stages = 1;
  std::ranges::fill(layout.error, 0);
  layout.error[layout.stages] = 1;
  return layout;
}

template <class T>
struct StiffScheme {
  static constexpr int most = StiffCoefficients::max_stages;

  Scheme<T> steps;
  Scheme<T> implicit;  // Every adjoint equation is solved by this.
  T implicit_gamma = static_cast<T>(esdirk.stiff->gamma);
  T gamma;
  /// Where dense output is checked. At the middle, an error that is odd about it would vanish.
  double inside = 0.4;
  // The rest serves a Rosenbrock method.
  double node[most] = {};
  T a[most][most] = {};
  T coupling[most][most] = {};
  T drift[most] = {};
  /// The weights of each k_i in the rise, in the d_m of dense output, and in the error.
  T ends[most][5] = {};

  explicit StiffScheme(const Tableau& method)
      : steps(step_layout(method)), implicit(esdirk), gamma(static_cast<T>(method.stiff->gamma)) {
    for (int i = 0; i < most; ++i) {
      node[i] = method.c[i];
      drift[i] = static_cast<T>(method.stiff->drift[i]);
      ends[i][0] = static_cast<T>(method.b[i]);
      for (int m = 0; m < 3; ++m) ends[i][1 + m] = static_cast<T>(method.dense[m][i]);
      ends[i][4] = static_cast<T>(method.error[i]);
      for (int j = 0; j < i; ++j) {
        a[i][j] = static_cast<T>(method.a[i][j]);
        coupling[i][j] = static_cast<T>(method.stiff->coupling[i][j]);
      }
    }
  }
};

}  // namespace costate::detail
