#pragma once

// A method has order p if sum_i b_i Phi_i(tree) = 1 / density(tree) for every rooted tree of at
// most p nodes (Hairer, Norsett and Wanner, "Solving ODEs I", II.2). Every tree is a smaller one
// with another grafted on its root, which yields all the conditions without listing any.

#include <costate/solvers/tableau.hpp>

namespace costate::detail {

constexpr bool nearly_equal(double a, double b) { return a - b < 1e-12 && b - a < 1e-12; }

/// The weights of the slopes in the state at `stage`.
constexpr const double* couplings(const Tableau& method, int stage) {
  return stage == end_stage(method) ? method.b : method.a[stage];
}

struct Tree {
  int nodes;
  int last_graft;  // Grafting in order makes each tree once.
  double density;
  double phi[Tableau::max_stages];
  double branches[Tableau::max_stages];  // The same without the Jacobian's term at the root.
};

/// The weights with which a Rosenbrock method puts each slope through the Jacobian.
using JacobianWeights = const double (*)[Tableau::max_stages];

/// The Jacobian adds to a node with only one branch (Hairer and Wanner, "Solving ODEs II", IV.7).
constexpr Tree graft(const Tableau& method, const Tree& stock, const Tree& scion, int scion_index,
                     JacobianWeights linear) {
  const int nodes = stock.nodes + scion.nodes;
  Tree tree{nodes, scion_index, stock.density * scion.density * nodes / stock.nodes, {}, {}};
  for (int i = 0, stages = stage_count(method); i < stages; ++i) {
    const double* const row = couplings(method, i);
    double sum = 0;
    for (int j = 0; j <= i; ++j) sum += row[j] * scion.phi[j];
    tree.phi[i] = tree.branches[i] = stock.branches[i] * sum;
    if (linear == nullptr || stock.nodes > 1) continue;
    for (int j = 0; j <= i; ++j) tree.phi[i] += linear[i][j] * scion.phi[j];
  }
  return tree;
}

/// The order, up to `Highest`, to which `weights` advance the solution by `theta` steps.
template <int Highest = 6>
constexpr int order_of(const Tableau& method, const double* weights, double theta = 1,
                       JacobianWeights linear = nullptr) {
  constexpr int trees_up_to[] = {0, 1, 2, 4, 8, 17, 37, 85, 200, 486};
  const int stages = stage_count(method);
  Tree trees[trees_up_to[Highest]] = {{1, 0, 1, {}, {}}};
  for (int i = 0; i < stages; ++i) trees[0].phi[i] = trees[0].branches[i] = 1;

  int count = 1;
  double power = 1;
  for (int nodes = 1; nodes <= Highest; ++nodes) {
    for (int s = 0; s < trees_up_to[nodes - 1]; ++s) {
      const Tree& stock = trees[s];
      for (int g = trees_up_to[nodes - stock.nodes - 1]; g < trees_up_to[nodes - stock.nodes];
           ++g) {
        if (g >= stock.last_graft) trees[count++] = graft(method, stock, trees[g], g, linear);
      }
    }
    power *= theta;
    for (int t = trees_up_to[nodes - 1]; t < count; ++t) {
      double sum = 0;
      for (int i = 0; i < stages; ++i) sum += weights[i] * trees[t].phi[i];
      if (!nearly_equal(sum, power / trees[t].density)) return nodes - 1;
    }
  }
  return Highest;
}

/// The order of the method whose weights are b minus `error`.
template <int Highest = 6>
constexpr int embedded_order_of(const Tableau& method, const double* error) {
  double weights[Tableau::max_stages] = {};
  for (int i = 0; i < stage_count(method); ++i) weights[i] = method.b[i] - error[i];
  return order_of<Highest>(method, weights);
}

template <int Highest = 6>
constexpr int dense_order_of(const Tableau& method) {
  constexpr double theta = 0.3;
  const DenseWeights weights(method, stage_count(method), end_stage(method), theta);
  return order_of<Highest>(method, weights.value, theta);
}

/// Whether the stages fit, depend only on earlier ones, and lie inside the step.
constexpr bool is_well_formed(const Tableau& method) {
  if (method.stages < 1 || method.stages > Tableau::max_stages || method.dense_stages < 0)
    return false;
  const int end = end_stage(method);
  if (end < 1 || stage_count(method) > Tableau::max_stages) return false;
  for (int i = 0; i < stage_count(method); ++i) {
    const double* const row = couplings(method, i);
    const double node = i == end ? 1 : method.c[i];
    double sum = 0;
    for (int j = 0; j < Tableau::max_stages; ++j) {
      if (j >= i && row[j] != 0) return false;
      sum += row[j];
    }
    if (!nearly_equal(sum, node) || node < 0 || node > 1) return false;
  }
  return true;
}

/// Whether the coefficients have the orders that the tableau claims, as far as order `Highest`.
template <int Highest = 6>
constexpr bool has_stated_orders(const Tableau& method) {
  const auto agrees = [](int found, int stated) {
    return found == (stated < Highest ? stated : Highest);
  };
  return is_well_formed(method) && agrees(order_of<Highest>(method, method.b), method.order) &&
         (method.embedded_order == 0 ||
          agrees(embedded_order_of<Highest>(method, method.error), method.embedded_order)) &&
         (method.coarse_order == 0 ||
          agrees(embedded_order_of<Highest>(method, method.coarse_error), method.coarse_order));
}

}  // namespace costate::detail
