// Many short forward solves in double, beside Boost.Odeint on as many threads.

#include "lorenz_case.hpp"
#include "workloads.hpp"

namespace costate::bench {
namespace {

constexpr Index trajectories = 65'536;

void time_lorenz_in_odeint(benchmark::State& state, double tolerance) {
  const Vector<double> rhos = lorenz_rhos(trajectories);
  std::vector<LorenzState> ends(trajectories);
  for ([[maybe_unused]] const auto iteration : state)
    solve_lorenz_in_odeint({rhos.data(), ends.size()}, tolerance, Cpu::available_cores(), ends);
  report_lorenz_error(state, rhos, ends[0].data());
}

}  // namespace

void add_lorenz_cases(const Setup& setup) {
  const double tolerance = setup.tolerance.value_or(1e-8);
  add_case("lorenz/costate",
           [=](benchmark::State& state) { time_lorenz(state, Cpu(), trajectories, tolerance); });
  add_case("lorenz/odeint",
           [=](benchmark::State& state) { time_lorenz_in_odeint(state, tolerance); });
}

}  // namespace costate::bench
