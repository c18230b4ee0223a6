#pragma once

#include <costate/dynamics/systems/segment.hpp>
#include <costate/search.hpp>
#include <costate/solvers/steps/step.hpp>

namespace costate::detail {

/// The requested times of each row, and the state and its slope at each. The first is the initial
/// state.
template <class T>
struct Outputs {
  int size;
  int count;
  int* last;  // Of each row's own times.
  Tile<double> times;
  Tile<T> states;
  Tile<T> slopes;

  COSTATE_HD Outputs(Arena& arena, int state_size, int time_count)
      : size(state_size),
        count(time_count),
        last(arena.per_row<int>()),
        times(arena.tile<double>(count)),
        states(arena.tile<T>(count * size)),
        slopes(arena.tile<T>(count * size)) {}

  [[nodiscard]] COSTATE_HD Tile<T> state(int j) const { return states.from(j * size); }
  [[nodiscard]] COSTATE_HD Tile<T> slope(int j) const { return slopes.from(j * size); }
  [[nodiscard]] COSTATE_HD double start(int row) const { return times(0, row); }
  [[nodiscard]] COSTATE_HD double end(int row) const { return times(last[row], row); }
  [[nodiscard]] COSTATE_HD bool ascends(int row) const { return end(row) >= start(row); }

  /// The size that an error in value i of output j is judged by, after a solve of so many `steps`.
  /// It counts a step's change, since a value that happens to pass through zero is no less exact.
  [[nodiscard]] COSTATE_HD double magnitude(int j, int i, int row, int steps) const {
    const double t = times(j, row);
    const double step = is_endless(t) ? 0 : fabs(t - start(row)) / larger(steps, 1);
    return fabs(state(j)(i, row)) + (j > 0 ? step * fabs(slope(j)(i, row)) : 0);
  }

  /// A more generous size, for a row that has been solved again: the change over a tenth of the
  /// way, but no more than the column's first value or its `peak`.
  [[nodiscard]] COSTATE_HD double swing(int j, int i, int row, double peak) const {
    return smaller(magnitude(j, i, row, 10), larger(peak, double{fabs(states(i, row))}));
  }

  /// The index of the first time that lies beyond `t`.
  [[nodiscard]] COSTATE_HD int first_beyond(int row, double t) const {
    return first_where(1, last[row] + 1, IsBeyond{times, row, t, ascends(row)});
  }

  struct Range {
    int begin;
    int end;
  };

  /// The outputs that an accepted step produces. The first step also owns repeats of t0.
  [[nodiscard]] COSTATE_HD Range within(const Step<T>& step, int row) const {
    const int begin = step.start(row) == start(row) ? 1 : first_beyond(row, step.start(row));
    return {begin, first_beyond(row, step.end(row))};
  }

  /// Makes `t` the row's last time.
  COSTATE_HD void cut_short(int row, double t) const {
    last[row] = smaller(first_beyond(row, t), last[row]);
    times(last[row], row) = t;
  }

 private:
  struct IsBeyond {
    Tile<double> times;
    int row;
    double t;
    bool ascending;

    COSTATE_HD bool operator()(int j) const {
      return ascending ? times(j, row) > t : times(j, row) < t;
    }
  };
};

/// The length of a row's whole solve, of which `outputs` may be one segment.
template <class T>
COSTATE_HD double span_of(const Outputs<T>& outputs, const Segment* segments, int row, double now) {
  return segments != nullptr ? segments[row].span(now)
                             : fabs(outputs.end(row) - outputs.start(row));
}

}  // namespace costate::detail
