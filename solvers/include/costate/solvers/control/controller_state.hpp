#pragma once

// Each row has its own clock, so its solution is the same whatever it is batched with. Times are
// double in either precision: float cannot count seconds since 1970.

#include <costate/tile/arena.hpp>
#include <costate/status.hpp>

#include <cstdint>

namespace costate::detail {

/// On which side of zero the condition of each event is.
struct Sides {
  static constexpr int capacity = 8;
  /// 1 or -1 is a side, and 0 is not known yet. Twice a side has just had its event, and is still
  /// at zero. Three times a side has its event due: it crossed with another event, or the
  /// dynamics end there.
  std::int8_t of[capacity] = {};
};

/// The part of a clock that every attempt turns. V is a double, or a pack for several rows.
template <class V>
struct Hands {
  static constexpr int count = 10;

  V& t;
  V& stop;    // No step passes this time.
  V& origin;  // Where the grid of fixed steps starts.
  V& step;    // The next step to try; negative when time runs backward.
  V& accepted;
  V& rejected;
  V& grid_index;
  V& last_growth;  // The log2 of what the last accepted error asked for.
  V& rejections;   // Since the last accepted step.
  V& running;      // 1 or 0.

  [[nodiscard]] COSTATE_HD auto moving() const { return running != 0; }
};

struct ClockNotes {
  int stiff_steps = 0;
  int dense_steps = 0;    // Attempts that evaluated the stages of dense output.
  double jump = 0;        // A moving jump that no event has declared yet,
  double jump_slack = 0;  // and how soon after it one must. 0 if there is none.
  double budget = 1;      // The factor on max_steps.
  int last_flip = 0;      // The last step in which a comparison changed, counted from 1.
  int scans_spent = 0;    // Beyond the allowance of the steps so far.
  unsigned seen = 0;      // A bit for each thing Found about the code of the dynamics.
  Sides sides;
  bool blameless = false;  // In lock-step: another row's error decided the last attempt.
  Status status = Status::ok;

  [[nodiscard]] COSTATE_HD bool saw(int finding) const { return (seen >> finding & 1U) != 0; }
};

/// A view of one row's clock.
struct Clock : Hands<double> {
  ClockNotes& notes;

  COSTATE_HD void set_moving(bool moves) const { running = moves ? 1 : 0; }
  COSTATE_HD void fail(Status cause) const {
    notes.status = cause;
    running = 0;
  }
};

class Clocks {
 public:
  COSTATE_HD explicit Clocks(Arena& arena)
      : hands_(arena.tile<double>(Hands<double>::count)), notes_(arena.per_row<ClockNotes>()) {}

  template <class V>
  COSTATE_HD COSTATE_INLINE Hands<V> operator[](Site<V> at) const {
    return {hand(at, 0), hand(at, 1), hand(at, 2), hand(at, 3), hand(at, 4),
            hand(at, 5), hand(at, 6), hand(at, 7), hand(at, 8), hand(at, 9)};
  }
  COSTATE_HD COSTATE_INLINE Clock operator[](int row) const {
    return {(*this)[Site<double>{0, row}], notes_[row]};
  }

  /// Tells these clocks from others.
  [[nodiscard]] const void* identity() const { return notes_; }

  /// Returns a row's clock, with everything at zero.
  [[nodiscard]] COSTATE_HD Clock reset(int row) const {
    COSTATE_ROLLED
    for (int i = 0; i < Hands<double>::count; ++i) hands_(i, row) = 0;
    notes_[row] = ClockNotes();
    return (*this)[row];
  }

  COSTATE_HD void copy_row(int row, const Clocks& from) const {
    COSTATE_ROLLED
    for (int i = 0; i < Hands<double>::count; ++i) hands_(i, row) = from.hands_(i, row);
    notes_[row] = from.notes_[row];
  }

 private:
  template <class V>
  [[nodiscard]] COSTATE_HD V& hand(Site<V> at, int index) const {
    return hands_[at.with_feature(index)];
  }

  Tile<double> hands_;
  ClockNotes* notes_;
};

}  // namespace costate::detail
