#pragma once

// The Lorenz system from (1, 0, 0) over [0, 1], for many values of rho.

#include <costate/config.hpp>

#include <array>
#include <span>

namespace costate::bench {

using LorenzState = std::array<double, 3>;

COSTATE_HD inline void lorenz_slope(const auto& y, const auto& rho, auto& dy) {
  dy[0] = 10 * (y[1] - y[0]);
  dy[1] = y[0] * (rho - y[2]) - y[1];
  dy[2] = y[0] * y[1] - 8.0 / 3 * y[2];
}

/// With Odeint's Dopri5. Neighbouring values take about as long, so threads take turns.
void solve_lorenz_in_odeint(std::span<const double> rhos, double tolerance, int threads,
                            std::span<LorenzState> ends);

/// With Odeint's Fehlberg 7(8), to rounding.
LorenzState solve_lorenz_exactly(double rho);

}  // namespace costate::bench
