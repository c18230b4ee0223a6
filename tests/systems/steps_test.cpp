// The steps themselves: trajectories, a callback, and a given grid.

#include "systems/toy.hpp"

namespace costate::test {
namespace {

using SolutionSteps = OnToySystem;

TEST_F(SolutionSteps, ATrajectoryHasTheStateAtAnyTime) {
  ToySystem toy = pose(Kind::decays, 1);
  toy.dose_times = {1};
  toy.doses = Matrix<double>{{2}};
  for (const Tableau& method : {dopri5, dop853}) {
    const auto path =
        solve(cpu_, toy.system(), parameters_, row({1}), {0, 3}, {.method = method, .rtol = 1e-9});
    const Trajectory<double> steps = path.trajectories().at(0);
    EXPECT_EQ(std::ssize(steps.times()), path.reports()[0].steps + 1);
    EXPECT_EQ(std::ranges::count(steps.times(), 1), 1);
    for (int k = 0; k <= 96; ++k) {
      const double t = k / 32.0;
      EXPECT_TRUE(
          matches(steps.y(t).value(), std::exp(-t) + (t >= 1 ? 2 * std::exp(1 - t) : 0), 1e-7));
    }
    EXPECT_TRUE(throws<UsageError>("go from 0 to 3", [&] { return steps.y(3.5); }));
  }
  const auto back = solve(cpu_, toy.system(), parameters_, row({1}), {3, 2}).trajectories();
  EXPECT_TRUE(matches(back[0].y(2.3).value(), std::exp(0.7)));
}

TEST_F(SolutionSteps, ATrajectoryEndsWhereAnEventStopsIt) {
  ToySystem toy = pose(Kind::falls, 10);
  toy.stop.is_level = true;
  const auto steps = solve(cpu_, toy.system(), parameters_, row({5, 0}), {0, 9}).trajectories()[0];
  EXPECT_TRUE(matches(steps.times().back(), 1));
  EXPECT_TRUE(matches(steps.y(0.999)[1], -9.99));
}

TEST(Trajectories, OfDynamicsThatHaveChangedAreRefused) {
  double rate = 1;
  const auto decay = [&](auto /*t*/, auto y, auto /*p*/, auto dy) { dy[0] = -rate * y[0]; };
  const auto path = solve(Cpu(1), decay, Parameters<double>(), Matrix<double>{{1}}, {0, 1});
  EXPECT_TRUE(matches(path.trajectories()[0].y(0.5).value(), std::exp(-0.5)));
  rate = 1.01;
  EXPECT_TRUE(throws<UsageError>("does not solve as it did", [&] { return path.trajectories(); }));
}

TEST_F(SolutionSteps, ACallbackSeesEachAndCanStopItsRow) {
  const auto system = pose(Kind::decays, 1).system().jump_at({0.1});
  const InitialValues<double> initial(Matrix<double>{{1}, {100}}, Matrix<double>::Ones(2, 1));
  std::vector<std::vector<double>> seen(2, {0});
  const auto on_step = [&](Index r, double t, auto y) {
    seen[static_cast<std::size_t>(r)].push_back(t);
    EXPECT_TRUE(matches(y[0], initial.y0(r, 0) * std::exp(-t)));
    return y[0] > 0.3;
  };
  const auto path = solve(cpu_, system, parameters_, initial, {0, 0.5, 4, 5}, on_step);
  const RowReport report = path.reports()[0];
  EXPECT_EQ(report.status, Status::stopped);
  EXPECT_EQ(report.time, seen[0].back());
  EXPECT_GT(report.time, -std::log(0.3));
  EXPECT_TRUE(matches(path.y(1)(0, 0), std::exp(-0.5)));
  EXPECT_TRUE(matches(path.y(2)(0, 0), std::exp(-report.time)));
  EXPECT_EQ(path.reports()[1].status, Status::ok);
  EXPECT_TRUE(matches(path.final_y()(1, 0), 100 * std::exp(-5)));
  for (const std::size_t r : {0U, 1U}) EXPECT_EQ(path.trajectories()[r].times(), seen[r]);
  EXPECT_TRUE(throws<UsageError>("stopped row 0", [&] { return path.backward(initial.y0); }));

  const auto watched =
      solve(cpu_, system, parameters_, initial, {0, 1}, [](Index, double, auto) {});
  EXPECT_TRUE(matches(watched.backward(initial.y0).y0(0, 0), std::exp(-1)));
}

// Euler's method gives the product of 1 - a h over its steps.
TEST_F(SolutionSteps, AGridIsFollowedAndDifferentiated) {
  const auto system = pose(Kind::decays, 1).system();
  const Options options{.method = euler, .grid = {0, 0.1, 0.3, 0.8, 1}};
  const auto path = solve(cpu_, system, parameters_, row({1}), {0.05, 0.9}, options);
  EXPECT_EQ(path.trajectories()[0].times(), (std::vector{0.05, 0.1, 0.3, 0.8, 0.9}));
  const double y = 0.95 * 0.8 * 0.5 * 0.9;
  EXPECT_NEAR(path.final_y().value(), y, 1e-15);
  const Gradient<double> gradient = path.backward(Matrix<double>{{1}});
  EXPECT_NEAR(gradient[values_][0], -y * (0.05 / 0.95 + 0.2 / 0.8 + 1 + 0.1 / 0.9), 1e-14);
  EXPECT_NEAR(gradient.times[0], y / 0.95, 1e-14);
  EXPECT_NEAR(gradient.times[1], -y / 0.9, 1e-14);
  EXPECT_NEAR(solve(cpu_, system, parameters_, row({1}), {1, 0}, options).final_y().value(),
              1.2 * 1.5 * 1.2 * 1.1, 1e-14);

  for (const Adjoint adjoint : strategies) {
    const Options fine{
        .grid = {0, 0.2, 0.5, 0.9, 1.2, 1.6, 2}, .adjoint = adjoint, .max_drift = 1e3};
    const auto solved = solve(cpu_, system, parameters_, row({1}), {0, 2}, fine);
    EXPECT_TRUE(matches(solved.backward(Matrix<double>{{1}})[values_][0], -2 * std::exp(-2)));
  }
}

TEST_F(SolutionSteps, AGridIsChecked) {
  const auto refuses = [&](const char* part, const Options& options) {
    return throws<UsageError>(part, [&] {
      return solve(cpu_, pose(Kind::decays, 1).system(), parameters_, row({1}), {0, 1}, options);
    });
  };
  EXPECT_TRUE(refuses("goes only from 0 to 0.5", {.grid = {0, 0.5}}));
  EXPECT_TRUE(refuses("must ascend", {.grid = {0, 2, 1}}));
  EXPECT_TRUE(refuses("grid[1] is not finite", {.grid = {0, INFINITY}}));
  EXPECT_TRUE(refuses("both steps and grid", {.steps = 2, .grid = {0, 1}}));
}

}  // namespace
}  // namespace costate::test
