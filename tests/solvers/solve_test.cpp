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
  const auto path =
      Case(Equation::growth, 1)
          .solve(wide(Eigen::all, Eigen::seq(0, 4, 2)).array().abs(), {0, 1}, tight());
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
  EXPECT_EQ(report.evaluations, 41);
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
  EXPECT_EQ(undefined.evaluations, 1);

  EXPECT_EQ(failure_of(Equation::root, 9, column({1.0}), {.method = euler, .steps = 2}).status,
            Status::non_finite_dynamics);
  EXPECT_EQ(failure_of(Equation::unwritten, 1, Eigen::RowVector2d(0, 0)).status,
            Status::non_finite_dynamics);
  EXPECT_EQ(failure_of(Equation::growth, 1, column({HUGE_VAL})).status, Status::non_finite_input);
}

TEST(Failure, TellsStiffnessFromLength) {
  for (const Tableau& method : {dopri5, tsit5}) {
    EXPECT_EQ(failure_of(Equation::stiff, 1e7, column({0.0}), {.method = method, .max_steps = 500})
                  .status,
              Status::stiff);
    EXPECT_EQ(failure_of(Equation::wave, 1, column({0.0}),
                         {.method = method, .rtol = 1e-12, .atol = 1e-12, .max_steps = 50})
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
  EXPECT_TRUE(refuses("at least one more", {0}, {}));
  EXPECT_TRUE(refuses("times[1] is not finite", {0, NAN}, {}));
  EXPECT_TRUE(refuses("rk4 has no error estimate", {0, 1}, {.method = rk4}));
  EXPECT_TRUE(refuses("finer than float", {0, 1}, {.rtol = 1e-10}));
  EXPECT_TRUE(refuses("atol is -1", {0, 1}, {.atol = -1}));
  EXPECT_TRUE(refuses("too short", {1e15, 1e15 + 1}, {.steps = 100}));
  EXPECT_TRUE(refuses("tableau", {0, 1}, {.method = {}}));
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
