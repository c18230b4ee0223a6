#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

TEST(Solve, GivesRepeatedAndDescendingTimes) {
  const std::vector<double> times{1, 1, 0.4, 0.4, -0.5, -2, -2};
  const auto path = Case(Equation::growth, 0.7).solve(column({2.0}), times, tight());
  for (std::size_t j = 0; j < times.size(); ++j) {
    EXPECT_NEAR(path.y(static_cast<Index>(j)).value(), 2 * std::exp(0.7 * (times[j] - 1)), 1e-9);
  }
}

TEST(Solve, ExtraTimesDoNotChangeTheSteps) {
  const Case problem(Equation::pendulum, 0.2);
  const Matrix<double> y0 = normal_rows(5, 2);
  EXPECT_TRUE(same_bits(problem.solve(y0, {0, 3}).final_y(),
                        problem.solve(y0, {0, 0.1, 1, 2.9, 3}).final_y()));
}

TEST(Solve, ARowIsTheSameAloneAndInABatch) {
  const Case<float> problem(Equation::pendulum, 0.2);
  const Matrix<float> y0 = 3 * normal_rows<float>(70, 2);
  const auto together = problem.solve(y0, {0, 5});
  for (const Index row : {0, 13, 69}) {
    EXPECT_TRUE(
        same_bits(problem.solve(y0.row(row), {0, 5}).final_y(), together.final_y().row(row)));
  }
  const auto [fewest, most] = std::ranges::minmax(together.reports(), {}, &RowReport::steps);
  EXPECT_LT(fewest.steps, most.steps);
}

TEST(Solve, TakesEmptyBatchesAndEmptyIntervals) {
  const Case problem(Equation::growth, 1);
  EXPECT_EQ(problem.solve(Matrix<double>(0, 3), {0, 1}).final_y().cols(), 3);
  EXPECT_EQ(problem.solve(column({2.0}), {5, 5}).final_y().value(), 2);
  EXPECT_EQ(problem.solve(column({2.0}), {5, 5}, {.steps = 3}).final_y().value(), 2);
}

TEST(Solve, TakesStridedExpressions) {
  const Eigen::MatrixXd wide = normal_rows(4, 5);
  const auto path = Case(Equation::growth, 1)
                        .solve(wide(Eigen::seqN(0, wide.rows()), Eigen::seq(0, 4, 2)).array().abs(),
                               {0, 1}, tight());
  EXPECT_NEAR(path.final_y()(3, 2), std::abs(wide(3, 4)) * std::exp(1), 1e-8);
}

TEST(Solve, KeepsTimeInDoubleForAFloatState) {
  const auto path = Case<float>(Equation::late_wave, 1).solve(column({0.0F}), {1.7e9, 1.7e9 + 2});
  EXPECT_NEAR(path.final_y().value(), std::sin(2), 1e-5);
}

TEST(Solve, NeverLeavesTheInterval) {
  Case problem(Equation::unit_only, 1e-9);
  for (const Adjoint adjoint : strategies) {
    for (const int steps : {0, 7, 49}) {
      EXPECT_NEAR(problem
                      .gradient_of_sum(column({1.0}), {0, 1},
                                       {.steps = steps, .adjoint = adjoint})[problem.f.k]
                      .value(),
                  1, 1e-12);
      EXPECT_NEAR(problem
                      .gradient_of_sum(column({1.0}), {1, 0},
                                       {.steps = steps, .adjoint = adjoint})[problem.f.k]
                      .value(),
                  -1, 1e-12);
    }
  }
}

TEST(Solve, RetriesATrialThatLeavesTheDomain) {
  const auto path =
      Case(Equation::root, 1)
          .solve(column({1.0}), {0, 1.99}, {.rtol = 1e-8, .atol = 1e-10, .first_step = 10});
  EXPECT_NEAR(path.final_y().value(), 0.005 * 0.005, 1e-8);
  EXPECT_GT(path.reports()[0].rejected, 0);
}

TEST(Solve, CountsItsEvaluations) {
  const RowReport report = Case(Equation::growth, 1)
                               .solve(column({1.0}), {0, 1}, {.method = rk4, .steps = 10})
                               .reports()[0];
  EXPECT_EQ(report.steps, 10);
  EXPECT_EQ(report.evaluations, 42);  // The first is made twice, to see that it repeats.
}

TEST(Solve, TakesIntervalsOfAnyLength) {
  for (const Adjoint adjoint : strategies) {
    for (const double span : {1e-300, 1e-20, -1e15, 1e300}) {
      const Case problem(Equation::growth, 1 / span);
      const auto gradient = problem.gradient_of_sum(column({1.0}), {0, span}, tight(adjoint));
      EXPECT_NEAR(gradient.y0.value(), std::exp(1), 1e-8) << span;
      EXPECT_NEAR(gradient.flat().value() / span, std::exp(1), 1e-7) << span;
    }
    const Case problem(Equation::growth, 2);
    EXPECT_EQ(problem.gradient_of_sum(column({1.0}), {3}, tight(adjoint)).y0.value(), 1);
    EXPECT_NEAR(
        problem.gradient_of_sum(column({1.0}), {1, std::nextafter(1, 2)}, tight(adjoint)).times[1],
        2, 1e-12);
  }
}

TEST(Solve, GivesEachRowItsOwnTimes) {
  const Case problem(Equation::growth, 0.7);
  const Times times{{0, 0.3, 0.3, 1}, {2, -1}, {5}};
  const auto path = problem.solve(column({1.0, 2.0, 3.0}), times, tight());
  EXPECT_TRUE(path.final_y().isApprox(column({std::exp(0.7), 2 * std::exp(-2.1), 3.0}), 1e-9));
  EXPECT_NEAR(path.y(2)(0, 0), std::exp(0.21), 1e-9);
  EXPECT_TRUE(path.y(2).bottomRows(2).array().isNaN().all());
  EXPECT_EQ(path.times(1), (std::vector<double>{2, -1}));
  // NaN where a row has no time must not reach the gradient.
  const auto gradient = problem.backward(path, {path.y(0), path.y(1), path.y(2), path.y(3)});
  EXPECT_NEAR(gradient.row_times(1, 1), 0.7 * 4 * std::exp(-4.2), 1e-9);
  EXPECT_EQ(gradient.times.size(), 0);
  for (const Options& options : {tight(Adjoint::checkpointed), tight(Adjoint::backsolve),
                                 Options{.method = rk4, .steps = 3}})
    EXPECT_LT(
        problem.check(column({1.0, 2.0, 3.0}), {{0, 0.3, 1}, {2, -1}, {5}}, options).worst_error(),
        1e-6);

  EXPECT_TRUE(
      throws<UsageError>("there are 3 lists", [&] { return problem.solve(column({1.0}), times); }));
  EXPECT_TRUE(throws<UsageError>("in row 1, times must be monotonic", [&] {
    return problem.solve(column({1.0, 2.0}), {{0, 1}, {0, 2, 1}});
  }));
}

// The second column is the first times 1e-9, and changes faster.
TEST(Solve, HoldsEachColumnToItsOwnTolerance) {
  const auto error = [](const Options& options) {
    const auto path =
        Case(Equation::two_rates, 30).solve(Eigen::RowVector2d(0, 1e-9), {0, 0.2}, options);
    return std::abs(path.final_y()(0, 1) / (1e-9 * std::exp(-6)) - 1);
  };
  EXPECT_GT(error({.atol = 1e-6}), 1e-2);
  EXPECT_LT(error({}), 1e-4);
  EXPECT_LT(error({.atols = {1e-6, 1e-20}}), 1e-4);
  EXPECT_LT(error({.rtols = {1e-3, 1e-10}, .atols = {1e-6, 1e-30}}), 1e-9);
}

// At the edge of stability, a controller that looks at one error alone swings about it.
TEST(Solve, PiControlCalmsTheStepSize) {
  const auto rejected = [](double pcoeff, double icoeff) {
    const auto path = Case(Equation::stiff, 2000)
                          .solve(column({1.0}), {0, 2},
                                 {.method = cash_karp,
                                  .rtol = 1e-3,
                                  .atol = 1e-3,
                                  .pcoeff = pcoeff,
                                  .icoeff = icoeff});
    EXPECT_NEAR(path.final_y().value(), std::cos(2), 2e-3);
    return path.reports()[0].rejected;
  };
  EXPECT_LT(rejected(0.4, 0.3), rejected(0, 1));
}

RowReport failure_of(Equation equation, double k, const Matrix<double>& y0, Options options = {}) {
  const Case problem(equation, k);
  EXPECT_THROW(static_cast<void>(problem.solve(y0, {0, 1}, options)), SolveError);
  options.keep_good_rows = true;
  const auto path = problem.solve(y0, {0, 1}, options);
  EXPECT_TRUE(path.final_y().array().isNaN().all());
  return path.reports()[0];
}

TEST(Failure, HasItsCauseAndTime) {
  const RowReport blown = failure_of(Equation::square, 1, column({2.0}));
  EXPECT_EQ(blown.status, Status::blow_up);
  EXPECT_NEAR(blown.time, 0.5, 1e-4);

  const RowReport undefined = failure_of(Equation::root, 1, column({-1.0}));
  EXPECT_EQ(undefined.status, Status::non_finite_dynamics);
  EXPECT_EQ(undefined.evaluations, 2);

  EXPECT_EQ(failure_of(Equation::root, 9, column({1.0}), {.method = euler, .steps = 2}).status,
            Status::non_finite_dynamics);
  EXPECT_EQ(failure_of(Equation::growth, 1000, column({1.0})).status, Status::blow_up);
  EXPECT_EQ(failure_of(Equation::wave, 1, column({0.0}), {.shortest_step = 0.3}).status,
            Status::step_floor);
  EXPECT_EQ(failure_of(Equation::growth, 1, column({HUGE_VAL})).status, Status::non_finite_input);
}

TEST(Failure, TellsStiffnessFromLength) {
  for (const Tableau& method : {dopri5, tsit5, dop853, cash_karp, bosh3, heun}) {
    SCOPED_TRACE(method.name);
    EXPECT_EQ(failure_of(Equation::stiff, 1e7, column({0.0}), {.method = method, .max_steps = 5000})
                  .status,
              Status::stiff);
    EXPECT_EQ(failure_of(Equation::wave, 1, column({0.0}),
                         {.method = method, .rtol = 1e-14, .atol = 1e-14, .max_steps = 50})
                  .status,
              Status::step_limit);
  }
}

TEST(Misuse, IsNamed) {
  const Case<float> problem(Equation::growth, 1);
  const auto refuses = [&](const std::string& part, const std::vector<double>& times,
                           const Options& options) {
    return throws<UsageError>(part, [&] { return problem.solve(column({1.0F}), times, options); });
  };
  EXPECT_TRUE(refuses("times[1] is 2 and times[2] is 1", {0, 2, 1}, {}));
  EXPECT_TRUE(refuses("times is empty", {}, {}));
  EXPECT_TRUE(refuses("times[1] is not finite", {0, NAN}, {}));
  EXPECT_TRUE(refuses("rk4 has no error estimate", {0, 1}, {.method = rk4}));
  EXPECT_TRUE(refuses("finer than float", {0, 1}, {.rtol = 1e-10}));
  EXPECT_TRUE(refuses("atol is -1", {0, 1}, {.atol = -1}));
  EXPECT_TRUE(refuses("too short", {1e15, 1e15 + 1}, {.steps = 100}));
  EXPECT_TRUE(refuses("tableau", {0, 1}, {.method = {}}));
  EXPECT_TRUE(refuses("atols has 2 values, but y0 has 1", {0, 1}, {.atols = {1, 1}}));
  EXPECT_TRUE(refuses("atol is 0", {0, 1}, {.atols = {0.0}}));
  EXPECT_TRUE(refuses("stable only", {0, 1}, {.pcoeff = 0.6}));
  EXPECT_TRUE(refuses("but longest_step is 1", {0, 1}, {.longest_step = 1, .shortest_step = 2}));
  EXPECT_TRUE(throws<UsageError>("context has 2", [&] {
    return problem.solve({column({1.0F}), column({1.0F, 2.0F})}, {0, 1});
  }));
}

TEST(Misuse, IsThrownEvenWhenGoodRowsAreKept) {
  const Options keep{.keep_good_rows = true};
  EXPECT_TRUE(throws<UsageError>("out of range", [&] {
    return Case(Equation::overreaches, 1).solve(column({1.0}), {0, 1}, keep);
  }));
  Case problem(Equation::growth, 1);
  problem.f.k = Case(Equation::growth, 1).f.k;
  EXPECT_TRUE(throws<UsageError>("did not issue",
                                 [&] { return problem.solve(column({1.0}), {0, 1}, keep); }));
}

}  // namespace
}  // namespace costate::test
