// Jumps, declared or not, and signals.

#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/check_gradient.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

enum class Input : std::uint8_t {
  step_at_k,
  step_at_one,
  pulse_at_k,
  kink,
  steep,
  steeper,
  friction,
  integral,
  driven
};

struct Switched {
  Input input;
  Param k;

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    switch (input) {
      case Input::step_at_k:
        dy[0] = -y[0] + (t < p[k] ? 0 : 1);
        break;
      case Input::step_at_one:
        dy[0] = -y[0] + (t <= 1 ? 0 * t : p[k]);
        break;
      case Input::kink:
        dy[0] = 1 + p[k] * fabs(y[0]);
        break;
      case Input::steep:
        dy[0] = 2 - tanh(1e4 * (y[0] - p[k]));
        break;
      case Input::steeper:
        dy[0] = 1 + 0.5 * tanh(1e6 * (y[0] - p[k]));
        break;
      case Input::pulse_at_k:
        dy[0] = -y[0] + (t > p[k] && t < p[k] + 1 ? 1 : 0);
        break;
      case Input::friction:
        dy[0] = -2 - (y[0] > 0 ? p[k] : -p[k]);
        break;
      case Input::integral:
        dy[0] = p[k] * context[0];
        break;
      case Input::driven:
        dy[0] = context[0] * sin(context[1]) - p[k] * y[0] * context[2];
        break;
    }
  }
};

struct Switch {
  Cpu devices{1};
  Parameters<double> parameters;
  Switched f;

  Switch(Input input, double k) : f{input, parameters.add("k", k)} {}

  [[nodiscard]] Gradient<double> gradient(const auto& dynamics, double y0, Times times,
                                          const Options& options = {}) const {
    return solve(devices, dynamics, parameters, column({y0}), std::move(times), options)
        .backward(column({1.0}));
  }
};

class Breaks : public testing::TestWithParam<Adjoint> {};

// y(t1) = y0 exp(t0 - t1) + 1 - exp(k - t1) going up, and y0 exp(t0 - t1) + exp(k - t1) - exp(t0 -
// t1) going down.
TEST_P(Breaks, AJumpMovesWithItsParameter) {
  const Switch problem(Input::step_at_k, 1.3);
  const auto system = System(problem.f).jump_at(problem.f.k).jump_at({-4, 0, 3});
  const auto forward = problem.gradient(system, 1, {0, 1.3, 3}, tight(GetParam()));
  EXPECT_NEAR(forward.flat().value(), -std::exp(-1.7), 1e-9);
  EXPECT_EQ(forward.jumps, Eigen::Vector3d::Zero());
  EXPECT_NEAR(problem.gradient(system, 1, {3, 0}, tight(GetParam())).flat().value(), std::exp(1.3),
              1e-7);
}

TEST_P(Breaks, SignalsPassFiniteDifferences) {
  const Switch problem(Input::driven, 0.7);
  std::vector<Matrix<double>> samples(5);
  for (std::size_t k = 0; k < samples.size(); ++k) samples[k] = normal_rows(2, 2, k);
  const Times knots{{-1, 0.3, 0.5, 1.4, 3}, {-0.5, 1.1, 2.5}};
  const InitialValues<double> rows(column({1.0, 2.0}), column({0.5, -1.0}));
  for (const auto interpolation :
       {Interpolation::hold, Interpolation::linear, Interpolation::cubic}) {
    const auto system = System(problem.f).driven_by({knots, samples, interpolation});
    const Options fixed{.method = midpoint, .steps = 5};
    for (const Options& options : {tight(GetParam()), fixed}) {
      const GradientCheck check = check_gradient(problem.devices, system, problem.parameters, rows,
                                                 {{0.01, 1, 2}, {2.2, 0}}, MixedLoss{}, options);
      EXPECT_EQ(check.entries.size(), 9);
      EXPECT_LT(check.worst_error(), 1e-6);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Breaks, testing::ValuesIn(strategies));

TEST(Jump, MistakesAreNamed) {
  const Switch problem(Input::step_at_k, 1.3);
  const auto refuses = [&](const std::string& part, const System<Switched>& system) {
    return throws<UsageError>(part, [&] { return problem.gradient(system, 1, {0, 3}); });
  };
  const System system(problem.f);
  EXPECT_TRUE(refuses("Pass its Param to jump_at", system.jump_at({1.3})));
  EXPECT_TRUE(refuses("two jumps are at t = 1.3", system.jump_at({1.3}).jump_at(problem.f.k)));
  EXPECT_TRUE(refuses("jump 1 is not finite", system.jump_at({1, NAN})));
  const std::vector samples(2, column({1.0}));
  EXPECT_TRUE(
      refuses("a knot of a held signal",
              system.jump_at(problem.f.k).driven_by({{0, 1.3}, samples, Interpolation::hold})));
  EXPECT_TRUE(refuses("known only from 0 to 2", system.driven_by({{0, 2}, samples})));
  EXPECT_TRUE(refuses("must ascend", system.driven_by({{3, 0}, samples})));
  EXPECT_TRUE(refuses("3 knots, but 2 samples", system.driven_by({{0, 1, 3}, samples})));
  EXPECT_TRUE(refuses("sample 1 of the signal is 2 x 1",
                      system.driven_by({{0, 3}, {column({1.0}), column({1.0, 2.0})}})));
}

TEST(Jump, ThatMovesUndeclaredIsAnError) {
  for (const Tableau& method : {dopri5, tsit5, dop853, cash_karp, bosh3, heun}) {
    for (const Input input : {Input::step_at_k, Input::friction}) {
      const Switch problem(input, 0.7);
      const auto gradient = [&](double rtol, bool allow) {
        return problem.gradient(problem.f, 1, {0, 3},
                                {.method = method, .rtol = rtol, .allow_discontinuous = allow});
      };
      for (const double rtol : {1e-2, 1e-5})
        EXPECT_TRUE(throws<SolveError>("the dynamics jump there", [&] {
          return gradient(rtol, false);
        })) << method.name;
      EXPECT_EQ(gradient(1e-3, true).reports[0].status, Status::ok);
    }
  }
}

TEST(Jump, IsFoundAtAnyScale) {
  const Switch late(Input::pulse_at_k, 1.7e9 + 0.5);
  EXPECT_TRUE(throws<SolveError>("the dynamics jump there",
                                 [&] { return late.gradient(late.f, 1, {1.7e9, 1.7e9 + 2}); }));
}

// The speed triples at k, so y(2) = 3 - 2 k.
TEST(Jump, ThatIsOnlySteepIsResolved) {
  const Switch steep(Input::steeper, 0.7);
  EXPECT_NEAR(steep.gradient(steep.f, 0, {0, 2}).flat().value() / -2, 1, 0.01);
}

TEST(Jump, AtAFixedTimeOrThatIsNoneNeedsNoDeclaring) {
  const auto by_k = [](Input input, double k, double y0) {
    const Switch problem(input, k);
    return problem.gradient(problem.f, y0, {0, 3}, {.rtol = 1e-8, .atol = 1e-8}).flat().value();
  };
  EXPECT_NEAR(by_k(Input::step_at_one, 2, 1), 1 - std::exp(-2), 1e-5);
  // y(3) = (exp(3 k) / (1 + k) - 1) / k, after it has passed zero.
  EXPECT_NEAR(by_k(Input::kink, 1, -1), 0.75 * std::exp(3) + 1, 1e-4);
  EXPECT_NEAR(by_k(Input::steep, 0.5, 0), 2.0 / 3, 1e-4);
}

// The samples are those of t^2, whose integral from 1 to 3 is 26 / 3.
TEST(Signal, IsInterpolatedAsAsked) {
  const Switch problem(Input::integral, 1);
  const std::vector<double> knots{0, 1, 1.5, 3, 5};
  std::vector<Matrix<double>> samples;
  samples.reserve(knots.size());
  for (const double t : knots) samples.push_back(column({t * t}));
  const auto integral = [&](Interpolation interpolation) {
    const auto system = System(problem.f).driven_by({knots, samples, interpolation});
    return solve(problem.devices, system, problem.parameters, column({0.0}), {1, 3})
        .final_y()
        .value();
  };
  EXPECT_NEAR(integral(Interpolation::hold), 0.5 + 1.5 * 2.25, 1e-12);
  EXPECT_NEAR(integral(Interpolation::linear), 0.25 * 3.25 + 0.75 * 11.25, 1e-12);
  EXPECT_NEAR(integral(Interpolation::cubic), 26.0 / 3, 1e-12);
}

/// In float lanes, t is rounded before it is compared.
struct LanePulse {
  static constexpr bool branch_free = true;
  Param ends;

  void operator()(auto t, auto /*y*/, auto p, auto dy) const {
    dy[0] = where(t >= p(ends, 0) && t <= p(ends, 1), 100, 0);
  }
};

TEST(Jump, KeepsItsSidesApartInFloat) {
  Parameters<float> parameters;
  const LanePulse f{parameters.add("ends", Eigen::Vector2f(5, 5.01F))};
  const auto path = solve(Cpu(1), System(f).jump_at(f.ends), parameters, column({0.0F}), {0, 10});
  EXPECT_NEAR(path.final_y().value(), 100 * (5.01F - 5), 1e-5);
  EXPECT_TRUE(path.backward(column({1.0F})).flat().isApprox(Eigen::Vector2f(-100, 100)));
}

}  // namespace
}  // namespace costate::test
