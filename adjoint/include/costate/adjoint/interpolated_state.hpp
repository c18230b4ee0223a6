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
    for_each_time(team, Locate{}, fractions_, stage.t, entry_times_, step.times, step.last);
    team.template for_each<T>(size_, Interpolate{}, stage.y, fractions_, entry_states_, errors,
                              step, scheme);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Locate {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> fractions, Tile<double> t,
                               Tile<double> entry, Tile<double> times, int last) const {
      const V start = times[at];
      const V length = times[at.with_feature(last)] - start;
      fractions.write(at, where(t[at] != entry[at] && length != 0, (t[at] - start) / length, V(1)));
    }
  };

  struct Interpolate {
    static constexpr int packs = 2;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> y, Tile<T> fractions, Tile<T> entry,
                               Tile<T> errors, const Step<T>& step, const Scheme<T>* scheme) const {
      // A derivative may be infinite, and yet integrable, where a column leaves zero.
      const V fraction = larger(fractions[at], where(step.states[at] == 0, V(1e-12), V(0)));
      const V value = step.interpolate(*scheme, at, fraction);
      // A column that rises from zero must not dip below it, where the dynamics may be undefined.
      const auto dips =
          value < 0 && -value <= 10 * errors[at] && smaller(step.states[at], entry[at]) >= 0;
      y[at] = where(fractions[at] == 1, entry[at], where(dips, -value, value));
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
