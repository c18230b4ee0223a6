#pragma once

// What a stiff method has beyond its Tableau. Every stage of either kind solves with one matrix,
// W = I - h gamma J, where J = df/dy.
//
// A diagonally implicit method is an ordinary tableau with a_ii = gamma after its first stage.
//
// A Rosenbrock method is in the form of Hairer and Wanner, "Solving ODEs II", IV.7, which needs no
// product with J. With J and df/dt taken at the start of the step,
//
//   W k_i = gamma (f(t + c_i h, y + h sum_j a_ij k_j) + sum_j coupling_ij k_j + h drift_i df/dt).
//
// The step ends at y + h sum_i b_i k_i. With d_m = sum_i dense[m][i] k_i, its dense output adds
// h theta (1 - theta) (d_0 + theta d_1 + theta^2 d_2) to the chord.

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate::detail {

struct StiffCoefficients {
  static constexpr int max_stages = 8;

  double gamma = 0;
  double coupling[max_stages][max_stages] = {};
  double drift[max_stages] = {};
};

/// The order, up to `Highest`, to which `weights` on the k_i of a Rosenbrock method advance the
/// solution by `theta` steps.
template <int Highest = 6>
constexpr int rosenbrock_order_of(const Tableau& method, const double* weights, double theta = 1) {
  // The k_i are `mix` times the slopes of the textbook's form, where mix = (I / gamma -
  // coupling)^-1.
  const StiffCoefficients& stiff = *method.stiff;
  Tableau textbook{.stages = method.stages};
  double mix[Tableau::max_stages][Tableau::max_stages] = {};
  double mixed[Tableau::max_stages] = {};
  for (int i = 0; i < method.stages; ++i) {
    for (int j = 0; j <= i; ++j) {
      mix[i][j] = i == j ? stiff.gamma : 0;
      for (int m = j; m < i; ++m) {
        mix[i][j] += stiff.gamma * stiff.coupling[i][m] * mix[m][j];
        textbook.a[i][j] += method.a[i][m] * mix[m][j];
      }
      mixed[j] += weights[i] * mix[i][j];
    }
  }
  return order_of<Highest>(textbook, mixed, theta, mix);
}

}  // namespace costate::detail
