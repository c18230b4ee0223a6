// A turns into B, which binds and leaves a carrier within microseconds, and so the reaction is
// stiff. The rate at which A turns over is not known. A network learns it from measured
// concentrations.

#include <costate/costate.hpp>
#include <costate/stiff.hpp>

#include <iostream>

struct Reaction {
  static constexpr bool branch_free = true;

  // The columns are A, free B and bound B.
  COSTATE_HD void operator()(auto /*t*/, auto y, auto rate, auto /*p*/, auto dy) const {
    const auto binding = 2e5 * y[1] * (1 - y[2]) - 1e5 * y[2];
    dy[0] = -rate[0] * y[0];
    dy[1] = rate[0] * y[0] - binding;
    dy[2] = binding;
  }
};

/// The law to be found, for each unit of A. It saturates, and free B inhibits it.
auto true_rate(auto a, auto b) { return 2 / (0.5 + a + b); }

struct Truth {
  void operator()(auto t, auto y, auto p, auto dy) const {
    Reaction{}(t, y, std::array{true_rate(y[0], y[1])}, p, dy);
  }
};

int main() try {
  const costate::Cpu devices;
  const costate::Options options{.method = costate::esdirk, .rtol = 1e-3, .atol = 1e-5};
  // Each experiment starts with B at rest between its two forms.
  const auto start = [](double a, double b) {
    return Eigen::RowVector3d(a, b, 2 * b / (1 + 2 * b));
  };
  costate::Matrix<double> y0(16, 3);
  for (int row = 0; row < 16; ++row) y0.row(row) = start(0.5 + 0.5 * (row % 4), 0.3 * (row >> 2));
  const std::vector<double> times{0, 0.1, 0.2, 0.4};
  const costate::Matrix<double> observed =
      costate::solve(devices, Truth{}, costate::Parameters<double>(), y0, times,
                     {.method = costate::rosenbrock})
          .all_y();

  costate::Parameters<double> parameters;
  const costate::Mlp network(parameters, "rate",
                             {.sizes = {3, 12, 1}, .activation = costate::Activation::silu});
  const costate::Optimizer<double> optimizer(
      {.learning_rate = 0.05, .variance_decay = 0.99, .total_steps = 800});
  const costate::Hybrid model(Reaction{}, network);
  costate::Trainer trainer(devices, model, parameters, costate::MeanSquaredError{}, optimizer,
                           options);
  for (int step = 0; step < 800; ++step) trainer.step(y0, times, observed);

  // The learned law, on a finer grid over the range of the experiments.
  costate::OdeintSystem learned(model, parameters);
  double worst = 0;
  for (int i = 0; i < 100; ++i) {
    const Eigen::RowVector3d y = start(0.5 + 1.5 * (i % 10) / 9, 0.1 * std::floor(i / 10.0));
    std::array<double, 3> dy{};
    learned(std::array{y[0], y[1], y[2]}, dy, 0.0);
    worst = std::max(worst, std::abs(-dy[0] / y[0] / true_rate(y[0], y[1]) - 1));
  }
  std::cout << "the learned rate is within " << 100 * worst << "% of the true one\n";
  return worst < 0.05 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
