// The peak memory of a gradient as its steps grow a hundredfold. Each case runs in a process of its
// own, and reports how far the solve raised that process's peak of resident memory. Linux only.

#include <costate/sharding/solve.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iomanip>
#include <iostream>

#include "runtime/solves.hpp"

namespace costate::bench {
namespace {

constexpr int rows = 32;  // One tile.
constexpr int size = 16;
constexpr std::size_t budget = std::size_t{256} << 10;

/// Pairs of columns that turn at rate a.
struct Rotations {
  Param a;

  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    for (int i = 0; i < size; i += 2) {
      dy[i] = p[a] * y[i + 1];
      dy[i + 1] = -p[a] * y[i];
    }
  }
};

/// Anonymous memory never shrinks during a solve whose devices stay alive, so this is its peak.
double resident_kib() {
  std::ifstream status("/proc/self/smaps_rollup");
  std::string word;
  while (status >> word && word != "Anonymous:") continue;
  double kib = 0;
  if (!(status >> kib)) throw FileError("/proc/self/smaps_rollup: it gives no resident size.");
  return kib;
}

void measure(const char* name, Adjoint adjoint, double horizon) {
  const Cpu devices(1);
  Parameters<double> parameters;
  const Rotations f{parameters.add("a", 1)};
  const Matrix<double> y0 = Matrix<double>::Ones(rows, size);
  const auto loss = [](Index /*row*/, int j, auto y) { return j * y[0]; };

  const double before = resident_kib();
  const auto gradient =
      loss_gradient(devices, f, parameters, y0, {0, horizon}, loss,
                    {.rtol = 1e-8, .atol = 1e-8, .adjoint = adjoint, .memory_per_row = budget});
  const double used = resident_kib() - before;

  // y[0] = cos(a t) + sin(a t), whose derivative by a swings with an amplitude of sqrt(2) t.
  const double exact = horizon * (cos(horizon) - sin(horizon));
  const double error = fabs(gradient[f.a].value() / rows - exact) / (sqrt(2) * horizon);
  std::cout << std::setw(13) << name << std::setw(8) << gradient.reports[0].steps << std::setw(12)
            << std::lround(used / rows) << std::setw(10) << std::setprecision(2) << error
            << std::setw(10) << error / gradient.reports[0].steps << '\n';
}

int run() {
  std::cout << "The budget is " << (budget >> 10) << " KiB a row.\n"
            << "      adjoint   steps   KiB a row     error    a step\n";
  for (const auto& [name, adjoint] : {std::pair{"backsolve", Adjoint::backsolve},
                                      {"checkpointed", Adjoint::checkpointed},
                                      {"discrete", Adjoint::discrete}}) {
    for (const double horizon : {5, 50, 500}) {
      std::cout.flush();
      const pid_t child = fork();
      if (child == 0) {
        measure(name, adjoint, horizon);
        return 0;
      }
      int status = 1;
      if (child < 0 || waitpid(child, &status, 0) != child || status != 0) return 1;
    }
  }
  return 0;
}

}  // namespace
}  // namespace costate::bench

int main() try { return costate::bench::run(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
