// Prey grow and predators die at known rates. A network learns what happens when they meet, from
// populations alone (Rackauckas et al., "Universal differential equations", 2020).

#include <costate/costate.hpp>

#include <iostream>

struct Populations {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto meetings, auto /*p*/, auto dy) const {
    dy[0] = 1.3 * y[0] - meetings[0];
    dy[1] = meetings[0] - 1.1 * y[1];
  }
};

struct Truth {
  COSTATE_HD void operator()(auto t, auto y, auto p, auto dy) const {
    Populations{}(t, y, std::array{0.9 * y[0] * y[1]}, p, dy);
  }
};

int main() try {
  const costate::Cpu devices;
  const costate::Parameters<double> none;
  costate::Matrix<double> y0(16, 2);
  for (int row = 0; row < 16; ++row) y0.row(row) << 0.6 + 0.4 * (row % 4), 0.6 + 0.4 * (row >> 2);
  const std::vector<double> times{0, 0.25, 0.5};
  const costate::Matrix<double> observed =
      costate::solve(devices, Truth{}, none, y0, times).all_y();

  costate::Parameters<double> parameters;
  const costate::Mlp network(parameters, "meetings",
                             {.sizes = {2, 16, 1}, .activation = costate::Activation::silu});
  const costate::Hybrid model(Populations{}, network);
  const costate::Optimizer<double> optimizer(
      {.learning_rate = 0.05, .variance_decay = 0.99, .total_steps = 1500});
  costate::Trainer trainer(devices, model, parameters, costate::MeanSquaredError{}, optimizer);
  for (int step = 0; step < 1500; ++step) trainer.step(y0, times, observed);

  // A whole cycle, ten times as long as any that it has seen, from a start that it has not.
  const costate::Matrix<double> start{{1.1, 0.9}};
  const costate::Matrix<double> predicted =
      costate::solve(devices, model, parameters, start, {0, 5}).final_y();
  const costate::Matrix<double> actual =
      costate::solve(devices, Truth{}, none, start, {0, 5}).final_y();
  std::cout << "at t = 5: " << predicted << ", truly " << actual << '\n';
  return predicted.isApprox(actual, 0.03) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
