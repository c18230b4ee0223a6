#pragma once

// Which checkpoints to keep so that the attempts of a solve can be revisited last to first. The
// number of attempts is not known in advance. Going forward, half of the slots hold evenly spaced
// checkpoints, and their spacing doubles when they run out. Going back, the other half bisect the
// gap being replayed. Replay therefore costs one extra solve up to 16 windows of attempts, and
// O(n log n) beyond (Griewank, "Achieving logarithmic growth...", 1992).

#include <costate/config.hpp>

namespace costate::detail {

class CheckpointSchedule {
 public:
  static constexpr int slots = 32;
  static constexpr int none = -1;

  struct Checkpoint {
    int attempt;
    int slot;
  };

  /// `window` is the number of consecutive attempts whose steps fit in memory.
  COSTATE_HD explicit CheckpointSchedule(int window) : window_(window), spacing_(window) {
    for (int i = 0; i < slots; ++i) stack_[i] = {0, i};
  }

  /// The slot in which to save the state before `attempt` of the first pass, or `none`.
  COSTATE_HD int advance(int attempt) {
    if (attempt % spacing_ != 0) return none;
    if (depth_ == slots / 2) thin();
    return push(attempt);
  }

  /// The latest checkpoint at or before `target`. Later ones are released.
  COSTATE_HD Checkpoint rewind(int target) {
    while (stack_[depth_ - 1].attempt > target) --depth_;
    return stack_[depth_ - 1];
  }

  /// The slot in which to save the state before `attempt` while replaying to `target`, or `none`.
  COSTATE_HD int replay(int attempt, int target) {
    const int latest = stack_[depth_ - 1].attempt;
    const int gap = target + 1 - latest;
    const bool bisects = gap > window_ && attempt == latest + gap / 2;
    return bisects && depth_ < slots ? push(attempt) : none;
  }

 private:
  COSTATE_HD int push(int attempt) {
    stack_[depth_].attempt = attempt;
    return stack_[depth_++].slot;
  }

  // Swapping keeps every slot somewhere in the stack: those above its top are the free ones.
  COSTATE_HD void thin() {
    depth_ /= 2;
    spacing_ *= 2;
    for (int saved = 1, from = 2; saved < depth_; ++saved, from += 2) {
      const Checkpoint dropped = stack_[saved];
      stack_[saved] = stack_[from];
      stack_[from] = dropped;
    }
  }

  int window_;
  int spacing_;
  int depth_ = 0;
  Checkpoint stack_[slots];
};

}  // namespace costate::detail
