#pragma once

// Each row has its own time and step size, so its solution is the same whatever it is batched with.
// Times are double in either precision: float cannot count seconds since 1970.

#include <costate/status.hpp>
#include <costate/tile/arena.hpp>

#include <cstdint>

namespace costate::detail {

/// On which side of zero the condition of an event is.
struct Side {
  enum class Phase : std::uint8_t {
    away,        // From zero.
    just_fired,  // It has had its event, and is still at zero.
    due,         // It crossed together with another event, or the dynamics end at its zero.
  };

  std::int8_t sign = 0;  // 0 if it is not known yet.
  Phase phase = Phase::away;

  COSTATE_HD static Side with(int sign, Phase phase = Phase::away) {
    return {static_cast<std::int8_t>(sign), sign == 0 ? Phase::away : phase};
  }
  [[nodiscard]] COSTATE_HD bool is_away() const { return sign != 0 && phase == Phase::away; }
};

struct Sides {
  static constexpr int capacity = 8;
  Side of[capacity] = {};
};

/// The part of a controller state that every attempt changes. V is a double, or a pack for several
/// rows.
template <class V>
struct ControllerValues {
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

  /// Those that lie `stride` doubles apart.
  COSTATE_HD COSTATE_INLINE static ControllerValues in(void* first, int stride) {
    const Tile<double> values{static_cast<double*>(first), stride};
    const auto value = [&](int i) -> V& { return values[TileIndex<V>{i, 0}]; };
    return {value(0), value(1), value(2), value(3), value(4),
            value(5), value(6), value(7), value(8), value(9)};
  }

  [[nodiscard]] COSTATE_HD auto moving() const { return running != 0; }
};

struct ControllerNotes {
  int stiff_steps = 0;
  int evaluations = 0;    // Beyond those that every attempt of an explicit method makes.
  double jump = 0;        // A moving jump that no event has declared yet,
  double jump_slack = 0;  // and how soon after it one must. 0 if there is none.
  double budget = 1;      // The factor on max_steps.
  int last_flip = 0;      // The last step in which a comparison changed, counted from 1.
  int scans_spent = 0;    // Beyond the allowance of the steps so far.
  unsigned seen = 0;      // A bit for each thing Found about the code of the dynamics.
  Sides sides;
  bool blameless = false;  // In lock-step: another row's error decided the last attempt.
  Status status = Status::ok;
  Status unsolved = Status::ok;  // Why the last attempt of a stiff method has no result.

  [[nodiscard]] COSTATE_HD bool saw(int finding) const { return (seen >> finding & 1U) != 0; }
};

/// A view of one row's controller state.
struct ControllerState : ControllerValues<double> {
  ControllerNotes& notes;

  COSTATE_HD void set_moving(bool moves) const { running = moves ? 1 : 0; }
  COSTATE_HD void fail(Status cause) const {
    notes.status = cause;
    running = 0;
  }
};

class ControllerStates {
 public:
  COSTATE_HD explicit ControllerStates(Arena& arena)
      : values_(arena.tile<double>(ControllerValues<double>::count)),
        notes_(arena.per_row<ControllerNotes>()) {}

  template <class V>
  COSTATE_HD COSTATE_INLINE ControllerValues<V> operator[](TileIndex<V> at) const {
    return ControllerValues<V>::in(&value(at, 0), values_.stride);
  }
  COSTATE_HD COSTATE_INLINE ControllerState operator[](int row) const {
    return {(*this)[TileIndex<double>{0, row}], notes_[row]};
  }

  template <class V>
  [[nodiscard]] COSTATE_HD V& value(TileIndex<V> at, int index) const {
    return values_[at.with_feature(index)];
  }

  /// Tells these states from others.
  [[nodiscard]] const void* identity() const { return notes_; }

  /// Returns a row's state, with everything at zero.
  [[nodiscard]] COSTATE_HD ControllerState reset(int row) const {
    COSTATE_ROLLED
    for (int i = 0; i < ControllerValues<double>::count; ++i) values_(i, row) = 0;
    notes_[row] = ControllerNotes();
    return (*this)[row];
  }

  COSTATE_HD void copy_row(int row, const ControllerStates& from) const {
    COSTATE_ROLLED
    for (int i = 0; i < ControllerValues<double>::count; ++i)
      values_(i, row) = from.values_(i, row);
    notes_[row] = from.notes_[row];
  }

 private:
  Tile<double> values_;
  ControllerNotes* notes_;
};

}  // namespace costate::detail
