#pragma once

// Small problems on which ODE libraries are known to go wrong. Each test has its closed form. One
// functor serves them all, on the CPU and on GPUs.

#include <costate/sharding/arguments/lock_step.hpp>
#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/solve.hpp>

#include <gtest/gtest.h>

#include <cstdint>

namespace costate::test {

enum class Hard : std::uint8_t {
  modulated,   // y' = a y cos(t)
  linear,      // y' = A y, with a holding A
  decay,       // y' = -a y
  by_context,  // y' = -a c y
  rotation,    // y1' = a c y2, y2' = -a c y1
  square,      // y' = a y^2
  root,        // y' = -a sqrt(y)
  pulse,       // y' = -0.1 y + a while 5 <= t < 5.01
  threshold,   // y' = a while y < 1, and then 0.5
  fall,        // x' = v, v' = -a
  stiff,       // y' = -a (y - cos t)

  forced,      // y' = -0.1 y + a sin(5 t)
  first_only,  // Writes dy[0] alone.
};

struct HardDynamics {
  Hard kind;
  Param a;

  COSTATE_HD void operator()(auto t, auto y, auto c, auto p, auto dy) const {
    const auto k = p(a, 0);
    switch (kind) {
      case Hard::modulated:
        dy[0] = k * y[0] * cos(t);
        break;
      case Hard::linear:
        for (int i = 0; i < 2; ++i) dy[i] = p(a, 2 * i) * y[0] + p(a, 2 * i + 1) * y[1];
        break;
      case Hard::decay:
      case Hard::first_only:
        dy[0] = -k * y[0];
        break;
      case Hard::by_context:
        for (int i = 0; i < y.size(); ++i) dy[i] = -k * c[i] * y[i];
        break;
      case Hard::rotation:
        dy[0] = k * c[0] * y[1];
        dy[1] = -k * c[0] * y[0];
        break;
      case Hard::square:
        dy[0] = k * y[0] * y[0];
        break;
      case Hard::root:
        dy[0] = -k * sqrt(y[0]);
        break;
      case Hard::pulse:
        dy[0] = -0.1 * y[0] + where(t >= 5 && t < 5.01, k, 0);
        break;
      case Hard::threshold:
        dy[0] = where(y[0] < 1, k, 0.5);
        break;
      case Hard::fall:
        dy[0] = y[1];
        dy[1] = -k;
        break;
      case Hard::stiff:
        dy[0] = -k * (y[0] - cos(t));
        break;

      case Hard::forced:
        dy[0] = -0.1 * y[0] + k * sin(5 * t);
        break;
    }
  }
};

/// y[0] minus a parameter, or minus 1 if there is none.
struct Level {
  Param height;

  COSTATE_HD auto operator()(auto /*t*/, auto y, auto p) const {
    return height.size > 0 ? y[0] - p[height] : y[0] - 1;
  }
};

/// y' = -c y + the mean of y.
struct TowardMean {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto c, auto mean, auto /*p*/, auto dy) const {
    dy[0] = -c[0] * y[0] + mean[0];
  }
};

struct FirstColumn {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto /*p*/, auto terms) const { terms[0] = y[0]; }
};

inline Options hard_options(double rtol = 1e-6, double atol = 1e-8) {
  Options options;
  options.rtol = rtol;
  options.atol = atol;
  return options;
}

inline testing::AssertionResult matches(double got, double expected, double relative = 1e-4,
                                        double absolute = 1e-7) {
  if (std::abs(got - expected) <= absolute + relative * std::abs(expected))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << got << " is off " << expected << " by " << got - expected;
}

}  // namespace costate::test
