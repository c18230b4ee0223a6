#pragma once

// Keeps the adjoint right through the sudden jumps of a relaxation oscillator or an ignition.
//
// H = a . y' is what the loss gains if the solution runs a little early. Between outputs it changes
// only as H' = a df/dt. In a jump y' may grow a millionfold, so H becomes a small difference of
// large terms, and an error within the tolerance of a would swamp it. Before the jump, all of a is
// in proportion to H.
//
// So H is carried along by itself, with its uncertainty. Where a . y' is known far less well than
// that, a is moved by about a tolerance to agree with it. This is the derivative of steps whose
// ends move with the jump, as adaptive ones do. Where a . y' is known better, it replaces H.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/outputs.hpp>

namespace costate::detail {

template <class T>
class HamiltonianProjection {
 public:
  COSTATE_HD explicit HamiltonianProjection(Arena& arena)
      : rows_(arena.per_row<Row>()), terms_(arena.tile<T>(5)) {}

  // The next three belong inside a team's operation.

  COSTATE_HD void start(int row) const { rows_[row] = {0, 0, 0}; }

  /// Adds a piece of the integral of -a df/dt, taken forward in time.
  COSTATE_HD void add_drift(int row, double term) const {
    rows_[row].value += term;
    rows_[row].magnitude += fabs(term);
  }

  /// The adjoint jumps by `bar` at output j, which lies in a step of `h` with these local `errors`.
  COSTATE_HD void add_output(int row, Tile<T> bar, const Outputs<T>& outputs, int j, Tile<T> h,
                             Tile<T> errors) const {
    COSTATE_ROLLED
    for (int i = 0; i < outputs.size; ++i) {
      if (bar(i, row) == 0) continue;
      add_drift(row, static_cast<double>(bar(i, row)) * outputs.slope(j)(i, row));
      rows_[row].uncertainty += fabs(bar(i, row) * errors(i, row) / h(0, row));
    }
  }

  /// Follows the crossing of a forward `step` by the rows in `stepped`. The adjoint at its start is
  /// `adjoint`, in `units(row)`. The discrete adjoint has more of it that is still to come, in
  /// `pending.y` and `pending.t`. That part may be huge and cancel later, so it is never moved.
  COSTATE_HD void project(Team auto team, Tile<T> adjoint, const Pullback<T>& pending,
                          const auto& units, const Step<T>& step, Tile<T> errors, Tile<T> stepped,
                          const ErrorScale<T>& tolerances) const {
    team.template for_each<T>(1, SumTerms{}, terms_, adjoint, pending.y, pending.t, step.slopes,
                              errors, step.size);
    team.for_each_row(Decide{}, *this, units, step.h, stepped, tolerances);
    if (team.maybe_any_row(IsSet{}, share()))
      team.template for_each<T>(step.size, Move{}, adjoint, step.slopes, share());
  }

  // The operations of a team, which nvcc needs to be public.

  struct Row {
    double value;
    double uncertainty;
    double magnitude;  // Of the terms since the last step, each of which is off by a tolerance.
  };

  /// a . y', |a| . errors, and |a| . |y'| of the part that may move and of the pending one.
  struct SumTerms {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> terms, Tile<T> adjoint, Tile<T> pending,
                               Tile<T> pending_t, Tile<T> slope, Tile<T> errors, int size) const {
      V sums[4] = {pending_t.data != nullptr ? pending_t[at] : V(0), V(0), V(0), V(0)};
      for (int i = 0; i < size; ++i) {
        const TileIndex<V> column = at.with_feature(i);
        const V more = pending.data != nullptr ? pending[column] : V(0);
        sums[0] += (adjoint[column] + more) * slope[column];
        sums[1] += fabs(adjoint[column] + more) * errors[column];
        sums[2] += fabs(adjoint[column] * slope[column]);
        sums[3] += fabs(more * slope[column]);
      }
      for (int k = 0; k < 4; ++k) terms[at.with_feature(k)] = sums[k];
    }
  };

  /// Writes the share by which each term of a . y' is to change.
  struct Decide {
    COSTATE_HD void operator()(int row, const HamiltonianProjection& self, const auto& units,
                               Tile<T> h, Tile<T> stepped, const ErrorScale<T>& tolerances) const {
      const Tile<T> terms = self.terms_;
      self.share()(0, row) = 0;
      if (stepped(0, row) == 0) return;
      Row& known = self.rows_[row];
      const double rtol = tolerances.rtol(TileIndex<T>{0, row});
      known.uncertainty += rtol * known.magnitude;
      known.magnitude = 0;

      const double unit = units(row);
      const double measured = unit * terms(0, row);
      const double of_adjoint = rtol * unit * terms(2, row);
      const double of_slope = unit * (terms(1, row) / fabs(h(0, row)) + rtol * terms(3, row));
      const double misfit = known.value - measured;
      const double doubt = of_adjoint + of_slope;
      // A far larger misfit is no error: the dynamics have jumped at a fixed time.
      if (!is_finite(misfit + doubt + known.uncertainty) || doubt <= known.uncertainty ||
          fabs(misfit) > 100 * doubt) {
        known = {measured, doubt, 0};
      } else if (of_adjoint > 10 * known.uncertainty) {
        // Near rest, the fault is the slope's.
        const double excess = of_slope / (10 * of_adjoint);
        self.share()(0, row) =
            static_cast<T>(misfit / (unit * terms(2, row) * (1 + excess * excess)));
      }
    }
  };

  struct Move {
    COSTATE_HD void operator()(auto at, Tile<T> adjoint, Tile<T> slope, Tile<T> share) const {
      const auto change = share[at] * fabs(adjoint[at]);
      adjoint[at] += where(slope[at] > 0, change, where(slope[at] < 0, -change, 0));
    }
  };

 private:
  [[nodiscard]] COSTATE_HD Tile<T> share() const { return terms_.only(4); }

  Row* rows_;
  Tile<T> terms_;
};

/// Stands in for the units of an adjoint that has none.
struct NoUnits {
  COSTATE_HD double operator()(int /*row*/) const { return 1; }
};

template <class T, class Dynamics>
using ProjectionFor = std::conditional_t<Dynamics::traits.stiff, HamiltonianProjection<T>, Absent>;

}  // namespace costate::detail
