// A Solver under the stiff methods. It shares a program with allocation_test.cpp, but not a unit,
// since every solve beside <costate/stiff.hpp> compiles their code too.

#include <costate/solver.hpp>
#include <costate/stiff.hpp>

#include "support/allocations.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

/// The first column decays at `rate`, and each other one follows the one before it closely.
struct KeptChain {
  Param rate;

  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = -p[rate] * y[0];
    for (int i = 1; i < y.size(); ++i) dy[i] = 1e6 * (y[i - 1] - y[i]);
  }
};

TEST(Solver, TakesStiffMethods) {
  Parameters<double> parameters;
  const KeptChain chain{parameters.add("rate", 2.0)};
  const std::array times{0.0, 1.0};
  const std::array one{1.0};
  for (const Tableau& method : {rosenbrock, esdirk}) {
    for (const int size : {2, 24}) {
      Solver solver(chain, parameters, {.state = size}, {.method = method});
      const std::vector<double> y0(static_cast<std::size_t>(size), 1);
      std::vector<double> y = y0;
      std::vector<double> dloss_dy(y0.size());
      dloss_dy.back() = 1;
      std::array<double, 1> by_rate{};
      allocations = 0;
      solver.solve({.y0 = y0, .times = times}, y);
      solver.backward(dloss_dy, {.parameters = by_rate});
      EXPECT_EQ(allocations.load(), 0);
      EXPECT_NEAR(y.back(), std::exp(-2), 1e-4);
      EXPECT_NEAR(by_rate[0], -std::exp(-2), 1e-4);
    }
  }
  // These options suit a solve, and not its gradient.
  Solver solver(chain, parameters, {.state = 1}, {.method = rosenbrock, .steps = 50});
  std::array<double, 1> y{};
  solver.solve({.y0 = one, .times = times}, y);
  EXPECT_NEAR(y[0], std::exp(-2), 1e-5);
  EXPECT_TRUE(throws<UsageError>("use costate::esdirk", [&] { return solver.backward(one, {}); }));
}

}  // namespace
}  // namespace costate::test
