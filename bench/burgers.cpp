// What a gradient costs as a functor grows: Burgers' equation with a parameter for each cell.

#include "burgers.hpp"

#include <costate/stiff.hpp>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <numbers>

namespace costate::bench {
namespace {

double median_seconds(const auto& run) {
  std::array<double, 5> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    run();
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[2];
}

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// Diffusion makes a fine grid stiff. For an explicit method the waves, the viscosity and the
/// span scale with the cells' width, which keeps the steps the same.
void measure(const Tableau& method, int cells) {
  const bool is_stiff = method.stiff != nullptr;
  std::vector<double> viscosity(static_cast<std::size_t>(cells), is_stiff ? 0.01 : 1.0 / cells);
  Parameters<double> parameters;
  const Burgers f{parameters.bind("viscosity", viscosity.data(), {cells})};
  Matrix<double> y0(1, cells);
  for (int i = 0; i < cells; ++i)
    y0(0, i) = 0.5 + std::sin(2 * std::numbers::pi * i * (is_stiff ? 1.0 / cells : 0.005));
  const std::vector times{0, is_stiff ? 0.3 : 60.0 / cells};
  const auto energy = [](Index /*row*/, int j, auto y) {
    auto sum = 0 * y[0];
    for (int i = 0; j > 0 && i < y.size(); ++i) sum += y[i] * y[i];
    return sum;
  };

  const Cpu cpu(1);
  const double before = peak_mebibytes();
  RowReport report;
  const double forward =
      median_seconds([&] { solve(cpu, f, parameters, y0, times, {.method = method}); });
  const double gradient = median_seconds([&] {
    report = loss_gradient(cpu, f, parameters, y0, times, energy, {.method = method}).reports[0];
  });
  std::cout << std::setprecision(3) << "| " << method.name << " | " << cells << " | "
            << report.steps << " | " << 1e3 * forward << " | " << gradient / forward << " | "
            << 1e9 * gradient / report.steps / cells << " | " << peak_mebibytes() - before << " |"
            << std::endl;  // NOLINT(*-avoid-endl): the process ends without flushing
}

}  // namespace
}  // namespace costate::bench

int main() {
  std::cout << "| Method | Cells | Steps | Solve, ms | Gradient, in solves | Gradient, ns a cell "
               "and step | MiB |\n"
               "|---|---|---|---|---|---|---|\n"
            << std::flush;
  for (const costate::Tableau* method : {&costate::dopri5, &costate::rosenbrock}) {
    for (const int cells : {200, 1000, 10000}) {
      // Each case has a process, so that its peak of memory is its own.
      if (fork() == 0) {
        costate::bench::measure(*method, cells);
        _exit(0);
      }
      if (int status = 0; wait(&status) < 0 || status != 0) return 1;
    }
  }
}
