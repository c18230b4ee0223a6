#pragma once

// A task is what a call does to each of its tiles. It is plain data whose pointers lead to one
// device's memory, so the same task runs on a CPU thread, in a kernel, or as a queue of kernels.
//
// A task derives from TaskBase and has a class `Work`, derived from WorkBase. `Work(arena, task)`
// lays out the memory for one tile, and `work.run(team, rows)` fills in its terms of the sums.

#include <costate/adjoint/cotangents.hpp>
#include <costate/dynamics/fields/any_field.hpp>
#include <costate/sharding/sums/binned_sum.hpp>
#include <costate/sharding/tiles/tile_rows.hpp>

#include <algorithm>

namespace costate::detail {

/// What is summed over all tiles: a gradient, and then a few statistics.
struct SumCounts {
  int gradient = 0;
  int statistics = 0;

  [[nodiscard]] COSTATE_HD std::size_t total() const {
    return static_cast<std::size_t>(gradient) + static_cast<std::size_t>(statistics);
  }
};

template <class T>
struct TaskBase {
  using Scalar = T;
  static constexpr bool has_field = false;  // If so, `with_field` gives the same task with another.

  ParameterView<T> parameters;
  SolverSettings<T> solver;
  AdjointSettings adjoint;
  SumCounts sums;
  bool keep_good_rows;
  Refinement::Settings refinement;
};

template <class T>
struct WorkBase {
  TileRows rows;
  SumCounts counts;
  T* gradient;
  double* statistics;

  COSTATE_HD WorkBase(Arena& arena, const TaskBase<T>& task)
      : rows(arena, task.keep_good_rows, task.refinement),
        counts(task.sums),
        gradient(arena.array<T>(static_cast<std::size_t>(counts.gradient))),
        statistics(arena.array<double>(static_cast<std::size_t>(counts.statistics))) {}

  COSTATE_HD void clear_gradient(Team auto team) const {
    team.for_each_index(counts.gradient, Clear{}, gradient);
  }
};

/// What one team has gathered from its tiles.
struct Accumulator {
  BinnedSums sums;
  Failure* failure;
  /// If it is set, the tile's gradient goes here, and `sums` has only the statistics.
  void* terms = nullptr;
};

struct AddTerm {
  template <class T>
  COSTATE_HD void operator()(int i, BinnedSums sums, int first, const T* terms) const {
    sums[static_cast<std::size_t>(first) + static_cast<std::size_t>(i)].add(terms[i]);
  }
};

struct KeepTerm {
  template <class T>
  COSTATE_HD void operator()(int i, T* to, const T* terms, bool are_valid) const {
    to[i] = are_valid ? terms[i] : T(0);
  }
};

/// What `AddTerm` or `KeepTerm` does, for a whole gradient on the CPU.
struct TakeTerms {
  template <class T>
  COSTATE_HD void operator()([[maybe_unused]] const Accumulator& to,
                             [[maybe_unused]] const T* terms, [[maybe_unused]] int count,
                             [[maybe_unused]] bool are_valid) const {
#ifndef __CUDA_ARCH__
    if (T* const kept = static_cast<T*>(to.terms)) {
      are_valid ? std::copy_n(terms, count, kept) : std::fill_n(kept, count, T(0));
    } else if (are_valid) {
      to.sums.add(terms, static_cast<std::size_t>(count));
    }
#endif
  }
};

template <class Work>
COSTATE_HD void run_tile(Team auto team, Work& work, const RowRange& range,
                         const Accumulator& accumulator) {
  work.rows.start(team, range);
  const bool has_sums = work.run(team, range);
  const int first_statistic = accumulator.terms != nullptr ? 0 : work.counts.gradient;
  if constexpr (decltype(team)::has_packs) {
    team.once(TakeTerms{}, accumulator, work.gradient, work.counts.gradient, has_sums);
  } else if (accumulator.terms != nullptr) {
    team.for_each_index(work.counts.gradient, KeepTerm{},
                        static_cast<decltype(work.gradient)>(accumulator.terms), work.gradient,
                        has_sums);
  } else if (has_sums) {
    team.for_each_index(work.counts.gradient, AddTerm{}, accumulator.sums, 0, work.gradient);
  }
  if (has_sums) {
    team.for_each_index(work.counts.statistics, AddTerm{}, accumulator.sums, first_statistic,
                        work.statistics);
  }
  work.rows.note_failure(team, range, accumulator.failure);
}

/// The form of `task` for a team that the host drives. It may refer to `task`.
template <class SomeTeam, class Task>
auto driven_by_host(const Task& task) {
  if constexpr (Task::has_field) {
    return task.with_field(
        erased<typename Task::Scalar, SomeTeam, Task::differentiable>(task.field));
  } else {
    return task;
  }
}

template <class Task>
Footprint footprint(const Task& task, int lanes, SharedMemory shared_memory = {}) {
  Arena arena(nullptr, lanes, shared_memory);
  lay_out<typename Task::Work>(arena, task);
  return arena.used();
}

}  // namespace costate::detail
