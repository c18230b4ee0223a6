#pragma once

// Shows a field chosen columns of the state, in a chosen order.

#include <costate/dynamics/field.hpp>

#include <span>

namespace costate::detail {

/// A list of columns as plain data, so that it reaches a GPU inside its field. It is held as runs
/// of evenly spaced columns: 0, 2, 4, 9, 8 is three from 0 in steps of 2, and two from 9 in steps
/// of -1.
struct ColumnRuns {
  struct Run {
    int first = 0;
    int step = 0;
    int size = 0;
  };

  static constexpr int capacity = 16;

  int count = 0;
  Run runs[capacity];

  /// False if there is no room for them all.
  [[nodiscard]] bool append(std::span<const int> columns) {
    for (const int column : columns) {
      Run& last = runs[larger(count - 1, 0)];
      if (last.size == 1) last.step = column - last.first;
      if (last.size > 0 && column - last.first == std::ptrdiff_t{last.step} * last.size) {
        ++last.size;
      } else if (count < capacity) {
        runs[count++] = {column, 0, 1};
      } else {
        return false;
      }
    }
    return true;
  }
};

/// The state of `Inner` is the chosen columns, which must differ. With no runs, it is the first
/// columns, and nothing is copied.
template <class T, class Inner>
class ColumnField {
  static_assert(!Inner::traits.scans, "ColumnField does not gather an Interval");

 public:
  static constexpr Traits traits = Inner::traits;

  /// The whole state has `state` features, which is `parts` for each column.
  ColumnField(const Inner& inner, const ColumnRuns& columns, int state, int parts)
      : inner_(inner),
        columns_(columns),
        state_(state),
        parts_(parts),
        gathered_(columns.count > 0 ? inner.sizes().state : 0) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    FieldSizes sizes = inner_.sizes();
    if (gathered_ > 0) sizes.state = state_;
    sizes.tape += gathered_;
    sizes.scratch += gathered_;
    return sizes;
  }

  COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                           Tile<T> dy) const {
    if (gathered_ > 0) transfer(team, stage.y, stage.tape, Toward::chosen);
    inner_.evaluate(team, setting, inside(stage), dy);
  }

  COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                            const Pullback<T>& pullback) const {
    Setting<T> inner_setting = setting;
    inner_setting.scratch = setting.scratch.from(gathered_);
    Pullback<T> inner = pullback;
    if (gathered_ > 0) inner.y = setting.scratch;
    inner_.pull_back(team, inner_setting, inside(stage), inner);
    if (gathered_ == 0) return;
    fill(team, pullback.y, state_, 0);
    transfer(team, pullback.y, inner.y, Toward::whole);
  }

  COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                             Tile<T> saved, Tile<T> weights, T* gradient) const {
    inner_.accumulate(team, setting, inside(stage), saved, weights, gradient);
  }

  COSTATE_HD void probe(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                        Tile<T> saved, Tile<T> probes) const {
    inner_.probe(team, setting, inside(stage), saved, probes);
  }

 private:
  enum class Toward : bool { chosen, whole };

  /// The tape holds the chosen columns, and then the inner tape.
  [[nodiscard]] COSTATE_HD Stage<T> inside(Stage<T> stage) const {
    if (gathered_ > 0) stage.y = stage.tape;
    stage.tape = stage.tape.from(gathered_);
    return stage;
  }

  COSTATE_HD static Tile<T> spaced(Tile<T> tile, int first, int step) {
    return {tile.from(first).data, step * tile.stride};
  }

  COSTATE_OUTLINED COSTATE_HD void transfer(Team auto team, Tile<T> whole, Tile<T> chosen,
                                            Toward toward) const {
    COSTATE_ROLLED
    for (int i = 0; i < columns_.count; ++i) {
      const ColumnRuns::Run run = columns_.runs[i];
      COSTATE_ROLLED
      for (int part = 0; part < parts_; ++part) {
        const Tile<T> apart = spaced(whole, parts_ * run.first + part, parts_ * run.step);
        const Tile<T> packed = spaced(chosen, part, parts_);
        const bool gathers = toward == Toward::chosen;
        copy(team, gathers ? packed : apart, gathers ? apart : packed, run.size);
      }
      chosen = chosen.from(parts_ * run.size);
    }
  }

  Inner inner_;
  ColumnRuns columns_;
  int state_;
  int parts_;
  int gathered_;  // The features that are copied.
};

}  // namespace costate::detail
