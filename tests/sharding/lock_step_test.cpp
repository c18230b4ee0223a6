#include <costate/sharding/arguments/lock_step.hpp>

#include "support/second_order.hpp"

namespace costate::test {
namespace {

struct Moments {
  Param scale;

  void operator()(auto t, auto y, auto context, auto p, auto terms) const {
    if (context[0] > 100 && t > 0.5) throw std::domain_error("too late");
    terms[0] = p[scale] * y[0] + context[0] * sin(t);
    terms[1] = terms[0] * terms[0];
  }
};

/// A batch norm inside the dynamics.
struct Normalised {
  Param rate;

  void operator()(auto /*t*/, auto y, auto means, auto p, auto dy) const {
    dy[0] = y[1] - (y[0] - means[0]) / sqrt(0.1 + means[1] - means[0] * means[0]);
    dy[1] = p[rate] * y[1] * y[1];
  }
};

class InLockStep : public testing::Test {
 protected:
  [[nodiscard]] LossGradient<double> gradient(int threads, const Options& options) const {
    return loss_gradient(Cpu(threads), f_, parameters_, rows_, {0, 0.4, 1}, MixedLoss{}, options);
  }

  Parameters<double> parameters_;
  Coupled<Normalised, Moments> f_{
      {parameters_.add("rate", 0.1)}, {parameters_.add("scale", 0.8)}, 2};
  InitialValues<double> rows_{normal_rows(7, 2), normal_rows(7, 1, 2)};
};

TEST_F(InLockStep, CoupledRowsPassFiniteDifferences) {
  for (const Adjoint adjoint : strategies) {
    const Options options{.rtol = 1e-8, .atol = 1e-8, .adjoint = adjoint, .tile_rows = 4};
    EXPECT_LT(check_gradient(Cpu(1), f_, parameters_, rows_, {0, 0.4, 1}, MixedLoss{}, options)
                  .worst_error(),
              1e-6);
  }
  expect_second_order(f_, parameters_, rows_, {.method = rk4, .steps = 3, .tile_rows = 4});
}

TEST_F(InLockStep, ThreadsChangeNoBit) {
  for (const Adjoint adjoint : strategies) {
    Options options{.method = dop853, .adjoint = adjoint, .tile_rows = 2};
    const auto expected = gradient(1, options);
    options.memory_per_row = 0;
    const auto shared = gradient(3, options);
    EXPECT_TRUE(same_bits(shared.flat(), expected.flat()));
    EXPECT_TRUE(same_bits(shared.y0, expected.y0));
  }
}

TEST_F(InLockStep, OneRowsFailureEndsAllAndIsItsOwn) {
  rows_.y0(5, 1) = 20;
  EXPECT_TRUE(
      throws<SolveError>("row 5 failed at t = 0.5", [&] { return gradient(2, {.tile_rows = 2}); }));
  rows_.y0(5, 1) = NAN;
  EXPECT_TRUE(
      throws<SolveError>("row 5 failed at t = 0:", [&] { return gradient(2, {.tile_rows = 2}); }));
  rows_.y0(5, 1) = 0;
  rows_.context(3, 0) = 101;
  EXPECT_TRUE(throws<std::domain_error>("too late", [&] { return gradient(2, {.tile_rows = 2}); }));
  EXPECT_TRUE(
      throws<UsageError>("fail together", [&] { return gradient(1, {.keep_good_rows = true}); }));
}

TEST_F(InLockStep, AllRowsTakeTheStepsOfTheHardest) {
  const Case problem(Equation::by_context, 1);
  const InitialValues<double> rows(column({1.0, 1.0, 1.0}), column({0.01, 5.0, 1.0}));
  const auto apart = problem.solve(rows, {0, 1});
  const auto together =
      solve(Cpu(2), LockStep(problem.f), problem.parameters, rows, {0, 1}, {.tile_rows = 1});
  EXPECT_LT(apart.reports()[0].steps, apart.reports()[1].steps);
  for (const RowReport& report : together.reports())
    EXPECT_EQ(report.steps, apart.reports()[1].steps);
  EXPECT_TRUE(together.final_y().isApprox(rows.context.array().exp().matrix(), 1e-5));
  EXPECT_TRUE(throws<UsageError>("one list of times", [&] {
    return solve(Cpu(1), LockStep(problem.f), problem.parameters, rows, {{0, 1}, {0, 1}, {0, 1}});
  }));
}

}  // namespace
}  // namespace costate::test
