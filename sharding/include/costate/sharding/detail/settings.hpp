#pragma once

// Checks a caller's options and times, and turns them into what the solver and adjoints take.

#include <costate/adjoint/detail/pullback.hpp>
#include <costate/errors.hpp>
#include <costate/sharding/options.hpp>

#include <cstddef>
#include <span>

namespace costate::detail {

template <class T>
SolverSettings solver_settings(const Options& options, const char* operation) {
  const Tableau& method = options.method;
  require(is_well_formed(method), operation, ": the tableau '", method.name,
          "' is not that of an explicit method with nodes in [0, 1] and at most ",
          Tableau::max_points, " points.");
  require(options.steps >= 0, operation, ": steps is ", options.steps, "; it cannot be negative.");
  require(options.steps > 0 || method.embedded_order > 0, operation, ": ", method.name,
          " has no error estimate. Set steps, or use an adaptive method such as dopri5.");
  require(is_finite(options.rtol) && options.rtol > 0, operation, ": rtol is ", options.rtol,
          "; it must be positive and finite.");
  require(is_finite(options.atol) && options.atol > 0, operation, ": atol is ", options.atol,
          "; it must be positive and finite.");
  require(options.steps > 0 || options.rtol >= 0.5 * epsilon<T>, operation, ": rtol is ",
          options.rtol, ", finer than ", sizeof(T) == 4 ? "float" : "double", " resolves. Raise it",
          sizeof(T) == 4 ? ", or solve in double." : ".");
  require(options.max_steps > 0, operation, ": max_steps is ", options.max_steps,
          "; it must be positive.");
  require(is_finite(options.first_step) && options.first_step >= 0, operation, ": first_step is ",
          options.first_step, "; give its size without a sign, or 0 to have it chosen.");
  require(is_finite(options.longest_step) && options.longest_step >= 0, operation,
          ": longest_step is ", options.longest_step,
          "; give its size without a sign, or 0 for no limit.");
  require(options.tile_rows >= 0 && options.tile_rows <= 65536, operation, ": tile_rows is ",
          options.tile_rows, "; it must be from 1 to 65536, or 0 to have it chosen.");
  return {method,
          {options.rtol, options.atol, options.steps, options.max_steps, method.embedded_order,
           options.longest_step},
          options.first_step};
}

inline AdjointSettings adjoint_settings(const Options& options, const char* operation) {
  require(is_finite(options.max_drift) && options.max_drift >= 0, operation, ": max_drift is ",
          options.max_drift, "; it must be finite and not negative.");
  const Adjoint usual = options.steps > 0 ? Adjoint::discrete : Adjoint::checkpointed;
  return {options.adjoint == Adjoint::automatic ? usual : options.adjoint, options.seminorm,
          options.max_drift > 0 ? options.max_drift : 1 / sqrt(options.rtol),
          options.memory_per_row};
}

inline void check_times(std::span<const double> times, int fixed_steps, const char* operation) {
  require(times.size() >= 2, operation, ": times needs the start and at least one more; it has ",
          times.size(), ".");
  for (std::size_t j = 0; j < times.size(); ++j) {
    require(is_finite(times[j]), operation, ": times[", j, "] is not finite.");
  }
  const double span = times.back() - times.front();
  require(is_finite(span), operation, ": the times span more than a double can hold.");
  for (std::size_t j = 1; j < times.size(); ++j) {
    require(span >= 0 ? times[j] >= times[j - 1] : times[j] <= times[j - 1], operation,
            ": times must be sorted, up or down, but times[", j - 1, "] is ", times[j - 1],
            " and times[", j, "] is ", times[j], ".");
  }
  const double resolution = Controller::resolution(fabs(times.front()) + fabs(times.back()));
  require(fixed_steps == 0 || span == 0 || fabs(span) / fixed_steps > 4 * resolution, operation,
          ": ", fixed_steps, " steps from ", times.front(), " to ", times.back(),
          " are too short for a double to tell apart. Take fewer, or shift the times toward 0.");
}

}  // namespace costate::detail
