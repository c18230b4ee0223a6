#pragma once

// The derivatives of the stiff problems, written out for the peers. Each function calls
// `entry(i, j, value)` for the derivative of dy[i] by y[j], or by rate j.

#include "stiff_problems.hpp"

namespace costate::stiff_problems {

void by_state(const Robertson& /*f*/, const double* y, const double* k, const auto& entry) {
  entry(0, 0, -k[0]);
  entry(0, 1, k[2] * y[2]);
  entry(0, 2, k[2] * y[1]);
  entry(1, 0, k[0]);
  entry(1, 1, -k[2] * y[2] - 2 * k[1] * y[1]);
  entry(1, 2, -k[2] * y[1]);
  entry(2, 1, 2 * k[1] * y[1]);
}

void by_rates(const Robertson& /*f*/, const double* y, const auto& entry) {
  entry(0, 0, -y[0]);
  entry(1, 0, y[0]);
  entry(1, 1, -y[1] * y[1]);
  entry(2, 1, y[1] * y[1]);
  entry(0, 2, y[1] * y[2]);
  entry(1, 2, -y[1] * y[2]);
}

void by_state(const Hires& /*f*/, const double* y, const double* k, const auto& entry) {
  entry(0, 0, -k[1]);
  entry(0, 1, 0.43);
  entry(0, 2, k[2]);
  entry(1, 0, k[1]);
  entry(1, 1, -8.75);
  entry(2, 2, -10.03);
  entry(2, 3, 0.43);
  entry(2, 4, 0.035);
  entry(3, 1, k[2]);
  entry(3, 2, k[1]);
  entry(3, 3, -1.12);
  entry(4, 4, -1.745);
  entry(4, 5, 0.43);
  entry(4, 6, 0.43);
  entry(5, 3, 0.69);
  entry(5, 4, k[1]);
  entry(5, 5, -k[0] * y[7] - 0.43);
  entry(5, 6, 0.69);
  entry(5, 7, -k[0] * y[5]);
  for (const int i : {6, 7}) {
    const double sign = i == 6 ? 1 : -1;
    entry(i, 5, sign * k[0] * y[7]);
    entry(i, 6, sign * -1.81);
    entry(i, 7, sign * k[0] * y[5]);
  }
}

void by_rates(const Hires& /*f*/, const double* y, const auto& entry) {
  entry(5, 0, -y[5] * y[7]);
  entry(6, 0, y[5] * y[7]);
  entry(7, 0, -y[5] * y[7]);
  entry(0, 1, -y[0]);
  entry(1, 1, y[0]);
  entry(3, 1, y[2]);
  entry(5, 1, y[4]);
  entry(0, 2, y[2]);
  entry(3, 2, y[1]);
}

inline constexpr int brusselator_size = 2 * Brusselator::points;
inline constexpr double brusselator_grid = (Brusselator::points + 1) * (Brusselator::points + 1);

void by_state(const Brusselator& /*f*/, const double* y, const double* k, const auto& entry) {
  const double diffusion = k[2] * brusselator_grid;
  for (int i = 0; i < brusselator_size; i += 2) {
    const double by_u = 2 * y[i] * y[i + 1] - k[1];
    entry(i, i, by_u - 1 - 2 * diffusion);
    entry(i, i + 1, y[i] * y[i]);
    entry(i + 1, i, -by_u);
    entry(i + 1, i + 1, -y[i] * y[i] - 2 * diffusion);
  }
  for (int i = 2; i < brusselator_size; ++i) {
    entry(i, i - 2, diffusion);
    entry(i - 2, i, diffusion);
  }
}

void by_rates(const Brusselator& /*f*/, const double* y, const auto& entry) {
  for (int i = 0; i < brusselator_size; ++i) {
    const double outside = i % 2 == 0 ? 1 : 3;
    const double sides =
        (i >= 2 ? y[i - 2] : outside) + (i + 2 < brusselator_size ? y[i + 2] : outside);
    entry(i, 2, brusselator_grid * (sides - 2 * y[i]));
    if (i % 2 == 1) continue;
    entry(i, 0, 1.0);
    entry(i, 1, -y[i]);
    entry(i + 1, 1, y[i]);
  }
}

/// The dynamics on plain arrays.
template <class F>
void evaluate(const F& f, const double* y, const double* k, double* dy) {
  f(0.0, y, [k](Param /*block*/, int i) { return k[i]; }, dy);
}

}  // namespace costate::stiff_problems
