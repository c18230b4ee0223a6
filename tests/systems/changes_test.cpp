// Scheduled changes, and the change at the start.

#include "support/doses.hpp"
#include "systems/toy.hpp"

namespace costate::test {
namespace {

using Changes = OnToySystem;

TEST_F(Changes, AYearOfDosesMatchesItsClosedForm) {
  const YearOfDoses year(3, 2);
  ToySystem toy = pose(Kind::decays, YearOfDoses::rate);
  toy.dose_times = year.dose_times;
  toy.doses = year.amounts;
  ASSERT_GT(year.amounts.cols(), 2000);
  const Matrix<double> y0{{1}, {0.5}, {3}};
  const Matrix<double> context{{1}, {2}, {0.5}};
  year.check(solve(cpu_, toy.system(), parameters_, {y0, context}, year.times), values_, y0,
             context, 1e-4);
}

TEST_F(Changes, AnOutputAtTheirTimeIsAfterThemUnlessItIsRepeated) {
  ToySystem toy = pose(Kind::decays, std::log(2));
  toy.dose_times = {0, 1, 1, 2, 7};
  toy.doses = Matrix<double>{{1, 2, 4, 8, 16, NAN, NAN}};
  const auto states = [&](const Times& times, double y0) {
    return solve(cpu_, toy.system(), parameters_, row({y0}), times).all_y();
  };
  EXPECT_TRUE(states({0, 1, 2}, 3).isApprox(Matrix<double>{{4, 8, 12}}, 1e-5));
  EXPECT_TRUE(states({0, 0, 1, 1, 2, 2}, 3).isApprox(Matrix<double>{{3, 4, 2, 8, 4, 12}}, 1e-5));
  EXPECT_TRUE(states({1}, 3).isApprox(Matrix<double>{{9}}));
  EXPECT_TRUE(
      states({2, 1, 1, 0.5}, 1).isApprox(Matrix<double>{{9, 18, 24, 24 * std::sqrt(2)}}, 1e-5));
}

TEST_F(Changes, AreDifferentiatedBesideEventsUnderEveryStrategy) {
  ToySystem toy = pose(Kind::swings, 9, 0.1, 0.8);
  toy.bounce.is_level = toy.scales_start = true;
  toy.dose_times = {{0, 0.4, 0.4, 1.3}, {}, {1.5}};
  toy.inputs = 2;
  toy.doses = 0.1 * normal_rows(3, 8).array() + 0.9;
  const InitialValues<double> initial(Matrix<double>{{1, 0}, {2, 1}, {0.5, 0}},
                                      Matrix<double>{{0.3}, {0.1}, {0.2}});
  for (const Adjoint adjoint : strategies) {
    const GradientCheck check =
        check_gradient(cpu_, toy.system(), parameters_, initial, {0, 0.4, 1.5}, WeighedSquares{},
                       {.rtol = 1e-9, .atol = 1e-9, .adjoint = adjoint});
    EXPECT_EQ(check.entries.back().name, "change_inputs");
    EXPECT_LT(check.worst_error(), 1e-4);
  }
}

// y(1) = (y0 exp(-a s) + d) exp(-a (1 - s)), with four Euler steps on each side of s = 1/2.
TEST_F(Changes, MoveTheirFixedSteps) {
  ToySystem toy = pose(Kind::decays, 1);
  toy.dose_times = {0.5};
  toy.doses = Matrix<double>{{2}};
  const auto path =
      solve(cpu_, toy.system(), parameters_, row({3}), {0, 1}, {.method = euler, .steps = 8});
  const double q = 1 - 0.125;
  EXPECT_NEAR(path.final_y().value(), (3 * std::pow(q, 4) + 2) * std::pow(q, 4), 1e-14);
  EXPECT_NEAR(path.backward(Matrix<double>{{1}}).change_times.value(), 2 * std::pow(q, 3), 1e-14);
}

// y(t) = (c^2 y0 + u) exp(-a u t)
TEST_F(Changes, AtTheStartMakeTheInitialStateAFunctionOfTheParameters) {
  ToySystem toy = pose(Kind::decays, 0.5, 0, 3);
  toy.scales_start = true;
  const auto path = solve(cpu_, toy.system(), parameters_, row({2}), {0, 2});
  EXPECT_EQ(path.y(0).value(), 19);
  const Gradient<double> gradient = path.backward(Matrix<double>{{1, 1}});
  EXPECT_TRUE(matches(gradient[values_][2], 12 * (1 + std::exp(-1))));
  EXPECT_TRUE(matches(gradient.y0.value(), 9 * (1 + std::exp(-1))));
  EXPECT_TRUE(matches(gradient.context.value(), 1 - 18 * std::exp(-1)));
  EXPECT_TRUE(matches(gradient.times[0], 9.5 * std::exp(-1)));
}

TEST_F(Changes, HaveNoTimeDerivativeOfTheirOwnOnAJump) {
  ToySystem toy = pose(Kind::jumps, 1);
  toy.dose_times = {0.5};
  toy.doses = Matrix<double>{{2}};
  const auto path = solve(cpu_, toy.system().jump_at({0.5}), parameters_, row({1}), {0, 1});
  EXPECT_TRUE(matches(path.final_y().value(), std::exp(0.5) + 2.5));
  const Gradient<double> gradient = path.backward(Matrix<double>{{1}});
  EXPECT_TRUE(matches(gradient.change_inputs.value(), 1));
  EXPECT_TRUE(std::isnan(gradient.change_times.value()) && std::isnan(gradient.jumps[0]));
}

TEST_F(Changes, DoNotHideAJumpThatMoves) {
  parameters_.thaw(onset_);
  ToySystem toy = pose(Kind::jumps, 1);
  toy.dose_times = {0.5, 0.5};
  toy.doses = Matrix<double>{{1, 1}};
  const auto gradient = [&] {
    return solve(cpu_, toy.system(), parameters_, row({1}, 0.3), {0, 1})
        .backward(Matrix<double>{{1}});
  };
  EXPECT_TRUE(throws<SolveError>("the dynamics jump there", gradient));
}

// y' = a y until D, with a dose of 2 just before that: y(1) = (exp(s) + 2) exp(D - s) + u (1 - D).
TEST(DosedSwitch, MayFallOnTheDose) {
  Parameters<double> parameters;
  const Param onset = parameters.add("onset", 0.5);
  const ToySystem::Dynamics f{ToySystem::Kind::jumps, parameters.add("a", 1), onset};
  const auto system = System(f)
                          .switch_when([=](auto t, auto /*y*/, auto p) { return t - p[onset]; })
                          .change_at({0.5}, Matrix<double>{{2}}, AddDose{});
  const auto gradient =
      solve(Cpu(1), system, parameters, {Matrix<double>{{1}}, Matrix<double>{{0.3}}}, {0, 1})
          .backward(Matrix<double>{{1}});
  EXPECT_TRUE(matches(gradient[onset].value(), std::exp(0.5) + 2 - 0.3));
  EXPECT_TRUE(matches(gradient.change_times.value(), -2));
}

TEST_F(Changes, ComeBeforeAnEventAtTheirTime) {
  ToySystem toy = pose(Kind::decays, 1);
  toy.stop.clock = 2;
  toy.dose_times = {2};
  toy.doses = Matrix<double>{{1}};
  for (const double end : {2, 4}) {
    EXPECT_TRUE(
        matches(solve(cpu_, toy.system(), parameters_, row({1}), {0, end}).final_y().value(),
                1 + std::exp(-2)));
  }
}

TEST_F(Changes, AreCheckedAsArguments) {
  ToySystem toy = pose(Kind::decays, 1);
  const auto refuses = [&](const char* part, const Times& times, const Matrix<double>& doses) {
    toy.dose_times = times;
    toy.doses = doses;
    return throws<Error>(part,
                         [&] { return solve(cpu_, toy.system(), parameters_, row({1}), {0, 3}); });
  };
  EXPECT_TRUE(refuses("must ascend, but 1 follows 2", {2, 1}, Matrix<double>{{1, 1}}));
  EXPECT_TRUE(refuses("time 1 of list 0 is not finite", {1, NAN}, Matrix<double>{{1, 1}}));
  EXPECT_TRUE(refuses("need 1 for each of 3 times", {1, 2, 3}, Matrix<double>{{1, 1}}));
  EXPECT_TRUE(refuses("the inputs of change_at have 2", {1}, Matrix<double>{{1}, {1}}));
  EXPECT_TRUE(refuses("change_at has 2 lists", {{1}, {1, 2}}, Matrix<double>{{1, 1}}));
  EXPECT_TRUE(refuses("at t = 2: the condition of an event, or the state", {1, 2},
                      Matrix<double>{{1, NAN}}));
  EXPECT_TRUE(throws<UsageError>("has scheduled changes already", [&] {
    return toy.system().change_at({1}, Matrix<double>{{1}}, ToySystem::Dose{});
  }));
}

TEST_F(Changes, AnEventAtTheLastTimeOccurs) {
  ToySystem toy = pose(Kind::decays, 1);
  for (const double end : {0.3, 1.0, 7.0}) {
    toy.bounce.clock = end;
    const auto path = solve(cpu_, toy.system(), parameters_, row({1}), {0, end});
    ASSERT_EQ(path.reports()[0].events, 1);
    EXPECT_EQ(path.event_times().value(), end);
    EXPECT_TRUE(matches(path.backward(Matrix<double>{{1}}).times[1], -std::exp(-end)));
  }
}

}  // namespace
}  // namespace costate::test
