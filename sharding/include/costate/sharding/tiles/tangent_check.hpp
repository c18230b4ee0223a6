#pragma once

// Checks a solve whose every second column is a tangent, by comparing it with another. The first
// pass is a loose one, which is cheap and only serves to compare with. Each column is judged beside
// its own size, so that a large one cannot hide a small one.

#include <costate/dynamics/solve/outputs.hpp>
#include <costate/sharding/tiles/tile_rows.hpp>

namespace costate::detail {

template <class T>
class TangentCheck {
 public:
  COSTATE_HD TangentCheck(Arena& arena, bool enabled, const Outputs<T>& outputs)
      : before_(arena.tile<T>(enabled ? outputs.count * outputs.size : 0)) {}

  /// Runs `work.forward` until no row is doubtful, or only once if rows are not refined.
  COSTATE_HD void solve_until_agreed(Team auto team, RowRange range, auto& work) const {
    const TileRows& rows = work.rows;
    const bool refines = rows.refinement().refines();
    if (refines) team.for_each_row(Loosen{}, rows.was_live(), rows.outcomes());
    for (bool is_repeat = false; !is_repeat || team.any_row(IsDoubtful{}, rows); is_repeat = true) {
      team.for_each_row(TileRows::ClearReport{}, rows.outcomes(), is_repeat);
      work.forward(team, range);
      if (!refines) return;
      team.for_each_row(CheckAccuracy{}, *this, rows, work.solve.outputs(),
                        work.solve.core().progress().columns.peaks);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  struct Loosen {
    COSTATE_HD void operator()(int row, Tile<float> was_live, Outcome* outcomes) const {
      MarkLive{}(row, was_live, outcomes);
      Refinement::loosen(outcomes[row]);
    }
  };

  struct Change {
    const Outputs<T>& now;
    Tile<T> before;
    Tile<T> peaks;
    int row;

    COSTATE_HD double operator()(double floor) const {
      T highest = 0;
      for (int i = 1; i < now.size; i += 2) highest = larger(highest, peaks(i, row));
      double worst = 0;
      for (int i = 1; i < now.size; i += 2) {
        double size = 0;
        double change = 0;
        for (int j = 1; j <= now.last[row]; ++j) {
          const double value = now.state(j)(i, row);
          size = larger(size, fabs(value));
          change = larger(change, fabs(value - before(j * now.size + i, row)));
        }
        // A column that only ever held the rounding error of the others changes at random.
        const bool may_be_noise = larger(size, double{peaks(i, row)}) < 16 * epsilon<T> * highest;
        if (change == 0 || (floor > 0 && may_be_noise)) continue;
        worst = larger(worst, change / larger(size, floor / Refinement::agreement * peaks(i, row)));
      }
      return worst;
    }
  };

  struct CheckAccuracy {
    COSTATE_HD void operator()(int row, const TangentCheck& self, const TileRows& rows,
                               const Outputs<T>& outputs, Tile<T> peaks) const {
      Outcome& outcome = rows.outcomes()[row];
      const bool solved = outcome.live;
      // A failure of the loose pass may be the tolerance's fault.
      if (!outcome.is_repeat) outcome.live = rows.was_live()(0, row) != 0;
      if (!outcome.live) return;
      rows.refinement().check_tangents(row, outcome, Change{outputs, self.before_, peaks, row});
      const int values = (outputs.last[row] + 1) * outputs.size;
      for (int i = 0; i < values; ++i)
        self.before_(i, row) = solved ? outputs.states(i, row) : T(0);
    }
  };

  struct IsDoubtful {
    COSTATE_HD bool operator()(int row, const TileRows& rows) const {
      return rows.refinement().is_doubtful(row, rows.outcomes()[row]);
    }
  };

 private:
  Tile<T> before_;  // The outputs of the last pass.
};

}  // namespace costate::detail
