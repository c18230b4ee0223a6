#pragma once

// The forward solution at the stages of a backward step, from the dense output of the forward step
// that it lies in.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/outputs.hpp>

namespace costate::detail {

template <class T>
class InterpolatedState {
 public:
  COSTATE_HD InterpolatedState(Arena& arena, int size, int stages)
      : size_(size),
        states_(arena.tile<T>(stages * size)),
        entry_states_(arena.tile<T>(stages > 0 ? size : 0)),
        entry_times_(arena.row_values<double>()),
        fractions_(arena.row_values<T>()) {}

  [[nodiscard]] COSTATE_HD Tile<T> state(int stage) const { return states_.from(stage * size_); }

  /// Inside a team's operation: the row enters `step` at `t`. That is its end, unless an event came
  /// first; the last output then holds the state on the near side of the event.
  COSTATE_HD void enter(int row, const Step<T>& step, double t, const Outputs<T>& outputs) const {
    entry_times_(0, row) = t;
    copy_row(entry_states_,
             t == step.end(row) ? step.state(step.last) : outputs.state(outputs.last[row]), size_,
             row);
  }

  /// Writes `stage.y`. `errors` are the local errors of `step`.
  COSTATE_OUTLINED COSTATE_HD void place(Team auto team, const Scheme<T>* scheme,
                                         const Step<T>& step, Tile<T> errors,
                                         const Stage<T>& stage) const {
    for_each_time(team, Locate{}, *this, step, stage.t);
    team.template for_each<T>(size_, Interpolate{}, stage.y, *this, errors, step, scheme);
  }

  /// One column over a forward step.
  template <class V>
  struct Column {
    V start;
    V entry;
    V error;
    DenseTerms<V> terms;

    [[nodiscard]] COSTATE_HD COSTATE_INLINE V at(const V& fraction) const {
      // A derivative may be infinite, and yet integrable, where a column leaves zero.
      const V value = start + terms.value(larger(fraction, where(start == 0, V(1e-12), V(0))));
      // A column that rises from zero must not dip below it, where the dynamics may be undefined.
      const auto dips = value < 0 && -value <= 10 * error && smaller(start, entry) >= 0;
      return where(fraction == 1, entry, where(dips, -value, value));
    }
  };

  // The next two belong inside a team's operation.

  template <class V>
  [[nodiscard]] COSTATE_HD COSTATE_INLINE Column<V> column(TileIndex<V> at, const Scheme<T>& scheme,
                                                           const Step<T>& step,
                                                           Tile<T> errors) const {
    return {step.states[at], entry_states_[at], errors[at], step.dense_terms(scheme, at)};
  }

  /// How far through `step` the time `t` lies. Where the row entered, it is 1.
  template <class V>
  [[nodiscard]] COSTATE_HD COSTATE_INLINE V fraction(TileIndex<V> at, const Step<T>& step,
                                                     const V& t) const {
    const V start = step.times[at];
    const V length = step.times[at.with_feature(step.last)] - start;
    return where(t != entry_times_[at] && length != 0, (t - start) / length, V(1));
  }

  // The operations of a team, which nvcc needs to be public.

  struct Locate {
    COSTATE_HD void operator()(auto at, const InterpolatedState& self, const Step<T>& step,
                               Tile<double> t) const {
      self.fractions_.write(at, self.fraction(at, step, t[at]));
    }
  };

  struct Interpolate {
    static constexpr int packs = 2;

    COSTATE_HD void operator()(auto at, Tile<T> y, const InterpolatedState& self, Tile<T> errors,
                               const Step<T>& step, const Scheme<T>* scheme) const {
      y[at] = self.column(at, *scheme, step, errors).at(self.fractions_[at]);
    }
  };

 private:
  int size_;
  Tile<T> states_;
  Tile<T> entry_states_;
  Tile<double> entry_times_;
  Tile<T> fractions_;  // Of the forward step, at the stage in hand.
};

}  // namespace costate::detail
