// A right gradient or a clear error, with every option at its default.

#include <costate/costate.hpp>

#include <limits>

#include "runtime/solves.hpp"
#include "support/default_cases.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

class DefaultCases : public testing::TestWithParam<DefaultCase> {};

TEST_P(DefaultCases, AreRight) {
  const auto result = GetParam().run(Cpu{1});
  GetParam().expect_right(result);
  EXPECT_LE(result.reports[0].gradient_error, 0.01);
}

INSTANTIATE_TEST_SUITE_P(All, DefaultCases, testing::ValuesIn(default_cases()),
                         [](const auto& each) { return each.param.name; });

TEST(Defaults, SmallColumnsAreRightInFloat) {
  for (const char* name :
       {"tiny_spring", "epidemic", "log_of_decay", "heat_48", "infusion", "hill_from_zero"})
    default_case(name).expect_right(default_case(name).run<float>(Cpu{1}));
}

TEST(Defaults, HillFromZeroIsSolvedForAnyRate) {
  DefaultCase hill = default_case("hill_from_zero");
  for (int i = 0; i < 20; ++i) {
    hill.k = 1 + 0.1 * i;
    // z(3) is the integral of exp(s - 3) H(k (1 - exp(-s))), here by the midpoint rule.
    hill.gradient = 0;
    for (int j = 0; j < 3000; ++j) {
      const double s = (j + 0.5) / 1000;
      const double power = pow(2 * hill.k * (1 - exp(-s)), 2.5);
      hill.gradient += exp(s - 3) * 2.5 * power / (hill.k * pow(1 + power, 2)) / 1000;
    }
    hill.expect_right(hill.run(Cpu{1}));
  }
}

TEST(Defaults, EveryAdaptiveMethodIsRightUnderDamping) {
  DefaultCase heat = default_case("heat_48");
  for (const Tableau& method : {tsit5, cash_karp, dop853, bosh3, heun})
    heat.expect_right(heat.run(Cpu{1}, {.method = method}));
}

TEST(Refinement, SetTolerancesAreKeptAndTheEstimateIsReported) {
  const DefaultCase& orbit = default_case("eccentric_orbit");
  const auto loose = orbit.run(Cpu{1}, {.rtol = 1e-5, .atol = 1e-6});
  EXPECT_EQ(loose.reports[0].rtol, 1e-5);
  const double error = fabs(loose.flat()[0] / orbit.gradient - 1);
  EXPECT_NEAR(log10(loose.reports[0].gradient_error / error), 0, 1);
  EXPECT_LT(orbit.run(Cpu{1}).reports[0].rtol, 2e-7);
  EXPECT_EQ(default_case("hill_from_zero").run(Cpu{1}).reports[0].rtol, 1e-5);
  EXPECT_FALSE(detail::is_finite(orbit.run(Cpu{1}, {.steps = 5000}).reports[0].gradient_error));
}

TEST(Refinement, CanStartFromAnRtolThatIsSet) {
  const DefaultCase& orbit = default_case("eccentric_orbit");
  EXPECT_EQ(orbit.run(Cpu{1}, {.rtol = 1e-4}).reports[0].rtol, 1e-4);
  const auto refined = orbit.run(Cpu{1}, {.rtol = 1e-4, .refine = true});
  orbit.expect_right(refined);
  EXPECT_LT(refined.reports[0].rtol, 2e-6);
  EXPECT_THROW(static_cast<void>(orbit.run(Cpu{1}, {.atol = 1e-6, .refine = true})), UsageError);
}

TEST(Refinement, ChaosBeyondThePrecisionIsRefused) {
  const DefaultCase& lorenz = default_case("lorenz_20");
  DefaultCase longer = lorenz;
  longer.times = {0, 60};
  EXPECT_TRUE(throws<SolveError>("shorter span", [&] { return longer.run(Cpu{1}); }));
  longer.times = {0, 35};
  EXPECT_TRUE(throws<SolveError>("Solve in double", [&] { return longer.run<float>(Cpu{1}); }));
}

TEST(Refinement, RestsOnTheRowAlone) {
  Parameters<double> parameters;
  const OrdinaryDynamics f{Ordinary::orbit, parameters.add("k", 1.0)};
  Matrix<double> y0 = Matrix<double>::Zero(12, 4);
  for (int row = 0; row < 12; ++row) {
    y0(row, 0) = row % 3 == 0 ? 0.1 : 1;
    y0(row, 3) = sqrt(2 / y0(row, 0) - 1) + 1e-4 * row;
  }
  const auto run = [&](int threads, const Matrix<double>& rows) {
    return loss_gradient(Cpu{threads}, f, parameters, rows, {0, 6.5}, OrdinaryLoss{},
                         {.tile_rows = 4});
  };
  const auto all = run(1, y0);
  EXPECT_LT(all.reports[0].rtol, all.reports[1].rtol);
  EXPECT_TRUE(same_bits(all.flat(), run(3, y0).flat()));
  for (const int row : {0, 1}) EXPECT_TRUE(same_bits(all.y0.row(row), run(1, y0.row(row)).y0));
}

TEST(Refinement, BackwardNamesTheToleranceThatItsOutputsNeed) {
  const DefaultCase& orbit = default_case("eccentric_orbit");
  Parameters<double> parameters;
  const OrdinaryDynamics f{Ordinary::orbit, parameters.add("k", 1.0)};
  const Matrix<double> y0{{0.01, 0, 0, sqrt(199.0)}};
  const auto backward = [&](const Options& options) {
    const auto path = solve(Cpu{1}, f, parameters, y0, {0, 20 * std::numbers::pi}, options);
    static_cast<void>(path.backward(Matrix<double>{{1, 0, 0, 0}}));
    return path.final_y()(0, 0);
  };
  try {
    backward({});
    FAIL() << orbit.name;
  } catch (const SolveError& error) {
    ASSERT_EQ(error.status(), Status::inaccurate_outputs);
    const std::string text = error.what();
    // After ten periods the planet is back where it began.
    EXPECT_NEAR(backward({.rtol = std::stod(text.substr(text.rfind('=') + 1))}), 0.01, 1e-4);
  }
}

TEST(Refinement, ALossThatHasNearlyComeToRestKeepsItsGradient) {
  Parameters<double> parameters;
  const Param k = parameters.add("k", 1.0);
  const auto f = [=](auto /*t*/, auto y, auto p, auto dy) { dy[0] = p[k] * (1 - y[0]); };
  const auto result =
      loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{0}}, {0, 18}, OrdinaryLoss{});
  EXPECT_NEAR(result[k].value() / (18 * exp(-18.0)), 1, 0.01);
}

// The state falls by `step` to an offset, and is fitted to a slightly faster fall.
TEST(Refinement, ACloseFitOnALargeOffsetIsRight) {
  Parameters<double> parameters;
  const Param k = parameters.add("k", 1.0);
  const std::vector<double> times{0, 0.5, 1, 2, 3};
  for (const auto& pair : {std::pair{101325.0, 1.0}, std::pair{300.0, 0.01}, std::pair{0.0, 1.0}}) {
    const double offset = pair.first;
    const double step = pair.second;
    const auto f = [=](auto /*t*/, auto y, auto p, auto dy) { dy[0] = p[k] * (offset - y[0]); };
    const auto loss = [&](Index /*row*/, int j, auto y) {
      return pow(y[0] - offset - step * exp(-1.0001 * times[static_cast<std::size_t>(j)]), 2);
    };
    double expected = 0;
    for (const double t : times)
      expected -= 2 * step * step * (exp(-t) - exp(-1.0001 * t)) * t * exp(-t);
    EXPECT_NEAR(
        loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{offset + step}}, times, loss)[k]
                .value() /
            expected,
        1, 0.01)
        << offset;
  }
}

// y' = q - sqrt(y) reaches u^2 at t = -2 u - 2 q log(1 - u / q).
TEST(Defaults, ATankMayFillFromEmpty) {
  Parameters<double> parameters;
  const Param q = parameters.add("q", 1.0);
  const auto f = [=](auto /*t*/, auto y, auto p, auto dy) { dy[0] = p[q] - sqrt(y[0]); };
  const auto result = loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{0}},
                                    {0, 2 * log(2.0) - 1}, OrdinaryLoss{});
  EXPECT_NEAR(result.loss, 0.25, 1e-4);
  EXPECT_NEAR(result[q].value(), 1 - log(2.0), 1e-3);
}

// A turns into B at the rate k = 5, and B into C at 3, so B = k (exp(-3 t) - exp(-k t)) / (k - 3).
TEST(Refinement, ReachesAColumnThatHasDecayedBesideAnother) {
  Parameters<double> parameters;
  const Param k = parameters.add("k", 5.0);
  const auto f = [=](auto /*t*/, auto y, auto p, auto dy) {
    dy[0] = -p[k] * y[0];
    dy[1] = p[k] * y[0] - 3 * y[1];
    dy[2] = 3 * y[1];
  };
  const Matrix<double> y0{{1, 0, 0}};
  for (const double end : {10.0, 12.0, 15.0}) {
    const OrdinaryLoss loss{Measure::logarithm, 1};
    EXPECT_NEAR(loss_gradient(Cpu{1}, f, parameters, y0, {0, end}, loss)[k].value(), -0.3, 1e-3);
  }
  // Outputs that hardly count in the loss need not be right.
  const auto path = solve(Cpu{1}, f, parameters, y0, {0, 15});
  EXPECT_NEAR(path.backward(path.final_y()).y0(0, 0), 1, 1e-3);
}

TEST(ColumnSizes, AColumnOfRoundingNoiseDoesNotHoldUpTheSteps) {
  const auto f = [](auto /*t*/, auto y, auto /*p*/, auto dy) {
    dy[0] = -y[0];
    dy[1] = (y[0] + 0.7) * 3 - 2.1 - 3 * y[0];
  };
  for (const Options& options : {Options{}, Options{.rtol = 1e-10}}) {
    const auto path =
        solve(Cpu{1}, f, Parameters<double>(), Matrix<double>{{1, 0}}, {0, 3}, options);
    EXPECT_NEAR(path.final_y()(0, 0), exp(-3.0), 1e-6);
    EXPECT_LT(path.reports()[0].steps, 300);
  }
}

TEST(ColumnSizes, AStartThatNoPolynomialFitsIsSolved) {
  const auto f = [](auto t, auto /*y*/, auto /*p*/, auto dy) { dy[0] = 1e-9 * sqrt(t); };
  EXPECT_NEAR(solve(Cpu{1}, f, Parameters<double>(), Matrix<double>{{0}}, {0, 9}).final_y()(0, 0),
              18e-9, 1e-12);
}

TEST(ColumnSizes, AGradientBelowTheRoundingOfTheStateIsResolved) {
  Parameters<float> parameters;
  const Param k = parameters.add("k", 1);
  const Param idle = parameters.add("idle", 1);
  const auto f = [=](auto t, auto /*y*/, auto p, auto dy) {
    dy[0] = 1e-9 * p[k] * cos(20 * t) + p[idle] * ((t + 0.7) * 3 - 2.1 - 3 * t);
  };
  const auto run = [&] {
    return loss_gradient(Cpu{1}, f, parameters, Matrix<float>{{1}}, {0, 3}, OrdinaryLoss{});
  };
  // The derivative by `idle` is rounding noise.
  EXPECT_LT(run().reports[0].backward_steps, 500);
  parameters.freeze(idle);
  EXPECT_NEAR(run()[k].value() / (1e-9 * sin(60.0) / 20), 1, 0.01);
}

TEST(Discrete, RefusesStepsThatStabilityHeld) {
  for (const char* name : {"heat_48", "heat_64", "robertson_40"}) {
    EXPECT_TRUE(throws<SolveError>("checkpointed", [&] {
      return default_case(name).run(Cpu{1}, {.adjoint = Adjoint::discrete});
    })) << name;
  }
}

TEST(Discrete, ServesAnOscillatorWhoseColumnsDifferInSize) {
  const DefaultCase fast{"fast",    Ordinary::spring, 1000, {1, 0}, {0, 0.02}, {},
                         cos(20.0), -0.02 * sin(20.0)};
  fast.expect_right(fast.run(Cpu{1}, {.adjoint = Adjoint::discrete}));
}

struct Dose {
  Param volume;
  void operator()(auto /*t*/, auto y, auto p, auto dy) const { dy[0] = -(0.04 / p[volume]) * y[0]; }
};

TEST(Loss, ParameterInTheLoss) {
  Parameters<double> parameters;
  const Dose f{parameters.add("k", 0.5)};
  const auto loss = [=](Index /*row*/, int j, auto y, auto p) {
    return j * pow(y[0] / p[f.volume] - 3, 2);
  };
  const Matrix<double> y0{{4}};
  EXPECT_NEAR(loss_gradient(Cpu{1}, f, parameters, y0, {0, 5}, loss)[f.volume].value(),
              -30.406494236752415, 1e-3);
  EXPECT_TRUE(check_gradient(Cpu{1}, f, parameters, y0, {0, 5}, loss).passed());

  // With c = 4 exp(-0.2 / k) / k, the Hessian is 2 c'^2 + 2 (c - 3) c''.
  const double c = 8 * exp(-0.4);
  const double slope = c * (0.8 - 2);
  const double curvature = slope * (0.8 - 2) + c * (-3.2 + 4);
  Perturbation direction(parameters);
  direction[f.volume].setConstant(3);
  EXPECT_NEAR(hvp(Cpu{1}, f, parameters, y0, {0, 5}, loss, direction)[f.volume].value(),
              3 * (2 * slope * slope + 2 * (c - 3) * curvature), 0.01);
}

TEST(Loss, MayBeTheOnlyReaderOfTheContextAndOfABlock) {
  Parameters<double> parameters;
  const Param before = parameters.add("before", 2.0);
  const Mlp network(parameters, "f", {.sizes = {1, 1}});
  const Param after = parameters.add("after", 5.0);
  parameters.edit(network.handles()[0]).setConstant(-1);
  parameters.edit(network.handles()[1]).setZero();
  const auto loss = [=](Index /*row*/, int j, auto y, auto context, auto p) {
    return j * (p[before] * y[0] / context[0] + p[after] * p[after]);
  };
  const auto result =
      loss_gradient(Cpu{1}, network, parameters,
                    {Matrix<double>{{1}, {3}}, Matrix<double>{{4}, {2}}}, {0, 1}, loss);
  const double decay = exp(-1.0);
  EXPECT_NEAR(result[before].value(), 1.75 * decay, 1e-5);
  EXPECT_NEAR(result[after].value(), 20, 1e-12);
  EXPECT_NEAR(result[network.handles()[0]].value(), 3.5 * decay, 1e-4);
  EXPECT_NEAR(result.context(1, 0), -1.5 * decay, 1e-5);
}

TEST(CheckGradient, NoticesABoundArrayThatIsReadDirectly) {
  std::vector<double> rate{1};
  Parameters<double> parameters;
  const Param k = parameters.bind("k", rate);
  const auto f = [&](auto /*t*/, auto y, auto p, auto dy) { dy[0] = -(p[k] + rate[0]) * y[0]; };
  const auto check =
      check_gradient(Cpu{1}, f, parameters, Matrix<double>{{1}}, {0, 1}, OrdinaryLoss{});
  EXPECT_FALSE(check.passed());
  EXPECT_NEAR(fabs(check.entries[0].finite_difference), 2 * exp(-2.0), 1e-6);
  EXPECT_EQ(rate[0], 1);
}

TEST(Backward, NoticesAChangedCaptureAtAnyScale) {
  double captured = 1;
  Parameters<double> parameters;
  const Param k = parameters.add("k", 1.0);
  const auto f = [&](auto /*t*/, auto y, auto p, auto dy) { dy[0] = -p[k] * captured * y[0]; };
  for (const double size : {1e-12, 1.0}) {
    for (const double factor : {2.0, 1 + 1e-9}) {
      const auto path = solve(Cpu{1}, f, parameters, Matrix<double>{{size}}, {0, 1});
      captured *= factor;
      EXPECT_TRUE(throws<UsageError>("as it did before",
                                     [&] { return path.backward(Matrix<double>{{1}}); }));
    }
  }
}

TEST(InfiniteEnd, UntilItLands) {
  const double infinity = std::numeric_limits<double>::infinity();
  Parameters<double> parameters;
  const Param g = parameters.add("g", 9.8);
  const auto fall = [=](auto /*t*/, auto y, auto p, auto dy) {
    dy[0] = y[1];
    dy[1] = -p[g];
  };
  const auto ball = System(fall).stop_when([](auto /*t*/, auto y, auto /*p*/) { return y[0]; });
  for (const double sign : {1.0, -1.0}) {
    const auto path =
        solve(Cpu{1}, ball, parameters, Matrix<double>{{50, 0}}, {0, sign * infinity});
    EXPECT_NEAR(path.event_times()(0, 0), sign * 3.1943828249996997, 1e-6);
    EXPECT_NEAR(path.final_y()(0, 1), -sign * sqrt(980.0), 1e-5);
    const auto gradient = path.backward(Matrix<double>::Zero(1, 2), Matrix<double>{{1}});
    EXPECT_NEAR(gradient[g].value(), -sign * 3.1943828249996997 / 19.6, 1e-6);
    EXPECT_EQ(gradient.times[1], 0);
  }
  EXPECT_TRUE(check_gradient(Cpu{1}, ball, parameters, Matrix<double>{{50, 0}}, {0, 1, infinity},
                             OrdinaryLoss{Measure::column, 1, 2})
                  .passed());
  EXPECT_TRUE(throws<SolveError>("no event stopped", [&] {
    return solve(Cpu{1}, ball, parameters, Matrix<double>{{-1, 0}}, {0, infinity});
  }));
  EXPECT_TRUE(throws<UsageError>("stop_when", [&] {
    return solve(Cpu{1}, OrdinaryDynamics{Ordinary::decay, g}, parameters, Matrix<double>{{1}},
                 {0, infinity});
  }));
}

template <class T>
T ramp_from(double t0) {
  Parameters<T> parameters;
  const Mlp f(parameters, "f", {.sizes = {1, 1}, .layer_type = LayerType::concat});
  parameters.edit(f.handles()[0]) << 1, 0;
  parameters.edit(f.handles()[1]) << static_cast<T>(-t0);
  return solve(Cpu{1}, f, parameters, Matrix<T>{{0}}, {t0, t0 + 60}).final_y()(0, 0);
}

TEST(Precision, UnixTime) {
  EXPECT_TRUE(throws<SolveError>("too large", [] { return ramp_from<float>(1699999744); }));
  EXPECT_NEAR(ramp_from<double>(1699999744), 1800, 0.01);
  EXPECT_NEAR(ramp_from<float>(0), 1800, 0.01);
}

struct Ramp {
  static constexpr bool branch_free = true;
  bool reads_time;
  void operator()(auto t, auto y, auto /*p*/, auto dy) const {
    dy[0] = reads_time ? t - 1.7e9 : -y[0] / 60;
  }
};

TEST(Precision, ALargeTimeIsRefusedOnlyIfItIsRead) {
  const auto run = [](bool reads_time) {
    return solve(Cpu{1}, Ramp{reads_time}, Parameters<float>(), Matrix<float>{{1}},
                 {1.7e9, 1.7e9 + 60})
        .final_y()(0, 0);
  };
  EXPECT_TRUE(throws<SolveError>("too large", [&] { return run(true); }));
  EXPECT_NEAR(run(false), exp(-1.0), 1e-5);
}

}  // namespace
}  // namespace costate::test
