#pragma once

// A method has order p if sum_i b_i Phi_i(tree) = 1 / density(tree) for every rooted tree of at
// most p nodes (Hairer, Norsett and Wanner, "Solving ODEs I", II.2). Every tree is a smaller one
// with another grafted on its root, which yields all the conditions without listing any.

#include <costate/solvers/tableau.hpp>

namespace costate::detail {

constexpr bool nearly_equal(double a, double b) { return a - b < 1e-13 && b - a < 1e-13; }

/// The highest order, up to six, to which `weights` advance the solution by `theta` steps.
constexpr int order_of(const Tableau& method, const double* weights, double theta = 1) {
  constexpr int highest = 6;
  constexpr int tree_count = 65;  // Ordered trees of at most six nodes.
  struct Tree {
    int nodes;
    double density;
    double phi[Tableau::max_points];
  };
  const int points = method.points();
  Tree trees[tree_count] = {{1, 1, {}}};
  for (double& phi : trees[0].phi) phi = 1;

  int count = 1;
  int checked = 0;
  double power = 1;
  for (int nodes = 1; nodes <= highest; ++nodes) {
    for (int pair = 0; pair < checked * checked; ++pair) {
      const Tree& stock = trees[pair / checked];
      const Tree& graft = trees[pair % checked];
      if (stock.nodes + graft.nodes != nodes) continue;
      Tree& tree = trees[count++];
      tree = {nodes, stock.density * graft.density * nodes / stock.nodes, {}};
      for (int i = 0; i < points; ++i) {
        for (int j = 0; j < i; ++j)
          tree.phi[i] += stock.phi[i] * method.coupling(i, j) * graft.phi[j];
      }
    }
    power *= theta;
    for (; checked < count; ++checked) {
      double sum = 0;
      for (int i = 0; i < points; ++i) sum += weights[i] * trees[checked].phi[i];
      if (!nearly_equal(sum, power / trees[checked].density)) return nodes - 1;
    }
  }
  return highest;
}

constexpr int embedded_order_of(const Tableau& method) {
  double weights[Tableau::max_points] = {};
  for (int i = 0; i < method.stages; ++i) weights[i] = method.b[i] - method.error[i];
  return order_of(method, weights);
}

constexpr int dense_order_of(const Tableau& method) {
  constexpr double theta = 0.3;
  return order_of(method, DenseWeights(method, method.points(), theta).value, theta);
}

/// Whether the stages fit, depend only on earlier ones, and lie inside the step.
constexpr bool is_well_formed(const Tableau& method) {
  if (method.stages < 1 || method.stages > Tableau::max_points) return false;
  if (method.points() < 2 || method.points() > Tableau::max_points) return false;
  for (int i = 0; i < method.stages; ++i) {
    double sum = 0;
    for (int j = 0; j < method.stages; ++j) {
      if (j >= i && method.a[i][j] != 0) return false;
      sum += method.a[i][j];
    }
    if (!nearly_equal(sum, method.c[i]) || method.c[i] < 0 || method.c[i] > 1) return false;
  }
  return true;
}

/// Whether the coefficients have exactly the orders that the tableau claims.
constexpr bool has_stated_orders(const Tableau& method) {
  return is_well_formed(method) && order_of(method, method.b) == method.order &&
         (method.embedded_order == 0 || embedded_order_of(method) == method.embedded_order);
}

}  // namespace costate::detail
