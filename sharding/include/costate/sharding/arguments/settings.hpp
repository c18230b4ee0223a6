#pragma once

// Checks a caller's options and times, and turns them into what the solver and adjoints take.

#include <costate/adjoint/cotangents.hpp>
#include <costate/errors.hpp>
#include <costate/sharding/arguments/options.hpp>
#include <costate/sharding/arguments/times.hpp>
#include <costate/sharding/tiles/refinement.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

namespace costate::detail {

/// Below this, step control would take TF32's rounding for error, and ask for ever shorter steps.
inline constexpr double finest_tf32_rtol = 1e-4;

inline bool is_adaptive(const Options& options) {
  return options.steps == 0 && options.grid.empty();
}

inline Controller controller_for(const Options& options, const char* operation) {
  const auto require_size = [&](double value, const char* name, const char* zero) {
    require(is_finite(value) && value >= 0, operation, ": ", name, " is ", value,
            "; give its size without a sign, or 0 ", zero, ".");
  };
  require(options.steps >= 0, operation, ": steps is ", options.steps, "; it cannot be negative.");
  require(options.steps == 0 || options.grid.empty(), operation,
          ": both steps and grid are set. Set one.");
  require(!is_adaptive(options) || options.method.embedded_order > 0, operation, ": ",
          options.method.name,
          " has no error estimate. Set steps or grid, or use an adaptive method such as dopri5.");
  require(options.max_steps > 0, operation, ": max_steps is ", options.max_steps,
          "; it must be positive.");
  require_size(options.first_step, "first_step", "to have it chosen");
  require_size(options.longest_step, "longest_step", "for no limit");
  require_size(options.shortest_step, "shortest_step", "for no limit");
  require(options.longest_step == 0 || options.shortest_step <= options.longest_step, operation,
          ": shortest_step is ", options.shortest_step, ", but longest_step is ",
          options.longest_step, ".");
  require(is_finite(options.pcoeff + options.icoeff) && options.pcoeff >= 0 && options.icoeff > 0 &&
              2 * options.pcoeff + options.icoeff < 2,
          operation, ": pcoeff is ", options.pcoeff, " and icoeff is ", options.icoeff,
          ". Control is stable only for pcoeff >= 0, icoeff > 0 and 2 pcoeff + icoeff < 2.");
  require(!options.refine ||
              (is_adaptive(options) && options.atol == unset_atol && options.atols.empty()),
          operation, ": refine needs adaptive steps, and an atol that is not set.");
  require(options.tile_rows >= 0 && options.tile_rows <= 65536, operation, ": tile_rows is ",
          options.tile_rows, "; it must be from 1 to 65536, or 0 to have it chosen.");
  // With a grid the controller plans a single step, which Grid shortens each time.
  return {options.grid.empty() ? options.steps : 1,
          options.max_steps,
          1.0 / error_power(options.method),
          options.longest_step,
          options.shortest_step,
          options.pcoeff,
          options.icoeff};
}

template <class T>
Tolerance<T> checked_tolerance(double rtol, double atol, bool adaptive, const char* operation) {
  require(is_finite(rtol) && rtol > 0, operation, ": rtol is ", rtol,
          "; it must be positive and finite.");
  require(is_finite(atol) && atol > 0, operation, ": atol is ", atol,
          "; it must be positive and finite.");
  require(!adaptive || rtol >= 0.5 * epsilon<T>, operation, ": rtol is ", rtol, ", finer than ",
          sizeof(T) == 4 ? "float" : "double", " resolves. Raise it",
          sizeof(T) == 4 ? ", or solve in double." : ".");
  return Tolerance<T>::of(rtol, atol);
}

inline double strictest(double usual, const std::vector<double>& each) {
  return each.empty() ? usual : std::ranges::min(each);
}

inline bool follows_sizes(const Options& options) {
  return is_adaptive(options) && options.atol == unset_atol && options.atols.empty();
}

template <class T>
Refinement::Settings refinement_for(const Options& options) {
  const bool unset = options.rtol == unset_rtol && options.rtols.empty();
  // The error estimate of a stiff column holds the state's rounding, however short the step.
  const double finest_in_float = options.method.stiff != nullptr ? 2e-6 : 1e-7;
  return {follows_sizes(options) && (unset || options.refine), is_adaptive(options),
          unset ? usual_rtol : strictest(options.rtol, options.rtols),
          sizeof(T) == 4 ? finest_in_float : 1e-13};
}

/// Empty unless the columns have tolerances of their own. Each is repeated for its `parts`.
template <class T>
std::vector<Tolerance<T>> column_tolerances(const Options& options, std::size_t columns,
                                            std::size_t parts, const char* operation) {
  std::vector<Tolerance<T>> result;
  if (options.rtols.empty() && options.atols.empty()) return result;
  for (const auto* list : {&options.rtols, &options.atols}) {
    require(list->empty() || list->size() == columns, operation, ": ",
            list == &options.rtols ? "rtols" : "atols", " has ", list->size(),
            " values, but y0 has ", columns, " columns.");
  }
  for (std::size_t i = 0; i < columns; ++i) {
    result.insert(result.end(), parts,
                  checked_tolerance<T>(options.rtols.empty() ? options.rtol : options.rtols[i],
                                       options.atols.empty() ? options.atol : options.atols[i],
                                       is_adaptive(options), operation));
  }
  return result;
}

inline AdjointSettings adjoint_settings(const Options& options, const char* operation) {
  require(is_finite(options.max_drift) && options.max_drift >= 0, operation, ": max_drift is ",
          options.max_drift, "; it must be finite and not negative.");
  const Adjoint usual = is_adaptive(options) ? Adjoint::checkpointed : Adjoint::discrete;
  const double rtol = options.rtols.empty() ? options.rtol : std::ranges::max(options.rtols);
  return {options.adjoint == Adjoint::automatic ? usual : options.adjoint, options.seminorm,
          options.max_drift > 0 ? options.max_drift : 1 / sqrt(rtol), options.memory_per_row};
}

/// Checks one list of `times`, which `name` describes.
inline void check_list(const TimeLists& times, Index row, const char* name, int fixed_steps,
                       const char* operation, bool can_stop) {
  const auto reject = [&](std::initializer_list<Printable> parts) {
    refuse({operation, ": ", times.shared() ? "" : message("in row ", row, ", "), joined(parts)});
  };
  const int last = times.last_of(row);
  if (last < 0) reject({name, " is empty."});
  const double start = times.at(row, 0);
  const double end = times.at(row, last);
  const bool endless = last > 0 && can_stop && fixed_steps == 0 && is_infinite(end);
  for (int j = 0; j <= last - (endless ? 1 : 0); ++j) {
    if (is_finite(times.at(row, j))) continue;
    reject({name, "[", j, "] is not finite.",
            j == last && is_infinite(end)
                ? " An infinite end needs adaptive steps and a System with stop_when."
                : ""});
  }
  if (!endless && !is_finite(end - start))
    reject({"the ", name, " span more than a double can hold."});
  for (int j = 1; j <= last; ++j) {
    const double before = times.at(row, j - 1);
    const double t = times.at(row, j);
    if (end >= start ? t >= before : t <= before) continue;
    reject({name, " must be monotonic, up or down, but ", name, "[", j - 1, "] is ", before,
            " and ", name, "[", j, "] is ", t, "."});
  }
  const double resolution = Controller::resolution(fabs(start) + fabs(end));
  if (fixed_steps > 0 && start != end && fabs(end - start) / fixed_steps <= 4 * resolution) {
    reject({fixed_steps, " steps from ", start, " to ", end,
            " are too short for a double to tell apart. Take fewer, or shift the times toward 0."});
  }
}

inline void check_times(const TimeLists& times, Index rows, const char* name, int fixed_steps,
                        const char* operation, bool can_stop = false) {
  require(times.shared() || times.values().rows() == rows, operation, ": y0 has ", rows,
          " rows, but there are ", times.values().rows(), " lists of ", name, ".");
  for (Index row = 0; row < times.values().rows(); ++row)
    check_list(times, row, name, fixed_steps, operation, can_stop);
}

inline void check_grid(const std::vector<double>& grid, const TimeLists& times,
                       const char* operation) {
  for (std::size_t k = 0; k < grid.size(); ++k) {
    require(is_finite(grid[k]), operation, ": grid[", k, "] is not finite.");
    require(k == 0 || grid[k] >= grid[k - 1], operation, ": the grid must ascend, but grid[", k,
            "] is below the time before it.");
  }
  for (Index row = 0; !grid.empty() && row < times.values().rows(); ++row) {
    const double start = times.at(row, 0);
    const double end = times.at(row, times.last_of(row));
    // A grid that was summed up may fall short by its rounding.
    const double slack = 1e-9 * (grid.back() - grid.front());
    require(
        std::min(start, end) >= grid.front() - slack && std::max(start, end) <= grid.back() + slack,
        operation, ": row ", row, " is solved from ", start, " to ", end,
        ", but the grid goes only from ", grid.front(), " to ", grid.back(), ".");
  }
}

}  // namespace costate::detail
