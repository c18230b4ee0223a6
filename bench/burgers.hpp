#pragma once

// Burgers' equation on a ring, in central differences, with a viscosity for each cell.

#include <costate/config.hpp>
#include <costate/registry/param.hpp>

namespace costate::bench {

struct Burgers {
  Param viscosity;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    const int n = y.size();
    for (int i = 0; i < n; ++i) {
      const auto left = y[i == 0 ? n - 1 : i - 1];
      const auto right = y[i == n - 1 ? 0 : i + 1];
      dy[i] = p(viscosity, i) * (left - 2 * y[i] + right) * (1.0 * n * n) -
              y[i] * (right - left) * (0.5 * n);
    }
  }
};

}  // namespace costate::bench
