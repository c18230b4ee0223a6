#pragma once

#include <costate/math.hpp>
#include <costate/registry/param.hpp>

namespace costate::bench {

/// Advection on a ring with the minmod limiter, which has several kinks in most steps.
struct LimitedAdvection {
  Param speed;

  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    const int n = y.size();
    const auto face = [&](int i) {
      const auto left = y[i % n] - y[(i - 1) % n];
      const auto right = y[(i + 1) % n] - y[i % n];
      return y[i % n] + (fmax(0.0, fmin(left, right)) + fmin(0.0, fmax(left, right))) / 2;
    };
    for (int i = 0; i < n; ++i) dy[i] = -p[speed] * n * (face(n + i) - face(n + i - 1));
  }
};

}  // namespace costate::bench
