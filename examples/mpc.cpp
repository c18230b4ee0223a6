// Learns a pendulum with a motor from short recordings, then swings it up and balances it by
// model-predictive control through that model. `mpc 100000` times so many steps of control.

#include <costate/costate.hpp>
#include <costate/solver.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <numbers>
#include <string>

namespace {

using Batch = costate::Matrix<double>;

constexpr double upright = std::numbers::pi;
constexpr double period = 0.15;  // Of the controller, in the pendulum's time.
constexpr double most_torque = 2;
constexpr std::size_t horizon = 10;

/// What the real pendulums do in one period. The controller never sees this equation.
Batch swing(const costate::Cpu& cpu, const Batch& states, const Batch& torques) {
  const auto pendulum = [](auto /*t*/, auto y, auto torque, auto /*p*/, auto dy) {
    dy[0] = y[1];
    dy[1] = torque[0] - sin(y[0]) - 0.1 * y[1];
  };
  return costate::solve(cpu, pendulum, costate::Parameters<double>(), {states, torques},
                        {0, period})
      .final_y();
}

/// The network takes the angle, the speed and the torque.
void learn(const costate::Cpu& cpu, const costate::Mlp& model,
           costate::Parameters<double>& weights) {
  const costate::Random random(0);
  const Batch samples = Batch::NullaryExpr(64, 3, [&](costate::Index row, costate::Index i) {
    return 5 * (random.uniform(row, static_cast<int>(i)) - 0.5) + (i == 0 ? 2 : 0);
  });
  const Batch observed = swing(cpu, samples.leftCols(2), samples.rightCols(1));
  costate::Optimizer<double> optimizer({.learning_rate = 0.03, .total_steps = 2000});
  for (int step = 0; step < 2000; ++step) {
    const auto path =
        costate::solve(cpu, model, weights, {samples.leftCols(2), samples.rightCols(1)},
                       {0, period}, {.method = costate::midpoint, .steps = 1});
    optimizer.step(weights, path.backward(path.final_y() - observed));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const costate::Cpu cpu(1);
  costate::Parameters<double> weights;
  const costate::Mlp model(weights, "f", {.sizes = {3, 32, 2}});
  learn(cpu, model, weights);

  // The plan is a signal that holds one torque for each period. Each solve brings its own samples.
  std::array<double, horizon + 1> times{};
  for (std::size_t k = 0; k <= horizon; ++k) times[k] = static_cast<double>(k) * period;
  const costate::Signal held{std::span(times).first(horizon),
                             std::vector<Batch>(horizon, Batch::Zero(1, 1)),
                             costate::Interpolation::hold};
  const auto driven = costate::System(model).driven_by(held);
  costate::Solver solver(driven, weights, {.state = 2, .times = horizon + 1},
                         {.method = costate::rk4, .steps = horizon});

  std::array<double, horizon> plan{};
  std::array<double, horizon> dloss_dplan{};
  std::array<double, 2 * (horizon + 1)> states{};
  std::array<double, 2 * (horizon + 1)> dloss_dy{};
  // Takes three steps of projected gradient descent from the last plan. None of it allocates.
  const auto control = [&](std::span<const double> now) {
    for (int iteration = 0; iteration < 3; ++iteration) {
      solver.solve({.y0 = now, .signal = plan, .times = times}, states);
      for (std::size_t k = 0; k <= horizon; ++k) {
        dloss_dy[2 * k] = states[2 * k] - upright;
        dloss_dy[2 * k + 1] = 0.2 * states[2 * k + 1];
      }
      solver.backward(dloss_dy, {.signal = dloss_dplan});
      for (std::size_t k = 0; k < horizon; ++k)
        plan[k] = std::clamp(plan[k] - dloss_dplan[k] - 0.02 * plan[k], -most_torque, most_torque);
    }
    const double torque = plan[0];
    std::shift_left(plan.begin(), plan.end(), 1);
    return torque;
  };

  // Every 60 steps, the pendulum must be upright, and starts again from hanging.
  const int rounds = argc > 1 ? std::max(1, std::stoi(argv[1]) / 60) : 1;
  std::vector<double> microseconds;
  double worst_miss = 0;
  for (int round = 0; round < rounds; ++round) {
    Batch state{{0, 0}};
    for (int step = 0; step < 60; ++step) {
      const auto start = std::chrono::steady_clock::now();
      const double torque = control({state.data(), 2});
      const auto taken = std::chrono::steady_clock::now() - start;
      microseconds.push_back(std::chrono::duration<double, std::micro>(taken).count());
      state = swing(cpu, state, Batch{{torque}});
    }
    worst_miss = std::max(worst_miss, std::hypot(state(0, 0) - upright, state(0, 1)));
  }

  std::ranges::sort(microseconds);
  std::cout << "distance from upright " << worst_miss << "\nstep of control: median "
            << microseconds[microseconds.size() / 2] << " us, 99.9th percentile "
            << microseconds[microseconds.size() * 999 / 1000] << " us\n";
  return worst_miss < 0.1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
