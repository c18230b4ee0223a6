#pragma once

// What every strategy is given, and how each weighs the errors of the forward steps.

#include <costate/adjoint/strategy.hpp>
#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/forward_solve.hpp>

#include <cstddef>

namespace costate::detail {

struct AdjointSettings {
  Adjoint strategy = Adjoint::checkpointed;
  bool seminorm = false;
  double max_drift = 0;  // In units of the tolerance.
  std::size_t memory_per_row = 0;
  // The most attempts to keep. More would save at most one replay, and few solves would use them.
  int longest_window = 1024;
};

/// The derivatives of the loss for the rows of one tile.
template <class T>
struct Cotangents {
  Tile<T> outputs;  // The input: by the state at each requested time.
  Tile<T> y0;
  Tile<T> context;
  Tile<T> parameters;  // By the probed values, to judge them by. 0 if not known.
  Tile<double> times;
  Tile<double> grid_end;  // By the time that fixed steps are headed for, through their size alone.

  COSTATE_HD Cotangents(Arena& arena, const FieldSizes& sizes, int time_count)
      : outputs(arena.tile<T>(time_count * sizes.state)),
        y0(arena.tile<T>(sizes.state)),
        context(arena.tile<T>(sizes.context)),
        parameters(arena.tile<T>(sizes.probed.size)),
        times(arena.tile<double>(time_count)),
        grid_end(arena.row_values<double>()) {}
};

/// Adds a row's outputs to the scale of its loss. `columns` may be empty.
template <class T>
COSTATE_HD void weigh_outputs(int row, const Outputs<T>& outputs, Tile<T> bars,
                              const ColumnSizes<T>& columns, Outcome& outcome) {
  COSTATE_ROLLED
  for (int j = 1; j <= outputs.last[row]; ++j) {
    COSTATE_ROLLED
    for (int i = 0; i < outputs.size; ++i) {
      const double bar = bars(j * outputs.size + i, row);
      if (bar == 0) continue;
      double size = outputs.magnitude(j, i, row, outcome.report.steps);
      // An output that happens to be near zero may cost a second solve, but must not fail the row.
      if (outcome.tightening < 1)
        size = larger(size,
                      outputs.swing(j, i, row, i < columns.count ? columns.peaks(i, row) : T(0)));
      outcome.accuracy.scale += fabs(bar) * size;
      outcome.accuracy.movement += fabs(bar * (outputs.state(j)(i, row) - outputs.states(i, row)));
      outcome.accuracy.linear_loss += bar * outputs.state(j)(i, row);
    }
  }
}

/// `moved` is |adjoint| . |change of y| over a row's forward step. A stiff method has the
/// HamiltonianProjection for sudden jumps, and a flow has none.
template <class Forward, class T>
COSTATE_HD void note_movement(int row, const Forward& forward, const Step<T>& step, double moved) {
  if (!forward.error_control().tolerances().follows_sizes()) return;
  double share = 0;
  if constexpr (Forward::traits.user_code && !Forward::traits.stiff)
    share = (step.end(row) - step.start(row)) /
            (forward.outputs().end(row) - forward.outputs().start(row));
  forward.setting().outcomes[row].accuracy.add_movement(moved, share);
}

/// |a| . b, where b is not negative.
template <class T>
COSTATE_HD double row_weight(Tile<T> a, Tile<T> b, int features, int row) {
  double sum = 0;
  for (int i = 0; i < features; ++i) sum += fabs(static_cast<double>(a(i, row))) * b(i, row);
  return sum;
}

struct WeighChange {
  COSTATE_HD auto operator()(auto at, auto adjoint, auto start, auto end) const {
    return fabs(adjoint[at] * (end[at] - start[at]));
  }
};

/// Writes the local error of a forward step at an index, and weighs it by the adjoint: an error e
/// at time t changes the loss by a(t) . e (Cao and Petzold, "A posteriori error estimation and
/// global error control for ordinary differential equations by the adjoint method", 2004).
struct WeighError {
  static constexpr int packs = 4;

  template <class T>
  COSTATE_HD auto operator()(auto at, Tile<T> errors, Tile<T> adjoint, const Step<T>& step,
                             const Method<T>& method) const {
    errors[at] = step.error(method, at);
    return fabs(adjoint[at]) * errors[at];
  }
};

}  // namespace costate::detail
