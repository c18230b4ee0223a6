#include "../../bench/hand_written_decay.hpp"
#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

class Strategy : public testing::TestWithParam<Adjoint> {};

// y(t1) = y0 exp(k c (t1 - t0))
TEST_P(Strategy, MatchesAClosedFormInBothDirections) {
  const Case problem(Equation::by_context, 0.7);
  for (const double span : {1.5, -1.5, 0.0}) {
    const auto gradient = problem.gradient_of_sum({column({2.0}), column({0.8})}, {0.3, 0.3 + span},
                                                  tight(GetParam()));
    const double y = 2 * std::exp(0.56 * span);
    EXPECT_NEAR(gradient[problem.f.k].value(), 0.8 * span * y, 1e-8);
    EXPECT_NEAR(gradient.y0.value(), y / 2, 1e-8);
    EXPECT_NEAR(gradient.context.value(), 0.7 * span * y, 1e-8);
    EXPECT_NEAR(gradient.times[0], -0.56 * y, 1e-8);
    EXPECT_NEAR(gradient.times[1], 0.56 * y, 1e-8);
  }
}

TEST_P(Strategy, AddsTheJumpsAtRepeatedTimes) {
  const Case problem(Equation::growth, 0.7);
  const std::vector<double> times{0, 0, 0.5, 0.5, 2, 2};
  const auto gradient = problem.backward(problem.solve(column({1.0}), times, tight(GetParam())),
                                         {times.size(), column({1.0})});
  EXPECT_NEAR(gradient.y0.value(), 2 * (1 + std::exp(0.35) + std::exp(1.4)), 1e-8);
  EXPECT_NEAR(gradient[problem.f.k].value(), std::exp(0.35) + 4 * std::exp(1.4), 1e-8);
  EXPECT_NEAR(gradient.times.sum(), 0, 1e-7);  // The equation is autonomous.
}

TEST_P(Strategy, PassesFiniteDifferences) {
  const Case problem(Equation::pendulum, 0.2);
  for (Options options : {tight(), Options{.method = tsit5, .rtol = 1e-10, .atol = 1e-10},
                          Options{.method = rk4, .steps = 301}}) {
    options.adjoint = GetParam();
    const GradientCheck check = problem.check(normal_rows(11, 2), {0.2, 0.9, 1.0, 3}, options);
    EXPECT_EQ(check.entries.size(), 3);
    EXPECT_LT(check.worst_error(), 1e-6) << options.method.name;
  }
  const Case<float> single(Equation::pendulum, 0.2);
  EXPECT_TRUE(single.check(normal_rows<float>(11, 2), {3, 1, 0}, {.adjoint = GetParam()}).passed());
}

TEST_P(Strategy, MemoryBudgetChangesNoBit) {
  const Case problem(Equation::pendulum, 0.05);
  Options options = tight(GetParam());
  const Matrix<double> y0 = normal_rows(5, 2);
  const auto roomy = problem.mixed_gradient(y0, {0, 7, 20}, options);
  ASSERT_GT(roomy.reports[0].steps, 300);
  for (const std::size_t bytes : {std::size_t{0}, std::size_t{1'000}, std::size_t{20'000}}) {
    options.memory_per_row = bytes;
    const auto cramped = problem.mixed_gradient(y0, {0, 7, 20}, options);
    EXPECT_TRUE(same_bits(cramped.flat(), roomy.flat()));
    EXPECT_TRUE(same_bits(cramped.y0, roomy.y0));
  }
}

TEST_P(Strategy, ScalingTheLossScalesOnlyTheGradient) {
  const Case problem(Equation::pendulum, 0.2);
  const auto path =
      problem.solve(normal_rows(3, 2), {0, 4}, {.rtol = 1e-4, .atol = 1e-4, .adjoint = GetParam()});
  const auto scaled = [&](double factor) {
    return problem.backward(path, {Matrix<double>::Zero(3, 2), factor * normal_rows(3, 2, 5)})
               .flat()
               .value() /
           factor;
  };
  EXPECT_NEAR(scaled(1e-12), scaled(1), 1e-12);
  EXPECT_NEAR(scaled(1e12), scaled(1), 1e-12);
}

// y(t) = y0 / (1 - k y0 t), so the second row blows up at t = 0.5.
TEST_P(Strategy, LeavesOutARowThatBlowsUp) {
  const Case problem(Equation::square, 1);
  Options options = tight(GetParam());
  options.keep_good_rows = true;
  const auto gradient = problem.gradient_of_sum(column({0.5, 2.0, -1.0}), {0, 1}, options);
  EXPECT_EQ(gradient.reports[1].status, Status::blow_up);
  EXPECT_NEAR(gradient[problem.f.k].value(), 1 + 0.25, 1e-7);
  EXPECT_TRUE(gradient.y0.isApprox(column({4.0, 0.0, 0.25}), 1e-7));
}

// y(t) = (sqrt(y0) - k t / 2)^2. At y0 = 0 the forward solve is fine and the derivative is not.
TEST_P(Strategy, LeavesOutARowThatFailsBackward) {
  const Case problem(Equation::root, 1);
  Options options = tight(GetParam());
  EXPECT_TRUE(throws<SolveError>("row 1 failed", [&] {
    return problem.gradient_of_sum(column({4.0, 0.0}), {0, 1}, options);
  }));
  options.keep_good_rows = true;
  const auto gradient = problem.gradient_of_sum(column({4.0, 0.0}), {0, 1}, options);
  EXPECT_EQ(gradient.reports[1].status, Status::non_finite_gradient);
  EXPECT_NEAR(gradient[problem.f.k].value(), -1.5, 1e-8);
}

INSTANTIATE_TEST_SUITE_P(All, Strategy, testing::ValuesIn(strategies));

TEST(Discrete, IsExactForCoarseFixedSteps) {
  const Case growth(Equation::growth, 0.8);
  const auto gradient =
      growth.gradient_of_sum(column({1.0}), {0, 2}, {.method = euler, .steps = 4});
  // y = (1 + k t1 / 4)^4
  EXPECT_NEAR(gradient[growth.f.k].value(), 2 * std::pow(1.4, 3), 1e-13);
  EXPECT_NEAR(gradient.times[1], 0.8 * std::pow(1.4, 3), 1e-13);
}

TEST(GradientCheck, FailsAGradientThatIsOff) {
  const Case problem(Equation::pendulum, 0.2);
  EXPECT_FALSE(problem
                   .check(normal_rows(3, 2), {0, 3},
                          {.method = euler, .steps = 10, .adjoint = Adjoint::checkpointed})
                   .passed());
}

/// y' = -k y, with the derivative by k multiplied by `sign`.
struct SignedDecay {
  bench::HandWrittenDecay right;
  double sign;

  void evaluate(const Batch<double>& in, Columns<double> dy) const { right.evaluate(in, dy); }
  void pull_back(const Batch<double>& in, ConstColumns<double> dy_bar,
                 BatchCotangents<double>& bar) const {
    right.pull_back(in, dy_bar, bar);
    bar[right.rate] *= sign;
  }
};

TEST(GradientCheck, FindsAWrongSignHoweverSmallTheLoss) {
  Parameters<double> parameters;
  const Param rate = parameters.add("k", 0.7);
  const auto square = [](Index /*row*/, int j, auto y) { return j * y[0] * y[0]; };
  for (const double y0 : {1.0, 1e-3, 1e-5, 1e-8, 1e-15}) {
    const auto check = [&](double sign) {
      return check_gradient(Cpu(1), SignedDecay{{rate}, sign}, parameters, column({y0}), {0, 1},
                            square);
    };
    EXPECT_TRUE(check(1).passed()) << y0;
    EXPECT_FALSE(check(-1).passed()) << y0;
  }
}

TEST(Continuous, ControlsTheAdjointWhenTheStateRests) {
  const Case problem(Equation::growth, -5);
  for (const Adjoint adjoint : {Adjoint::checkpointed, Adjoint::backsolve}) {
    EXPECT_NEAR(problem.gradient_of_sum(column({0.0}), {0, 2}, tight(adjoint)).y0.value(),
                std::exp(-10), 1e-9);
  }
}

TEST(Continuous, ControlsTheAdjointWhateverTheUnitsOfTheState) {
  const auto gradient =
      Case(Equation::growth, -5).gradient_of_sum(column({0.0}), {0, 1}, {.atol = 1e3});
  EXPECT_NEAR(gradient.y0.value(), std::exp(-5), 1e-5);
  EXPECT_GT(gradient.reports[0].backward_steps, gradient.reports[0].steps);
}

TEST(Continuous, ControlsTheParameterGradientUnlessToldNotTo) {
  const Case problem(Equation::wave, 0);
  Options options = tight(Adjoint::checkpointed);
  const auto error = [&] {
    return std::abs(problem.gradient_of_sum(column({1.0}), {0, 2}, options).flat().value() -
                    std::sin(80) / 40);
  };
  EXPECT_LT(error(), 1e-8);
  options.seminorm = true;
  EXPECT_GT(error(), 1e-2);
}

TEST(Continuous, ControlsAParameterInAnyUnits) {
  const auto gradient = Case(Equation::faint_wave, 0).gradient_of_sum(column({1.0}), {0, 10});
  EXPECT_NEAR(1e6 * gradient.flat().value(), std::sin(200) / 20, 1e-4);
}

TEST(Continuous, LongestStepFindsAPulse) {
  const auto gradient =
      Case(Equation::pulse, 0).gradient_of_sum(column({0.0}), {0, 10}, {.longest_step = 0.5});
  EXPECT_NEAR(gradient.flat().value(), std::sqrt(M_PI) / 2, 1e-5);
}

TEST(GradientCheck, JudgesAParameterInAnyUnits) {
  const Options coarse{.method = euler, .steps = 4, .adjoint = Adjoint::checkpointed};
  for (const auto& [equation, k] :
       {std::pair{Equation::fast_growth, 1e-4}, {Equation::slow_growth, 1e8}}) {
    EXPECT_LT(Case(equation, k).check(column({1.0}), {0, 1}, tight()).entries[0].error, 1e-6) << k;
    EXPECT_GT(Case(equation, k).check(column({1.0}), {0, 1}, coarse).entries[0].error, 1e-2) << k;
  }
}

TEST(Gradient, OfNoGoodRowIsAnError) {
  EXPECT_TRUE(throws<SolveError>("row 0", [] {
    return Case(Equation::square, 1)
        .gradient_of_sum(column({2.0}), {0, 1}, {.keep_good_rows = true});
  }));
}

TEST(Backsolve, ReportsDriftWhereCheckpointsAreRight) {
  const Case problem(Equation::two_rates, 40);
  const Eigen::RowVector2d y0(1, 1);
  EXPECT_TRUE(throws<SolveError>(
      "drifted", [&] { return problem.gradient_of_sum(y0, {0, 2}, tight(Adjoint::backsolve)); }));
  // The second component tends to exp(-t) / (k - 1).
  EXPECT_NEAR(problem.gradient_of_sum(y0, {0, 2}, tight()).flat().value(),
              -std::exp(-2) / (39 * 39), 1e-10);
}

TEST(Backsolve, RemovesWhatADriftedRowHadAdded) {
  const Case problem(Equation::stiff, 3);
  const Options options{.rtol = 1e-6,
                        .atol = 1e-6,
                        .adjoint = Adjoint::backsolve,
                        .max_drift = 100,
                        .keep_good_rows = true};
  // A large start makes the drift small beside the state.
  const auto both = problem.gradient_of_sum(column({1e7, 0.0}), {0, 4}, options);
  ASSERT_EQ(both.reports[0].status, Status::ok);
  ASSERT_EQ(both.reports[1].status, Status::drift);
  EXPECT_TRUE(
      same_bits(both.flat(), problem.gradient_of_sum(column({1e7}), {0, 4}, options).flat()));
}

}  // namespace
}  // namespace costate::test
