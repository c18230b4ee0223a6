// y' = a until a condition turns positive, and 3 a after that. With a = 1 and the switch at time s,
// y(2) = y0 + s + 3 (2 - s).

#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/second_order.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

struct Gate {
  bool by_time;
  Param b;

  auto operator()(auto t, auto y, auto p) const { return by_time ? t - p[b] : y[0] * y[0] - p[b]; }
};

struct Gears {
  Gate gate;

  void operator()(auto t, auto y, auto /*context*/, auto p, auto dy) const {
    dy[0] = gate(t, y, p) < 0 ? 1 : 3;
  }
};

template <class T>
struct Geared {
  Parameters<T> parameters;
  Gate gate;

  Geared(bool by_time, double b) : gate{by_time, parameters.add("b", b)} {}

  [[nodiscard]] auto system() const { return System(Gears{gate}).switch_when(gate); }
  [[nodiscard]] double by_b(const auto& dynamics, const Options& options = {}) const {
    return solve(Cpu(1), dynamics, parameters, column<T>({0}), {0, 2}, options)
        .backward(column<T>({1}))
        .flat()
        .value();
  }
};

TEST(DeclaredSwitch, KeepsItsSidesApartInFloat) {
  for (int i = 0; i < 20; ++i) {
    const double b = 0.3 + 0.0617 * i;
    const Geared<float> problem(false, b);
    const Options options{.adjoint = strategies.at(static_cast<std::size_t>(i % 3))};
    EXPECT_NEAR(problem.by_b(problem.system(), options), -1 / std::sqrt(b), 1e-4) << b;
  }
}

TEST(DeclaredSwitch, ConvergesWithFixedSteps) {
  const Geared<double> problem(false, 0.49);
  for (const Adjoint adjoint : {Adjoint::discrete, Adjoint::checkpointed})
    EXPECT_NEAR(problem.by_b(problem.system(), {.method = rk4, .steps = 101, .adjoint = adjoint}),
                -1 / 0.7, 1e-6);
}

TEST(DeclaredSwitch, MayFallOnAKnotButNotOnAJump) {
  const Geared<double> problem(true, 1);
  const Signal signal{
      {0, 1, 2}, {column({1.0}), column({5.0}), column({2.0})}, Interpolation::hold};
  EXPECT_NEAR(problem.by_b(problem.system().driven_by(signal)), -2, 1e-9);
  EXPECT_TRUE(throws<SolveError>("falls on another discontinuity",
                                 [&] { return problem.by_b(problem.system().jump_at({1.0})); }));
}

/// x, or with `by_speed` its speed, starts to rise at t = k. z' is 1 while x is positive.
struct Resting {
  struct Dynamics {
    Param k;
    bool by_speed;

    void operator()(auto t, auto y, auto p, auto dy) const {
      const double push = t > p[k] ? 1 : 0;
      dy[0] = by_speed ? y[1] : 0 * y[1] + push;
      dy[1] = push;
      dy[2] = y[0] > 0 ? 1 : 0;
    }
  };
  struct Condition {
    Param k;
    enum : std::uint8_t { position, onset, never } kind;

    auto operator()(auto t, auto y, auto p) const {
      return kind == position ? y[0] : t - (kind == onset ? p[k] : p[k] + 100);
    }
  };

  Parameters<double> parameters;
  Param k = parameters.add("k", 1);

  [[nodiscard]] auto system(bool by_speed, bool declares_onset) const {
    return System(Dynamics{k, by_speed})
        .switch_when(Condition{k, Condition::position})
        .switch_when(Condition{k, declares_onset ? Condition::onset : Condition::never});
  }
  [[nodiscard]] auto solve(const auto& dynamics, const Options& options = {}) const {
    return costate::solve(Cpu(1), dynamics, parameters, Eigen::RowVector3d(0, 0, 0), {0, 3},
                          options);
  }
};

// z(3) = 3 - k
TEST(DeclaredSwitch, condition_rests_at_zero) {
  const Resting problem;
  for (const bool by_speed : {false, true}) {
    for (const bool by_switch : {false, true}) {
      for (const Adjoint adjoint : {Adjoint::automatic, Adjoint::discrete}) {
        SCOPED_TRACE(testing::Message() << by_speed << by_switch << static_cast<int>(adjoint));
        const auto system = problem.system(by_speed, by_switch);
        const auto path =
            problem.solve(by_switch ? system : system.jump_at(problem.k), {.adjoint = adjoint});
        EXPECT_NEAR(path.final_y()(0, 2), 2, 1e-4);
        ASSERT_EQ(path.reports()[0].events, by_switch ? 2 : 1);
        EXPECT_EQ(path.event_kinds()(0, by_switch ? 1 : 0), 0);
        EXPECT_NEAR(path.event_times().maxCoeff(), 1, 1e-9);
        EXPECT_NEAR(path.backward(Eigen::RowVector3d(0, 0, 1))[problem.k].value(), -1, 1e-6);
      }
    }
  }
}

TEST(DeclaredSwitch, ThatStartsAtZeroOccursAtOnce) {
  Resting problem;
  problem.parameters.set(problem.k, -1);
  for (const bool by_speed : {false, true}) {
    const auto path = problem.solve(problem.system(by_speed, false));
    EXPECT_NEAR(path.event_times().value(), 0, 1e-12);
    EXPECT_NEAR(path.backward(Eigen::RowVector3d(0, 0, 1)).times[0], -1, 1e-6);
  }
}

TEST(DeclaredSwitch, MayLeaveZeroTogetherWithAnother) {
  const Resting problem;
  const Resting::Condition position{problem.k, Resting::Condition::position};
  const auto system = System(Resting::Dynamics{problem.k, false}).switch_when(position);
  const auto path = problem.solve(system.switch_when(position).jump_at(problem.k));
  EXPECT_EQ(path.event_kinds(), Eigen::RowVector2i(0, 1));
  EXPECT_NEAR(path.backward(Eigen::RowVector3d(0, 0, 1))[problem.k].value(), -1, 1e-6);
}

TEST(DeclaredSwitch, HasNoGradientIfNothingDeclaresTheEndOfItsRest) {
  const Resting problem;
  const auto path = problem.solve(problem.system(true, false));
  EXPECT_NEAR(path.event_times().value(), 1, 1e-5);
  EXPECT_TRUE(throws<SolveError>("System::jump_at", [&] { return path.backward(path.final_y()); }));
}

TEST(UndeclaredSwitch, IsFoundWhenAFrozenBlockThatMovesItIsPerturbed) {
  Geared<double> problem(true, 0.7);
  problem.parameters.freeze(problem.gate.b);
  Perturbation direction(problem.parameters);
  direction[problem.gate.b].setOnes();
  EXPECT_TRUE(throws<SolveError>("the dynamics jump there", [&] {
    return jvp(Cpu(1), Gears{problem.gate}, problem.parameters, column({0.0}), {0, 2}, direction);
  }));
}

}  // namespace
}  // namespace costate::test
