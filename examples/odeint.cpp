// Trains a network to turn points about the origin, and hands it to Boost.Odeint.

#include <costate/costate.hpp>
#include <costate/solvers/odeint.hpp>

#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/integrate/integrate_const.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_fehlberg78.hpp>

#include <iostream>

namespace odeint = boost::numeric::odeint;
using State = std::array<double, 2>;

int main() try {
  const costate::Cpu devices;
  costate::Parameters<double> parameters;
  const costate::Mlp field(parameters, "field", {.sizes = {2, 16, 2}});

  costate::Matrix<double> y0(16, 2);
  for (int row = 0; row < 16; ++row) {
    const double radius = row % 2 == 0 ? 0.8 : 1;
    y0.row(row) << radius * cos(0.4 * row), radius * sin(0.4 * row);
  }
  const costate::Matrix<double> turned =
      y0 * Eigen::Matrix2d{{cos(0.5), sin(0.5)}, {-sin(0.5), cos(0.5)}};
  costate::Optimizer<double> optimizer({.learning_rate = 0.02, .total_steps = 500});
  for (int step = 0; step < 500; ++step) {
    const auto path = costate::solve(devices, field, parameters, y0, {0, 0.5});
    optimizer.step(parameters, path.backward(path.final_y() - turned));
  }

  // Odeint's own stepper, and then one of ours under Odeint's loop.
  const costate::OdeintSystem system(field, parameters);
  State theirs{0.9, 0};
  odeint::integrate_adaptive(
      odeint::make_controlled<odeint::runge_kutta_fehlberg78<State>>(1e-10, 1e-10), system, theirs,
      0.0, 3.0, 0.1);
  State ours{0.9, 0};
  odeint::integrate_const(
      costate::OdeintDenseStepper<State>({costate::dop853, 1e-10, 1e-10}), system, ours, 0.0, 3.0,
      0.5, [](const State& y, double t) { std::cout << t << ": " << y[0] << ' ' << y[1] << '\n'; });

  const bool agree = std::hypot(ours[0] - theirs[0], ours[1] - theirs[1]) < 1e-8;
  return agree && std::hypot(ours[0] - 0.9 * cos(3), ours[1] - 0.9 * sin(3)) < 0.05 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
