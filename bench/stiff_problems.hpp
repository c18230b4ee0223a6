#pragma once

// Stiff problems from Hairer and Wanner, "Solving ODEs II", IV.10, for benchmarks and tests. The
// loss of each is the sum of weights . y over the times after the first.

#include <costate/config.hpp>
#include <costate/registry/param.hpp>

#include <cmath>
#include <numbers>
#include <vector>

namespace costate::stiff_problems {

struct Data {
  const char* name;
  std::vector<double> rates;
  std::vector<double> times;
  std::vector<double> y0;
  std::vector<double> weights;
};

struct Robertson {
  static constexpr bool branch_free = true;
  Param k;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    const auto first = p(k, 0) * y[0] - p(k, 2) * y[1] * y[2];
    const auto second = p(k, 1) * y[1] * y[1];
    dy[0] = -first;
    dy[1] = first - second;
    dy[2] = second;
  }

  static Data data() {
    return {"robertson", {0.04, 3e7, 1e4}, {0, 0.4, 40, 4e3, 1e5}, {1, 0, 0}, {1, 1e4, 0}};
  }
};

struct Hires {
  static constexpr bool branch_free = true;
  Param k;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    const auto k1 = p(k, 1);
    const auto k2 = p(k, 2);
    const auto binding = p(k, 0) * y[5] * y[7];
    dy[0] = -k1 * y[0] + 0.43 * y[1] + k2 * y[2] + 0.0007;
    dy[1] = k1 * y[0] - 8.75 * y[1];
    dy[2] = -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4];
    dy[3] = k2 * y[1] + k1 * y[2] - 1.12 * y[3];
    dy[4] = -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6];
    dy[5] = -binding + 0.69 * y[3] + k1 * y[4] - 0.43 * y[5] + 0.69 * y[6];
    dy[6] = binding - 1.81 * y[6];
    dy[7] = 1.81 * y[6] - binding;
  }

  static Data data() {
    return {"hires",
            {280, 1.71, 8.32},
            {0, 5, 50, 200},
            {1, 0, 0, 0, 0, 0, 0, 0.0057},
            std::vector(8, 1.0)};
  }
};

struct VanDerPol {
  Param k;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = p[k] * (1 - y[0] * y[0]) * y[1] - y[0];
  }

  static Data data() { return {"van_der_pol", {1000}, {0, 500, 2000}, {2, 0}, {1, 0}}; }
};

/// Two species that react and diffuse along a line. Their columns alternate.
struct Brusselator {
  static constexpr bool branch_free = true;
  static constexpr int points = 100;
  Param k;

  COSTATE_HD void operator()(auto t, auto y, auto p, auto dy) const {
    using Number = decltype(t);
    const Number feed = p(k, 0);
    const Number rate = p(k, 1);
    const Number diffusion = p(k, 2) * ((points + 1) * (points + 1));
    const auto value = [&](int i) {
      return i < 0 || i >= 2 * points ? Number(i % 2 == 0 ? 1 : 3) : y[i];
    };
    for (int i = 0; i < 2 * points; i += 2) {
      const Number u = y[i];
      const Number v = y[i + 1];
      const Number reaction = (u * v - rate) * u;
      dy[i] = feed + reaction - u + diffusion * (value(i - 2) - 2 * u + value(i + 2));
      dy[i + 1] = diffusion * (value(i - 1) - 2 * v + value(i + 3)) - reaction;
    }
  }

  static Data data() {
    Data data{"brusselator", {1, 3, 0.02}, {0, 5, 10}, {}, {}};
    for (int i = 1; i <= points; ++i) {
      data.y0.insert(data.y0.end(), {1 + std::sin(2 * std::numbers::pi * i / (points + 1)), 3});
      data.weights.insert(data.weights.end(), {0.01, 0});
    }
    return data;
  }
};

}  // namespace costate::stiff_problems
