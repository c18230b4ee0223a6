// Recovers the damping of a pendulum from its angle at a few times.

#include <costate/costate.hpp>

#include <iostream>

struct Pendulum {
  costate::Param damping;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = -sin(y[0]) - p[damping] * y[1];
  }
};

int main() try {
  constexpr double true_damping = 0.3;
  const costate::Cpu devices;
  costate::Parameters<double> parameters;
  const Pendulum pendulum{parameters.add("damping", true_damping)};

  const costate::Matrix<double> y0{{0.5, 0}, {1.5, 0}, {2.5, 0}};  // Angle and speed of each swing.
  const std::vector<double> times{0, 1, 2, 3, 4, 5};
  const auto observed = costate::solve(devices, pendulum, parameters, y0, times);

  parameters.set(pendulum.damping, 1.0);
  costate::Optimizer<double> optimizer({.learning_rate = 0.05, .total_steps = 300});
  for (int step = 0; step < 300; ++step) {
    const auto path = costate::solve(devices, pendulum, parameters, y0, times);
    // The derivative of half the squared error in the angle. The speed was not measured.
    std::vector<costate::Matrix<double>> dloss_dy;
    for (int j = 0; j < std::ssize(times); ++j) {
      dloss_dy.emplace_back(path.y(j) - observed.y(j)).col(1).setZero();
    }
    optimizer.step(parameters, path.backward(dloss_dy));
  }

  const double damping = parameters[pendulum.damping].value();
  std::cout << "damping " << damping << ", truly " << true_damping << '\n';
  return std::abs(damping - true_damping) < 1e-3 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
