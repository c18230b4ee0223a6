#pragma once

// Gives the steps of a forward solve back in reverse order. In one attempt, every moving row of the
// tile tries a step. The latest attempts stay in memory; earlier ones are replayed from
// checkpoints. A replay repeats the same arithmetic, so the memory budget never changes a
// gradient's bits.

#include <costate/adjoint/checkpoint_schedule.hpp>
#include <costate/dynamics/solve/forward_solve.hpp>

#include <cstddef>

namespace costate::detail {

template <class T, class Dynamics>
class Checkpoints {
 public:
  using Forward = ForwardSolve<T, Dynamics>;

  /// The budget also covers all that the arena has dealt since it stood at `budget_from`.
  COSTATE_OUTLINED COSTATE_HD Checkpoints(Arena& arena, const Forward& forward, bool keep_tapes,
                                          std::size_t memory_per_row, std::size_t budget_from,
                                          int longest_window)
      : lanes_(arena.lanes()),
        keep_tapes_(keep_tapes),
        step_bytes_(measure_step(forward)),
        checkpoint_bytes_(measure_checkpoint(forward)),
        opening_(forward.make_opening(arena, keep_tapes)),
        current_(opening_),
        slots_(arena.array<std::byte>(checkpoint_bytes_ * CheckpointSchedule::slots)),
        window_(window_for(memory_per_row, arena.used().main - budget_from, longest_window)),
        schedule_(window_),
        steps_(arena.array<std::byte>(step_bytes_ * static_cast<std::size_t>(window_))) {}

  /// Runs the forward solve and remembers it.
  COSTATE_HD void record(Team auto team, const Forward& forward) {
    forward.begin(team, opening_);
    int attempt = 0;
    for (; forward.continues(team, attempt); ++attempt) {
      team.once(Advance{}, *this, forward, attempt);
      take_attempt(team, forward);
      forward.save_outputs(team, current_);
    }
    forward.finish(team, opening_);
    team.once(Close{}, *this, attempt);
  }

  [[nodiscard]] COSTATE_HD int attempts() const { return attempts_; }
  /// Holds the evaluation at t0 as its stage 0.
  [[nodiscard]] COSTATE_HD const Step<T>& opening() const { return opening_; }

  /// The step of attempt `target`, until the next call. Attempts must be asked for in descending
  /// order.
  COSTATE_HD const Step<T>& replay(Team auto team, const Forward& forward, int target) {
    team.cut();
    if (target < oldest_held_) {
      team.once(Rewind{}, *this, target);
      forward.progress().copy_from(team, checkpoint(forward, replay_from_.slot));
      for (int attempt = replay_from_.attempt; attempt <= target; ++attempt) {
        team.once(Replay{}, *this, forward, attempt, target);
        take_attempt(team, forward);
        team.cut();
      }
    }
    team.once(Select{}, *this, forward, target);
    return current_;
  }

 private:
  struct Select {
    COSTATE_HD void operator()(Checkpoints& self, const Forward& forward, int attempt) const {
      const auto slot = static_cast<std::size_t>(attempt % self.window_);
      Arena arena(self.steps_ + self.step_bytes_ * slot, self.lanes_);
      self.current_ = forward.make_step(arena, self.keep_tapes_);
    }
  };

  struct Advance {
    COSTATE_HD void operator()(Checkpoints& self, const Forward& forward, int attempt) const {
      Select{}(self, forward, attempt);
      if (attempt == 0) self.schedule_ = CheckpointSchedule(self.window_);
      self.slot_to_save_ = self.schedule_.advance(attempt);
    }
  };

  struct Close {
    COSTATE_HD void operator()(Checkpoints& self, int attempts) const {
      self.attempts_ = attempts;
      self.oldest_held_ = attempts - self.window_;
    }
  };

  struct Rewind {
    COSTATE_HD void operator()(Checkpoints& self, int target) const {
      self.replay_from_ = self.schedule_.rewind(target);
      self.oldest_held_ = larger(self.replay_from_.attempt, target + 1 - self.window_);
    }
  };

  struct Replay {
    COSTATE_HD void operator()(Checkpoints& self, const Forward& forward, int attempt,
                               int target) const {
      Select{}(self, forward, attempt);
      self.slot_to_save_ = self.schedule_.replay(attempt, target);
    }
  };

  [[nodiscard]] COSTATE_HD std::size_t measure_step(const Forward& forward) const {
    Arena arena = Arena::measuring(lanes_);
    forward.make_step(arena, keep_tapes_);
    return arena.used().main;
  }

  [[nodiscard]] COSTATE_HD std::size_t measure_checkpoint(const Forward& forward) const {
    Arena arena = Arena::measuring(lanes_);
    [[maybe_unused]] const Progress<T> measured(arena, forward.sizes().state,
                                                forward.progress().columns.count);
    return arena.used().main;
  }

  [[nodiscard]] COSTATE_HD int window_for(std::size_t memory_per_row, std::size_t spent,
                                          int longest) const {
    const auto lanes = static_cast<std::size_t>(lanes_);

    const std::size_t fitting =
        (memory_per_row - smaller(memory_per_row, spent / lanes)) / (step_bytes_ / lanes);
    return larger(1, static_cast<int>(smaller(fitting, static_cast<std::size_t>(longest))));
  }

  [[nodiscard]] COSTATE_HD Progress<T> checkpoint(const Forward& forward, int slot) const {
    Arena arena(slots_ + checkpoint_bytes_ * static_cast<std::size_t>(slot), lanes_);
    return {arena, forward.sizes().state, forward.progress().columns.count};
  }

  COSTATE_HD void take_attempt(Team auto team, const Forward& forward) const {
    if (slot_to_save_ != CheckpointSchedule::none)
      checkpoint(forward, slot_to_save_).copy_from(team, forward.progress());
    forward.attempt(team, current_);
  }

  int lanes_;
  bool keep_tapes_;
  std::size_t step_bytes_;
  std::size_t checkpoint_bytes_;

  Step<T> opening_;
  Step<T> current_;  // A member, so that GPU threads share it and keep their registers.
  std::byte* slots_;
  int window_;
  CheckpointSchedule schedule_;
  std::byte* steps_;
  int attempts_ = 0;
  int oldest_held_ = 0;
  int slot_to_save_ = CheckpointSchedule::none;
  CheckpointSchedule::Checkpoint replay_from_{};
};

}  // namespace costate::detail
