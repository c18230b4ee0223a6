#pragma once

// What a tile knows between steps, and what one attempted step leaves behind.

#include <costate/solvers/control/error_scale.hpp>
#include <costate/solvers/steps/scheme.hpp>
#include <costate/tile/arena.hpp>
#include <costate/tile/team.hpp>

namespace costate::detail {

template <class V>
COSTATE_HD COSTATE_INLINE V time_at(double node, const V& start, const V& end) {
  // t + h can round past the end, and the dynamics may not be defined there.
  return node == 1 ? end : start + node * (end - start);
}

/// Whether a step gets as far as `t`.
template <class V>
COSTATE_HD COSTATE_INLINE auto reaches(const V& start, const V& end, const V& t) {
  return fabs(end - start) >= fabs(t - start);
}

template <class V>
COSTATE_HD COSTATE_INLINE V stage_state(const V& y, const V& h, const V& active, const V& slope) {
  return where(active != 0, y + h * slope, y);
}

/// No error is small enough if the step ends at a state or slope that is not finite.
template <class T, class V>
COSTATE_HD COSTATE_INLINE V square_if_finite(const V& error, const V& state, const V& slope) {
  return where(is_finite(state) && is_finite(slope), error * error, not_a_number<T>());
}

/// All that the next attempt depends on. A copy of it is a checkpoint.
template <class T>
struct Progress {
  int size;
  ControllerStates controls;
  Tile<T> y;
  Tile<T> slope;
  ColumnSizes<T> columns;

  /// The tolerances of the first `followed` columns follow their sizes.
  COSTATE_HD Progress(Arena& arena, int state_size, int followed = 0)
      : size(state_size),
        controls(arena),
        y(arena.tile<T>(size)),
        slope(arena.tile<T>(size)),
        columns(arena, followed) {}

  COSTATE_HD void copy_from(Team auto team, const Progress& other) const {
    team.for_each_row(CopyControl{}, controls, other.controls);
    copy(team, y, other.y, size);
    copy(team, slope, other.slope, size);
    if (columns.count > 0) copy(team, columns.peaks, other.columns.peaks, 2 * columns.count);
  }

  // The operations of a team, which nvcc needs to be public.

  struct CopyControl {
    COSTATE_HD void operator()(int row, const ControllerStates& to,
                               const ControllerStates& from) const {
      to.copy_row(row, from);
    }
  };
};

/// One attempt by every moving row of a tile, each at its own time and step size.
template <class T>
struct Step {
  int size;
  int stages;
  int last;            // The stage at the end of the step.
  Tile<double> times;  // A feature for each stage, and one for the kink.
  Tile<T> h;
  Tile<T> active;
  Tile<T> accepted;
  Tile<T> dense;   // The rows that evaluate the stages after `last`.
  Tile<T> states;  // The stages' states, one after another.
  Tile<T> slopes;
  int tape_size;  // Values a row that each evaluation keeps; 0 if none are kept.
  Tile<T> tapes;

  COSTATE_HD Step(Arena& arena, int state_size, int stage_count, int end_stage, int saved_tape_size)
      : size(state_size),
        stages(stage_count),
        last(end_stage),
        times(arena.tile<double>(stages + 1)),
        h(arena.row_values<T>()),
        active(arena.row_values<T>()),
        accepted(arena.row_values<T>()),
        dense(has_dense_stages() ? arena.row_values<T>() : active),
        states(arena.tile<T>(stages * size)),
        slopes(arena.tile<T>(stages * size)),
        tape_size(saved_tape_size),
        tapes(arena.tile<T>(stages * tape_size)) {}

  [[nodiscard]] COSTATE_HD bool has_dense_stages() const { return stages > last + 1; }
  [[nodiscard]] COSTATE_HD Tile<T> rows_at(int stage) const {
    return stage > last ? dense : active;
  }
  [[nodiscard]] COSTATE_HD Tile<T> state(int stage) const { return states.from(stage * size); }
  [[nodiscard]] COSTATE_HD Tile<T> slope(int stage) const { return slopes.from(stage * size); }
  [[nodiscard]] COSTATE_HD Tile<T> tape(int stage) const { return tapes.from(stage * tape_size); }
  [[nodiscard]] COSTATE_HD double start(int row) const { return times(0, row); }
  [[nodiscard]] COSTATE_HD double end(int row) const { return times(last, row); }
  /// In a step that is scanned: the first time at which the scan found a comparison of the state
  /// to change, or else its start.
  [[nodiscard]] COSTATE_HD double& kink(int row) const { return times(stages, row); }

  /// Sets the times of the stages at an index.
  template <class V>
  COSTATE_HD void span(const Scheme<T>& scheme, TileIndex<V> at, V from, V to) const {
    COSTATE_ROLLED
    for (int stage = 0; stage < stages; ++stage)
      times[at.with_feature(stage)] = time_at(scheme.node[stage], from, to);
    h.write(at, to - from);
  }

  /// How far through the step `t` lies.
  [[nodiscard]] COSTATE_HD double fraction(int row, double t) const {
    return t == end(row) ? 1.0 : (t - start(row)) / (end(row) - start(row));
  }

  /// What dense output adds to the first state at an index.
  template <class V>
  [[nodiscard]] COSTATE_HD COSTATE_INLINE DenseTerms<V> dense_terms(const Scheme<T>& scheme,
                                                                    TileIndex<V> at) const {
    const V length = h[at];
    return {state(last)[at] - states[at],
            length * slopes[at],
            length * slope(last)[at],
            {length * scheme.dense_sums[0](at, slopes, size),
             length * scheme.dense_sums[1](at, slopes, size),
             length * scheme.dense_sums[2](at, slopes, size),
             length * scheme.dense_sums[3](at, slopes, size)}};
  }

  /// Dense output at an index, a fraction `theta` through the step.
  template <class V>
  [[nodiscard]] COSTATE_HD V interpolate(const Scheme<T>& scheme, TileIndex<V> at,
                                         const V& theta) const {
    return states[at] + dense_terms(scheme, at).value(theta);
  }

  /// The size of the step's error at an index, as the embedded method estimates it, with rounding.
  template <class V>
  [[nodiscard]] COSTATE_HD V error(const Method<T>& method, TileIndex<V> at) const {
    V estimate = fabs(method.scheme->estimates[0](at, slopes, size));
    if (method.estimates == 2) {
      const V both = estimate + T(0.1) * fabs(method.scheme->estimates[1](at, slopes, size));
      estimate = where(both > 0, estimate * (estimate / both), both);
    }
    return fabs(h[at]) * estimate + T(0.5) * epsilon<T> * fabs(state(last)[at]);
  }

  /// Dense output: writes one row's state and slope at `t`.
  COSTATE_RARE COSTATE_HD void interpolate(const Scheme<T>& scheme, int row, double t, Tile<T> y,
                                           Tile<T> dy) const {
    const double theta = fraction(row, t);
    if (theta == 1) {
      copy_row(y, state(last), size, row);
      return copy_row(dy, slope(last), size, row);
    }
    const DenseWeights weights(scheme, stages, last, theta);
    COSTATE_ROLLED
    for (int i = 0; i < size; ++i) {
      double advance = 0;
      double rate = 0;
      COSTATE_ROLLED
      for (int stage = 0; stage < stages; ++stage) {
        advance += weights.value[stage] * slope(stage)(i, row);
        rate += weights.slope[stage] * slope(stage)(i, row);
      }
      y(i, row) = static_cast<T>(states(i, row) + h(0, row) * advance);
      dy(i, row) = static_cast<T>(rate);
    }
  }
};

}  // namespace costate::detail
