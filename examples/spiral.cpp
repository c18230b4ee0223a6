// Trains a small network to be the dynamics of a spiral, from points along its paths.

#include <costate/costate.hpp>

#include <complex>
#include <iostream>

int main() try {
  constexpr int rows = 32;
  const std::vector<double> times{0, 0.2, 0.4, 0.6, 0.8, 1};

  // Each row turns about the origin and sinks toward it.
  const costate::Random random(0);
  costate::Matrix<float> points(rows, 2 * std::ssize(times));
  for (int row = 0; row < rows; ++row) {
    const std::complex start(random.normal(row, 0), random.normal(row, 1));
    for (int i = 0; const double t : times) {
      const std::complex point = start * std::exp(std::complex(-0.2, 2.0) * t);
      points(row, i++) = static_cast<float>(point.real());
      points(row, i++) = static_cast<float>(point.imag());
    }
  }

  costate::Parameters<float> parameters;
  const costate::Mlp network(parameters, "f", {.sizes = {2, 50, 2}});
  costate::Trainer trainer(costate::Cpu(), network, parameters, costate::MeanSquaredError{},
                           costate::Optimizer<float>({.learning_rate = 0.05, .total_steps = 500}));
  trainer.set_data(points.leftCols(2), times, points, /*batch_size=*/rows);

  double loss = 0;
  for (int step = 1; step <= 500; ++step) {
    loss = trainer.step().loss;
    if (step == 1 || step % 100 == 0)
      std::cout << "step " << step << "  mean squared error " << loss << '\n';
  }
  return loss < 5e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
