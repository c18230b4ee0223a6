// Trains a small network to be the dynamics of a spiral, from points along its paths.

#include <costate/costate.hpp>

#include <complex>
#include <iostream>

int main() try {
  constexpr int rows = 32;
  const std::vector<double> times{0, 0.2, 0.4, 0.6, 0.8, 1};

  // Each row turns about the origin and sinks toward it.
  const auto target = [&](costate::Index row, int j) {
    const costate::Random random(0);
    const std::complex start(random.normal(row, 0), random.normal(row, 1));
    return start * std::exp(std::complex(-0.2, 2.0) * times[static_cast<std::size_t>(j)]);
  };
  costate::Matrix<float> y0(rows, 2);
  for (int row = 0; row < rows; ++row) {
    y0.row(row) = Eigen::RowVector2d(target(row, 0).real(), target(row, 0).imag()).cast<float>();
  }
  const auto squared_error = [&](costate::Index row, int j, auto y) {
    const std::complex point = target(row, j);
    return (pow(y[0] - point.real(), 2) + pow(y[1] - point.imag(), 2)) /
           (rows * static_cast<double>(times.size()));
  };

  const costate::Cpu devices;
  costate::Parameters<float> parameters;
  const costate::Mlp network(parameters, "f", {.sizes = {2, 50, 2}});
  costate::Optimizer<float> optimizer({.learning_rate = 0.05, .total_steps = 500});

  double loss = 0;
  for (int step = 1; step <= 500; ++step) {
    const auto gradient =
        costate::loss_gradient(devices, network, parameters, y0, times, squared_error);
    optimizer.step(parameters, gradient);
    loss = gradient.loss;
    if (step == 1 || step % 100 == 0)
      std::cout << "step " << step << "  mean squared error " << loss << '\n';
  }
  return loss < 1e-3 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
