#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/euler.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

namespace odeint = boost::numeric::odeint;

constexpr double rate = 2;
double logistic(double y0, double t) {
  return 1 / (1 + (1 / y0 - 1) * std::exp(-rate * std::sin(t)));
}

class Method : public testing::TestWithParam<const Tableau*> {};

TEST_P(Method, ConvergesAtItsOrder) {
  const Tableau& method = *GetParam();
  const Case problem(Equation::logistic, rate);
  const Matrix<double> y0 = column({0.1, 0.3, 0.6, 0.9});
  const auto error = [&](int steps) {
    const Matrix<double> y =
        problem.solve(y0, {0, 4}, {.method = method, .steps = steps}).final_y();
    return (y - y0.unaryExpr([](double start) { return logistic(start, 4); })).norm();
  };
  const double order = std::log2(error(128) / error(256));
  RecordProperty("order", std::to_string(order));
  EXPECT_NEAR(order, method.order, 0.2);
}

TEST_P(Method, InterpolatesAtItsOrder) {
  const Tableau& method = *GetParam();
  const Case problem(Equation::growth, 1);
  const auto local_error = [&](double h) {
    return std::abs(
        problem.solve(column({1.0}), {0, 0.3 * h, h}, {.method = method, .steps = 1}).y(1).value() -
        std::exp(0.3 * h));
  };
  const int order = std::min(method.order, method.embedded_order > 0 ? 4 : 3);
  EXPECT_NEAR(std::log2(local_error(0.04) / local_error(0.02)), order + 1, 0.2);
}

INSTANTIATE_TEST_SUITE_P(All, Method, testing::Values(&dopri5, &tsit5, &rk4, &euler),
                         [](const auto& named) { return named.param->name; });

// An estimate of fourth order is O(h^5), so the number of steps goes as tolerance^(-1/5).
TEST(AdaptiveMethods, StepsAndErrorFollowTheTolerance) {
  const Case problem(Equation::logistic, rate);
  for (const Tableau& method : {dopri5, tsit5}) {
    const auto steps = [&](double tolerance) {
      const auto path = problem.solve(column({0.1}), {0, 20},
                                      {.method = method, .rtol = tolerance, .atol = tolerance});
      EXPECT_NEAR(path.final_y().value(), logistic(0.1, 20), 30 * tolerance) << method.name;
      return static_cast<double>(path.reports()[0].steps);
    };
    EXPECT_NEAR(std::log(1e4) / std::log(steps(1e-12) / steps(1e-8)), 5, 0.2) << method.name;
  }
}

TEST(OrderConditions, CatchAWrongCoefficient) {
  Tableau damaged = dopri5;
  damaged.a[4][1] += 1e-9;
  EXPECT_FALSE(detail::is_well_formed(damaged));
  damaged.a[4][2] -= 1e-9;
  EXPECT_TRUE(detail::is_well_formed(damaged));
  EXPECT_EQ(detail::order_of(damaged, damaged.b), 2);
}

using State = std::array<double, 2>;
void pendulum(const State& y, State& dy, double t) {
  dy = {y[1], -std::sin(y[0]) - 0.2 * y[1] + 0.5 * std::cos(2 * t)};
}

template <class Stepper>
void expect_same_steps(const Tableau& method) {
  State expected{1, 0};
  Stepper stepper;
  for (int step = 0; step < 20; ++step) stepper.do_step(pendulum, expected, 0.25 * step, 0.25);
  const auto path = Case(Equation::pendulum, 0.2)
                        .solve(Eigen::RowVector2d(1, 0), {0, 5}, {.method = method, .steps = 20});
  EXPECT_NEAR(path.final_y()(0, 0), expected[0], 1e-13) << method.name;
  EXPECT_NEAR(path.final_y()(0, 1), expected[1], 1e-13) << method.name;
}

TEST(Odeint, TakesTheSameFixedSteps) {
  expect_same_steps<odeint::euler<State>>(euler);
  expect_same_steps<odeint::runge_kutta4<State>>(rk4);
  expect_same_steps<odeint::runge_kutta_dopri5<State>>(dopri5);
}

TEST(Odeint, ReachesTheSameAdaptiveSolution) {
  State expected{1, 0};
  odeint::integrate_adaptive(
      odeint::make_controlled<odeint::runge_kutta_dopri5<State>>(1e-13, 1e-13), pendulum, expected,
      0.0, 10.0, 0.01);
  for (const Tableau& method : {dopri5, tsit5}) {
    const auto path = Case(Equation::pendulum, 0.2)
                          .solve(Eigen::RowVector2d(1, 0), {0, 10},
                                 {.method = method, .rtol = 1e-10, .atol = 1e-10});
    EXPECT_NEAR(path.final_y()(0, 0), expected[0], 1e-9) << method.name;
  }
}

}  // namespace
}  // namespace costate::test
