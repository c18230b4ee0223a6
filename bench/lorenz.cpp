// Many short forward solves in double, beside Boost.Odeint on as many threads.

#include "lorenz.hpp"

#include <costate/sharding/solve.hpp>

#include "workloads.hpp"

namespace costate::bench {
namespace {

constexpr Index trajectories = 65'536;

struct LorenzRows {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 3;
  void operator()(auto /*t*/, auto y, auto rho, auto /*p*/, auto dy) const {
    lorenz_slope(y, rho[0], dy);
  }
};

Vector<double> lorenz_rhos() { return Vector<double>::LinSpaced(trajectories, 0, 21); }

/// The relative Euclidean error of every 64th end.
void report_lorenz_error(benchmark::State& state, const double* ends) {
  const Vector<double> rhos = lorenz_rhos();
  double difference = 0;
  double size = 0;
  for (Index row = 0; row < trajectories; row += 64) {
    const LorenzState exact = solve_lorenz_exactly(rhos[row]);
    difference += (Eigen::Vector3d(ends + 3 * row) - Eigen::Vector3d(exact.data())).squaredNorm();
    size += Eigen::Vector3d(exact.data()).squaredNorm();
  }
  state.counters["error"] = std::sqrt(difference / size);
}

void time_lorenz(benchmark::State& state, double tolerance) {
  const Cpu cpu;
  const Parameters<double> none;
  const Vector<double> rhos = lorenz_rhos();
  const Matrix<double> y0 = Eigen::RowVector3d(1, 0, 0).replicate(trajectories, 1);
  Matrix<double> ends;
  for ([[maybe_unused]] const auto iteration : state)
    ends =
        solve(cpu, LorenzRows{}, none, {y0, rhos}, {0, 1}, {.rtol = tolerance, .atol = tolerance})
            .final_y();
  report_lorenz_error(state, ends.data());
}

void time_lorenz_in_odeint(benchmark::State& state, double tolerance) {
  const Vector<double> rhos = lorenz_rhos();
  std::vector<LorenzState> ends(trajectories);
  for ([[maybe_unused]] const auto iteration : state)
    solve_lorenz_in_odeint({rhos.data(), ends.size()}, tolerance, Cpu::available_cores(), ends);
  report_lorenz_error(state, ends[0].data());
}

}  // namespace

void add_lorenz_cases(const Setup& setup) {
  const double tolerance = setup.tolerance.value_or(1e-8);
  add_case("lorenz/costate", [=](benchmark::State& state) { time_lorenz(state, tolerance); });
  add_case("lorenz/odeint",
           [=](benchmark::State& state) { time_lorenz_in_odeint(state, tolerance); });
}

}  // namespace costate::bench
