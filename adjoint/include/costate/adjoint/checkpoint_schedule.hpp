#pragma once

// Which checkpoints to keep so that the rounds of a solve can be revisited last to first. The
// number of rounds is not known in advance. Going forward, half of the slots hold evenly spaced
// checkpoints, and their spacing doubles when they run out. Going back, the other half bisect the
// gap being replayed. Replay therefore costs one extra solve up to 16 windows of rounds, and
// O(n log n) beyond (Griewank, "Achieving logarithmic growth...", 1992).

#include <costate/config.hpp>

namespace costate::detail {

class CheckpointSchedule {
 public:
  static constexpr int slots = 32;
  static constexpr int none = -1;

  struct Checkpoint {
    int round;
    int slot;
  };

  /// `window` is the number of consecutive rounds whose steps fit in memory.
  COSTATE_HD explicit CheckpointSchedule(int window) : window_(window), spacing_(window) {
    for (int i = 0; i < slots; ++i) stack_[i] = {0, i};
  }

  /// The slot in which to save the state before `round` of the first pass, or `none`.
  COSTATE_HD int advance(int round) {
    if (round % spacing_ != 0) return none;
    if (depth_ == slots / 2) thin();
    return push(round);
  }

  /// The latest checkpoint at or before `target`. Later ones are released.
  COSTATE_HD Checkpoint rewind(int target) {
    while (stack_[depth_ - 1].round > target) --depth_;
    return stack_[depth_ - 1];
  }

  /// The slot in which to save the state before `round` while replaying to `target`, or `none`.
  COSTATE_HD int replay(int round, int target) {
    const int latest = stack_[depth_ - 1].round;
    const int gap = target + 1 - latest;
    const bool bisects = gap > window_ && round == latest + gap / 2;
    return bisects && depth_ < slots ? push(round) : none;
  }

 private:
  COSTATE_HD int push(int round) {
    stack_[depth_].round = round;
    return stack_[depth_++].slot;
  }

  // Swapping keeps every slot somewhere in the stack: those above its top are the free ones.
  COSTATE_HD void thin() {
    depth_ /= 2;
    spacing_ *= 2;
    for (int kept = 1, from = 2; kept < depth_; ++kept, from += 2) {
      const Checkpoint dropped = stack_[kept];
      stack_[kept] = stack_[from];
      stack_[from] = dropped;
    }
  }

  int window_;
  int spacing_;
  int depth_ = 0;
  Checkpoint stack_[slots];
};

}  // namespace costate::detail
