// The ways to write dynamics, and the registry's part in a gradient.

#include <costate/adjoint/checkpoint_schedule.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

TEST(Registry, AnUnreadBlockIsNamed) {
  Case problem(Equation::ignores_k, 1);
  EXPECT_TRUE(throws<UsageError>("never read parameter 'k'",
                                 [&] { return problem.gradient_of_sum(column({1.0}), {0, 1}); }));
  const auto allowed = problem.gradient_of_sum(column({1.0}), {0, 1}, {.allow_unread = true});
  EXPECT_EQ(allowed.unread, std::vector<std::string>{"k"});
  EXPECT_EQ(allowed[problem.f.k].value(), 0);

  problem.parameters.freeze(problem.f.k);
  const auto frozen = problem.gradient_of_sum(column({1.0}), {0, 1});
  EXPECT_TRUE(throws<UsageError>("'k' is frozen", [&] { return frozen[problem.f.k]; }));
}

TEST(Registry, AChangeBeforeBackwardIsAnError) {
  Case problem(Equation::growth, 1);
  double bound = 0.5;
  problem.parameters.freeze(problem.f.k);
  problem.f.k = problem.parameters.bind("bound", &bound, 1);
  const auto path = problem.solve(column({1.0}), {0, 1}, tight());
  const auto backward = [&] { return problem.backward(path, {column({0.0}), column({1.0})}); };
  EXPECT_NEAR(backward()[problem.f.k].value(), std::exp(0.5), 1e-8);
  bound = 0.6;
  EXPECT_TRUE(throws<UsageError>("'bound' changed after the solve", backward));
}

TEST(Registry, AChangeBehindItsBackIsAnErrorToo) {
  double rate = 1;
  const auto decay = [&](auto /*t*/, auto y, auto /*p*/, auto dy) { dy[0] = -rate * y[0]; };
  const auto path = solve(Cpu(1), decay, Parameters<double>(), column({1.0}), {0, 1});
  rate = 3;
  EXPECT_TRUE(
      throws<UsageError>("does not solve as it did", [&] { return path.backward(column({1.0})); }));
}

TEST(Registry, BadValuesAndSeedsAreNamed) {
  Case problem(Equation::growth, 1);
  const auto path = problem.solve(column({1.0}), {0, 1});
  EXPECT_TRUE(throws<UsageError>("dloss_dy has 1",
                                 [&] { return problem.backward(path, {column({1.0})}); }));
  EXPECT_TRUE(throws<UsageError>("is 2 x 1 at time 1", [&] {
    return problem.backward(path, {column({1.0}), column({1.0, 1.0})});
  }));
  EXPECT_TRUE(throws<SolveError>("loss or its derivative", [&] {
    return problem.backward(path, {column({1.0}), column({HUGE_VAL})});
  }));
  problem.parameters.set(problem.f.k, NAN);
  EXPECT_TRUE(
      throws<UsageError>("'k' holds NaN", [&] { return problem.solve(column({1.0}), {0, 1}); }));
}

/// y' = tanh(W y) cos(t) - |y| gain^2, with the gain tied to itself.
struct Lanes {
  static constexpr bool branch_free = true;
  Param weights;
  Param gain;

  void operator()(auto t, auto y, auto p, auto dy) const {
    for (int i = 0; i < 3; ++i) {
      dy[i] = 0;
      for (int j = 0; j < 3; ++j) dy[i] += p(weights, 3 * i + j) * y[j];
      dy[i] = tanh(dy[i]) * cos(t) - where(y[i] < 0, -y[i], y[i]) * y[i] * p[gain] * p[gain];
    }
  }
};

TEST(RowFunctor, RunsAcrossLanes) {
  Parameters<double> parameters;
  const Lanes f{parameters.add("weights", normal_rows(3, 3)), parameters.add("gain", 0.5)};
  for (const Adjoint adjoint : strategies) {
    EXPECT_LT(check_gradient(Cpu(1), f, parameters, normal_rows(11, 3), {0, 1, 2}, MixedLoss{},
                             tight(adjoint))
                  .worst_error(),
              1e-5);
  }
  EXPECT_TRUE(throws<UsageError>("dynamics take none", [&] {
    return check_gradient(Cpu(1), f, parameters, {normal_rows(2, 3), normal_rows(2, 1)}, {0, 1},
                          MixedLoss{});
  }));
}

enum class Mistake : std::uint8_t { none, forgets_y, forgets_t, forgets_k, halves_k };

/// y' = k c t y
struct ByHand {
  Param k;
  Mistake mistake = Mistake::none;

  void evaluate(const Batch<double>& in, Columns<double> dy) const {
    dy = in[k].value() * in.context.cwiseProduct(in.t).cwiseProduct(in.y);
  }
  void pull_back(const Batch<double>& in, const ConstColumns<double>& dy_bar,
                 BatchCotangents<double>& bar) const {
    const Vector<double> weighted = in[k].value() * dy_bar;
    if (mistake != Mistake::forgets_y) bar.y = weighted.cwiseProduct(in.context).cwiseProduct(in.t);
    if (mistake != Mistake::forgets_t) bar.t = weighted.cwiseProduct(in.context).cwiseProduct(in.y);
    bar.context = weighted.cwiseProduct(in.t).cwiseProduct(in.y);
    if (mistake == Mistake::forgets_k) return;
    const double share = mistake == Mistake::halves_k ? 0.5 : 1;
    bar[k][0] = share * dy_bar.cwiseProduct(in.context).cwiseProduct(in.t).cwiseProduct(in.y).sum();
  }
};

GradientCheck check_by_hand(Mistake mistake, const Options& options) {
  Parameters<double> parameters;
  const ByHand f{parameters.add("k", 0.4), mistake};
  return check_gradient(Cpu(1), f, parameters, {normal_rows(37, 1), normal_rows(37, 1, 2)},
                        {0, 0.7, 1.5}, MixedLoss{}, options);
}

TEST(HandWritten, PassesFiniteDifferences) {
  for (const Adjoint adjoint : strategies)
    EXPECT_LT(check_by_hand(Mistake::none, tight(adjoint)).worst_error(), 1e-6);
  EXPECT_LT(check_by_hand(Mistake::none, {.method = rk4, .steps = 4}).worst_error(), 1e-6);
}

TEST(HandWritten, MistakesAreCaught) {
  EXPECT_TRUE(
      throws<SolveError>("left unwritten", [] { return check_by_hand(Mistake::forgets_y, {}); }));
  EXPECT_TRUE(throws<SolveError>("left unwritten",
                                 [] { return check_by_hand(Mistake::forgets_t, {.steps = 2}); }));
  EXPECT_TRUE(
      throws<UsageError>("parameter 'k'", [] { return check_by_hand(Mistake::forgets_k, {}); }));
  EXPECT_NEAR(check_by_hand(Mistake::halves_k, {}).entries[0].error, 0.5, 1e-3);
}

/// y' = k sin(40 t)
struct WaveByHand {
  Param k;

  void evaluate(const Batch<double>& in, Columns<double> dy) const {
    dy = in[k].value() * (40 * in.t.array()).sin();
  }
  void pull_back(const Batch<double>& in, const ConstColumns<double>& dy_bar,
                 BatchCotangents<double>& bar) const {
    bar.y.setZero();
    bar.t = 40 * in[k].value() * dy_bar.array() * (40 * in.t.array()).cos();
    bar[k][0] = (dy_bar.array() * (40 * in.t.array()).sin()).sum();
  }
};

TEST(HandWritten, HasItsParameterGradientUnderErrorControl) {
  Parameters<double> parameters;
  const WaveByHand f{parameters.add("k", 0)};
  const auto path = solve(Cpu(1), f, parameters, column({1.0, 2.0}), {0, 2});
  EXPECT_NEAR(path.backward(column({1.0, 2.0})).flat().value(), 3 * (1 - std::cos(80)) / 40, 1e-5);
  EXPECT_TRUE(throws<UsageError>("were to write 2 x 2 values, but gave 2 x 1", [&] {
    return solve(Cpu(1), f, parameters, normal_rows(2, 2), {0, 2});
  }));
}

/// Reverses `attempts` attempts on paper, and returns how many were replayed.
int replays(int attempts, int window) {
  detail::CheckpointSchedule schedule(window);
  std::array<int, detail::CheckpointSchedule::slots> saved{};
  const auto save = [&](int slot, int attempt) {
    if (slot != detail::CheckpointSchedule::none)
      saved.at(static_cast<std::size_t>(slot)) = attempt;
  };
  for (int attempt = 0; attempt < attempts; ++attempt) save(schedule.advance(attempt), attempt);
  int count = 0;
  for (int target = attempts - window - 1; target >= 0;) {
    const auto start = schedule.rewind(target);
    EXPECT_EQ(saved.at(static_cast<std::size_t>(start.slot)), start.attempt);
    for (int attempt = start.attempt; attempt <= target; ++attempt, ++count)
      save(schedule.replay(attempt, target), attempt);
    target = std::max(start.attempt - 1, target - window);
  }
  return count;
}

TEST(CheckpointSchedule, ReplaysWithinItsBounds) {
  EXPECT_EQ(replays(10, 10), 0);
  EXPECT_LE(replays(160, 10), 160);
  for (const int attempts : {1'000, 100'000})
    EXPECT_LT(replays(attempts, 1), attempts * std::log2(attempts));
}

}  // namespace
}  // namespace costate::test
