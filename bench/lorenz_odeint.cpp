// The peer's side, in a file of its own so that it can have -O3.

#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "lorenz.hpp"

namespace costate::bench {
namespace {

template <class Stepper>
LorenzState lorenz_end(double rho, double tolerance) {
  namespace odeint = boost::numeric::odeint;
  LorenzState state{1, 0, 0};
  const auto system = [rho](const LorenzState& y, LorenzState& dy, double) {
    lorenz_slope(y, rho, dy);
  };
  odeint::integrate_adaptive(odeint::make_controlled(tolerance, tolerance, Stepper()), system,
                             state, 0.0, 1.0, 0.01);
  return state;
}

}  // namespace

void solve_lorenz_in_odeint(std::span<const double> rhos, double tolerance, int threads,
                            std::span<LorenzState> ends) {
  constexpr std::size_t turn = 64;
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (std::size_t first = next.fetch_add(turn); first < rhos.size();
         first = next.fetch_add(turn)) {
      for (std::size_t i = first; i < std::min(first + turn, rhos.size()); ++i)
        ends[i] =
            lorenz_end<boost::numeric::odeint::runge_kutta_dopri5<LorenzState>>(rhos[i], tolerance);
    }
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work);
  work();
}

LorenzState solve_lorenz_exactly(double rho) {
  return lorenz_end<boost::numeric::odeint::runge_kutta_fehlberg78<LorenzState>>(rho, 1e-14);
}

}  // namespace costate::bench
