#pragma once

// The workload lorenz in costate, on any devices.

#include <benchmark/benchmark.h>

#include <costate/sharding/solve.hpp>

#include "lorenz.hpp"

namespace costate::bench {

struct LorenzRows {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 3;
  COSTATE_HD void operator()(auto /*t*/, auto y, auto rho, auto /*p*/, auto dy) const {
    lorenz_slope(y, rho[0], dy);
  }
};

inline Vector<double> lorenz_rhos(Index rows) { return Vector<double>::LinSpaced(rows, 0, 21); }

/// The relative Euclidean error of about a thousand of the ends.
inline void report_lorenz_error(benchmark::State& state, const Vector<double>& rhos,
                                const double* ends) {
  double difference = 0;
  double size = 0;
  for (Index row = 0; row < rhos.size(); row += std::max<Index>(1, rhos.size() / 1024)) {
    const LorenzState exact = solve_lorenz_exactly(rhos[row]);
    difference += (Eigen::Vector3d(ends + 3 * row) - Eigen::Vector3d(exact.data())).squaredNorm();
    size += Eigen::Vector3d(exact.data()).squaredNorm();
  }
  state.counters["error"] = std::sqrt(difference / size);
}

template <class Devices>
void time_lorenz(benchmark::State& state, const Devices& devices, Index rows, double tolerance) {
  const Parameters<double> none;
  const Vector<double> rhos = lorenz_rhos(rows);
  const Matrix<double> y0 = Eigen::RowVector3d(1, 0, 0).replicate(rows, 1);
  const Options options{.rtol = tolerance, .atol = tolerance};
  const auto run = [&] {
    return solve(devices, LorenzRows{}, none, {y0, rhos}, {0, 1}, options).final_y();
  };
  Matrix<double> ends = run();
  for ([[maybe_unused]] const auto iteration : state) ends = run();
  report_lorenz_error(state, rhos, ends.data());
}

}  // namespace costate::bench
