// Fits a two-compartment drug model to blood samples that each subject gave at different times.
// The program owns every array, as one that adopts costate late would.

#include <cmath>
#include <costate/costate.hpp>
#include <cstdio>
#include <vector>

namespace {

constexpr double true_absorption = 1.5;
constexpr double true_elimination = 0.3;

// The state is the drug in the gut and in the blood. Rates are logarithms, to stay positive.
struct OralDose {
  costate::Param log_rates;
  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    const auto absorbed = exp(p(log_rates, 0)) * y[0];
    dy[0] = -absorbed;
    dy[1] = absorbed - exp(p(log_rates, 1)) * y[1];
  }
};

// Bateman's closed form, so the measurements owe nothing to the solver.
double in_blood(double dose, double t) {
  return dose * true_absorption / (true_absorption - true_elimination) *
         (std::exp(-true_elimination * t) - std::exp(-true_absorption * t));
}

}  // namespace

int main() try {
  // Each list starts at the dose, because a solve's first time is the initial one.
  const std::vector<std::vector<double>> times{{0, 0.3, 1.1, 4}, {0, 0.7, 6}, {1, 1.2, 2.5, 3, 8}};
  const std::vector<double> states{1, 0, 2, 0, 0.5, 0};  // One subject after another.
  const std::size_t subjects = times.size();
  std::vector<std::vector<double>> measured(subjects);
  for (std::size_t i = 0; i < subjects; ++i) {
    for (double t : times[i]) measured[i].push_back(in_blood(states[2 * i], t - times[i][0]));
  }

  std::vector<double> log_rates{0, -0.7};
  costate::Parameters<double> parameters;
  const OralDose f{parameters.bind("log_rates", log_rates)};
  const Eigen::Map<const costate::Matrix<double>> y0(states.data(), std::ssize(times), 2);
  const auto misfit = [&](costate::Index row, int j, auto y) {
    return pow(y[1] - measured[static_cast<std::size_t>(row)][static_cast<std::size_t>(j)], 2);
  };

  const costate::Cpu devices{1};
  constexpr int steps = 120;
  costate::Optimizer<double> optimizer(
      {.learning_rate = 0.1, .momentum = 0.7, .total_steps = steps});
  for (int step = 0; step < steps; ++step) {
    optimizer.step(parameters, costate::loss_gradient(devices, f, parameters, y0, times, misfit));
  }

  // Read from our own array, which the optimiser has written.
  const double absorption = std::exp(log_rates[0]);
  const double elimination = std::exp(log_rates[1]);
  const auto path = costate::solve(devices, f, parameters, y0, times);
  std::vector<double> last(states.size());
  Eigen::Map<costate::Matrix<double>>(last.data(), y0.rows(), 2) = path.final_y();

  bool right = std::abs(absorption - true_absorption) < 1e-3;
  right = right && std::abs(elimination - true_elimination) < 1e-3;
  for (std::size_t i = 0; i < subjects; ++i) {
    right = right && std::abs(last[2 * i + 1] - measured[i].back()) < 1e-3;
  }
  std::printf("%s: absorption %.5f (truly %g), elimination %.5f (truly %g)\n",
              right ? "ok" : "WRONG", absorption, true_absorption, elimination, true_elimination);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
