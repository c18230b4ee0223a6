// y' = a until a condition turns positive, and 3 a after that. With a = 1 and the switch at time s,
// y(2) = y0 + s + 3 (2 - s).

#include <costate/sharding/second_order.hpp>
#include <costate/sharding/system.hpp>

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
  EXPECT_TRUE(throws<SolveError>("falls on another jump",
                                 [&] { return problem.by_b(problem.system().jump_at({1.0})); }));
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
