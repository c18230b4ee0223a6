#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

constexpr double rate = 2;
double logistic(double y0, double t) {
  return 1 / (1 + (1 / y0 - 1) * std::exp(-rate * std::sin(t)));
}

class Method : public testing::TestWithParam<const Tableau*> {};

TEST_P(Method, MeetsItsOrderConditions) { EXPECT_TRUE(detail::has_stated_orders<9>(*GetParam())); }

TEST_P(Method, ConvergesAtItsOrder) {
  const Tableau& method = *GetParam();
  const auto error = [&](int steps) {
    const Options options{.method = method, .steps = steps};
    // On the logistic equation, order 8 meets rounding before its leading term dominates.
    if (method.order > 5) {
      const auto path = Case(Equation::rotation, 1).solve(Matrix<double>{{0, 1}}, {0, 50}, options);
      return (path.final_y() - Eigen::RowVector2d(std::sin(50), std::cos(50))).norm();
    }
    const Matrix<double> y0 = column({0.1, 0.3, 0.6, 0.9});
    const Matrix<double> y = Case(Equation::logistic, rate).solve(y0, {0, 4}, options).final_y();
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
    const auto path = problem.solve(column({1.0}), {0, 0.3 * h, h}, {.method = method, .steps = 1});
    return std::abs(path.y(1).value() - std::exp(0.3 * h));
  };
  const int order = method.order > 3 ? method.order - 1 : method.order;
  const double h = method.order > 5 ? 0.25 : 0.04;
  EXPECT_EQ(detail::dense_order_of<9>(method), order);
  EXPECT_NEAR(std::log2(local_error(h) / local_error(h / 2)), order + 1, 0.2);
}

TEST_P(Method, HasAnExactDiscreteGradient) {
  const Case pendulum(Equation::pendulum, 0.2);
  const Options coarse{.method = *GetParam(), .steps = 3};
  EXPECT_LT(pendulum.check(normal_rows(3, 2), {0.2, 0.9, 1.0, 3}, coarse).worst_error(), 1e-6);
}

INSTANTIATE_TEST_SUITE_P(All, Method, testing::ValuesIn(detail::all_methods),
                         [](const auto& named) { return named.param->name; });

// An estimate that is O(h^p) makes the number of steps go as tolerance^(-1/p).
TEST(AdaptiveMethods, StepsAndErrorFollowTheTolerance) {
  const Case problem(Equation::logistic, rate);
  for (const Tableau& method : {dopri5, tsit5, cash_karp, heun}) {
    const auto steps = [&](double tolerance) {
      const auto path = problem.solve(column({0.1}), {0, 20},
                                      {.method = method, .rtol = tolerance, .atol = tolerance});
      EXPECT_NEAR(path.final_y().value(), logistic(0.1, 20), 30 * tolerance) << method.name;
      return static_cast<double>(path.reports()[0].steps);
    };
    const double loose = method.order == 5 ? 1e-8 : 1e-4;
    EXPECT_NEAR(std::log(1e4) / std::log(steps(1e-4 * loose) / steps(loose)), method.order, 0.2)
        << method.name;
  }
}

// For y' = y, bosh3 errs by h^4 / 24 a step and estimates h^3 / 48. Steps aim at 0.65^3 tolerances,
// so the error after a time T is 2 T times that.
TEST(AdaptiveMethods, Bosh3HasTheErrorThatItsEstimateImplies) {
  const auto path =
      Case(Equation::growth, 1)
          .solve(column({1.0}), {0, 10}, {.method = bosh3, .rtol = 1e-8, .atol = 1e-20});
  EXPECT_NEAR((1 - path.final_y().value() / std::exp(10)) / (20 * std::pow(0.65, 3) * 1e-8), 1,
              0.02);
}

TEST(AdaptiveMethods, Dop853PaysForDenseOutputOnlyWhereItIsUsed) {
  const Case problem(Equation::logistic, rate);
  Options options = tight();
  options.method = dop853;
  const auto ends = problem.solve(column({0.1}), {0, 20}, options);
  const auto inside = problem.solve(column({0.1}), {0, 7, 20}, options);
  EXPECT_NEAR(inside.y(1).value(), logistic(0.1, 7), 1e-9);
  EXPECT_EQ(inside.final_y(), ends.final_y());
  EXPECT_EQ(inside.reports()[0].evaluations, ends.reports()[0].evaluations + 3);
  for (const Adjoint adjoint : strategies) {
    options.adjoint = adjoint;
    EXPECT_LT(problem.check(column({0.1, 0.5}), {0, 1, 3}, options).worst_error(), 1e-6);
  }
}

TEST(OrderConditions, CatchAWrongCoefficient) {
  Tableau damaged = dopri5;
  damaged.a[4][1] += 1e-9;
  EXPECT_FALSE(detail::is_well_formed(damaged));
  damaged.a[4][2] -= 1e-9;
  EXPECT_TRUE(throws<UsageError>(
      "claims order 5 and embedded order 4, but its coefficients have order 2",
      [&] { return Case(Equation::growth, 1).solve(column({1.0}), {0, 1}, {.method = damaged}); }));
}

TEST(Methods, IncludeTheUsersOwn) {
  constexpr Tableau ralston{.name = "ralston",
                            .order = 2,
                            .stages = 2,
                            .c = {0, 2.0 / 3},
                            .a = {{}, {2.0 / 3}},
                            .b = {0.25, 0.75}};
  const auto path =
      Case(Equation::square, 1).solve(column({1.0}), {0, 0.3}, {.method = ralston, .steps = 1});
  EXPECT_NEAR(path.final_y().value(), 1 + 0.3 * (0.25 + 0.75 * 1.2 * 1.2), 1e-15);
}

TEST(Methods, AreFoundByName) {
  EXPECT_EQ(&method_named("rk4"), &rk4);
  EXPECT_EQ(&torchdiffeq_method("rk4"), &rk38);
  EXPECT_EQ(&torchdiffeq_method("adaptive_heun"), &heun);
  EXPECT_EQ(&method_named("bosh3"), &bosh3);
  EXPECT_TRUE(throws<UsageError>("dop853", [] { return torchdiffeq_method("dopri8"); }));
}

}  // namespace
}  // namespace costate::test
