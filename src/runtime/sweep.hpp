#pragma once

// What the program's benchmark and the Google Benchmarks have in common.

#include <costate/solvers/methods.hpp>

#include <array>
#include <vector>

#include "runtime/solver_choices.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

/// Those that a benchmark compares, unless it is told which.
inline constexpr std::array methods{&dopri5, &tsit5, &rk4, &euler};

/// Enough for 15 tiles on every multiprocessor of an H100.
inline constexpr Index rows_to_fill_gpus = 65'536;

/// Powers of two, and the limit itself.
inline std::vector<int> worker_counts(int limit) {
  std::vector<int> counts;
  for (int count = 1; count < limit; count *= 2) counts.push_back(count);
  counts.push_back(limit);
  return counts;
}

/// The gradient of a solve in double at a tight tolerance.
template <class T>
FlowGradient<double> reference_gradient(const Workers& workers, const Flow<T>& flow,
                                        const Matrix<double>& data, FlowOptions options) {
  options.solver = {.rtol = 1e-8,
                    .atol = 1e-8,
                    .adjoint = Adjoint::discrete,
                    .memory_per_row = options.solver.memory_per_row,
                    .allow_discontinuous = options.solver.allow_discontinuous};
  return workers.loss_gradient(flow.template copy<double>(), data, options);
}

template <class T>
double relative_error(const FlowGradient<T>& gradient, const Vector<double>& reference) {
  return (gradient.flat().template cast<double>() - reference).norm() / reference.norm();
}

}  // namespace costate::program
