#pragma once

// The trail hands back the steps of a forward solve in reverse order. A round is one attempt by
// every moving row. The latest rounds stay in memory; earlier ones are replayed from checkpoints.
// A replay repeats the same arithmetic, so the memory budget never changes a gradient's bits.

#include <costate/adjoint/detail/checkpoint_schedule.hpp>
#include <costate/solvers/detail/forward_solve.hpp>

#include <cstddef>

namespace costate::detail {

template <class T, class Dynamics>
class Trail {
 public:
  COSTATE_HD Trail(Arena& arena, const ForwardSolve<T, Dynamics>& forward, bool keep_tapes,
                   std::size_t memory_per_row)
      : lanes_(arena.lanes()),
        keep_tapes_(keep_tapes),
        step_bytes_(measure_step(forward)),
        checkpoint_bytes_(measure<Progress<T>>(lanes_, forward.sizes().state)),
        window_(window_for(memory_per_row)),
        schedule_(window_),
        opening_(forward.make_step(arena, keep_tapes, /*points=*/2)),
        checkpoints_(arena.array<std::byte>(checkpoint_bytes_ * CheckpointSchedule::slots)),
        steps_(arena.array<std::byte>(step_bytes_ * static_cast<std::size_t>(window_))) {}

  /// Runs the forward solve and remembers it.
  COSTATE_HD void record(Team auto team, const ForwardSolve<T, Dynamics>& forward) {
    schedule_ = CheckpointSchedule(window_);
    forward.begin(team, opening_);
    for (rounds_ = 0; forward.moving(team); ++rounds_) {
      save(team, forward, schedule_.advance(rounds_));
      forward.attempt(team, step(forward, rounds_));
    }
    forward.finish(team);
    oldest_held_ = rounds_ - window_;
  }

  [[nodiscard]] COSTATE_HD int rounds() const { return rounds_; }
  /// Holds the evaluation at t0 as its point 0.
  [[nodiscard]] COSTATE_HD const Step<T>& opening() const { return opening_; }

  /// The step of round `target`. Rounds must be asked for in descending order.
  COSTATE_HD Step<T> recall(Team auto team, const ForwardSolve<T, Dynamics>& forward, int target) {
    if (target < oldest_held_) {
      const auto start = schedule_.rewind(target);
      forward.progress().copy_from(team, checkpoint(forward, start.slot));
      for (int round = start.round; round <= target; ++round) {
        save(team, forward, schedule_.replay(round, target));
        forward.attempt(team, step(forward, round));
      }
      oldest_held_ = larger(start.round, target + 1 - window_);
    }
    return step(forward, target);
  }

 private:
  [[nodiscard]] COSTATE_HD std::size_t measure_step(
      const ForwardSolve<T, Dynamics>& forward) const {
    Arena arena = Arena::measuring(lanes_);
    forward.make_step(arena, keep_tapes_);
    return arena.used();
  }

  [[nodiscard]] COSTATE_HD int window_for(std::size_t memory_per_row) const {
    // A longer window would save at most one replay, and reserve memory that few solves touch.
    constexpr std::size_t longest = 1024;
    const std::size_t fitting = memory_per_row / (step_bytes_ / static_cast<std::size_t>(lanes_));
    return static_cast<int>(larger(std::size_t{1}, smaller(fitting, std::size_t{longest})));
  }

  [[nodiscard]] COSTATE_HD Step<T> step(const ForwardSolve<T, Dynamics>& forward, int round) const {
    Arena arena(steps_ + step_bytes_ * static_cast<std::size_t>(round % window_), lanes_);
    return forward.make_step(arena, keep_tapes_);
  }

  [[nodiscard]] COSTATE_HD Progress<T> checkpoint(const ForwardSolve<T, Dynamics>& forward,
                                                  int slot) const {
    Arena arena(checkpoints_ + checkpoint_bytes_ * static_cast<std::size_t>(slot), lanes_);
    return {arena, forward.sizes().state};
  }

  COSTATE_HD void save(Team auto team, const ForwardSolve<T, Dynamics>& forward, int slot) const {
    if (slot != CheckpointSchedule::none)
      checkpoint(forward, slot).copy_from(team, forward.progress());
  }

  int lanes_;
  bool keep_tapes_;
  std::size_t step_bytes_;
  std::size_t checkpoint_bytes_;
  int window_;
  CheckpointSchedule schedule_;
  Step<T> opening_;
  std::byte* checkpoints_;
  std::byte* steps_;
  int rounds_ = 0;
  int oldest_held_ = 0;
};

}  // namespace costate::detail
