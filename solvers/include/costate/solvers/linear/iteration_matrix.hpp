#pragma once

// W = I - c J for every row of a tile, and its LU factors in the places of an LuLayout. W nears I
// as the step shrinks, so a pivot that is too small costs only a shorter step, and no rows are
// swapped.

#include <costate/solvers/linear/blocked_lu.hpp>
#include <costate/solvers/linear/lu_layout.hpp>
#include <costate/tile/team.hpp>

namespace costate::detail {

/// An LuLayout in a device's memory.
struct LuView {
  int size;
  int entries;
  const int* order;
  const LuRow* rows;
  const int* columns;
  bool blocked;  // A BlockedLu does the work.
};

template <class T>
class IterationMatrix {
 public:
  COSTATE_HD IterationMatrix(Arena& arena, const LuView& layout)
      : layout_(layout),
        entries_(arena.tile<T>(layout.entries)),
        work_(arena.tile<T>(layout.size)),
        scale_(arena.row_values<T>()),
        singular_(arena.row_values<T>()),
        blocked_(arena, layout.blocked ? layout.size : 0) {}

  /// The caller writes J and c here before `factor`, which overwrites J.
  [[nodiscard]] COSTATE_HD Tile<T> entries() const { return entries_; }
  [[nodiscard]] COSTATE_HD Tile<T> scale() const { return scale_; }
  /// 1 in the rows whose matrix is singular. Their solutions are not finite.
  [[nodiscard]] COSTATE_HD Tile<T> singular() const { return singular_; }

  // These two may skip the rows that are not `active`.

  COSTATE_OUTLINED COSTATE_HD void factor(Team auto team, [[maybe_unused]] Tile<T> active) const {
#ifndef __CUDA_ARCH__
    if constexpr (decltype(team)::has_packs) {
      for (int row = 0; layout_.blocked && row < team.lanes(); ++row) {
        const bool fails = active(0, row) != 0 && !blocked_.factor(row, entries_, scale_(0, row));
        singular_(0, row) = fails ? 1 : 0;
      }
    }
#endif
    if (!layout_.blocked)
      team.template for_each<T>(1, Factor{}, layout_, entries_, work_, scale_, singular_);
  }

  /// Replaces x by the solution of W z = x, or of its transpose.
  COSTATE_OUTLINED COSTATE_HD void solve(Team auto team, Tile<T> x, [[maybe_unused]] Tile<T> active,
                                         bool transposed = false) const {
#ifndef __CUDA_ARCH__
    if constexpr (decltype(team)::has_packs) {
      for (int row = 0; layout_.blocked && row < team.lanes(); ++row) {
        if (active(0, row) != 0) blocked_.solve(row, x, transposed);
      }
    }
#endif
    if (layout_.blocked) return;
    if (transposed) return team.template for_each<T>(1, SolveTransposed{}, layout_, entries_, x);
    team.template for_each<T>(1, Solve{}, layout_, entries_, x);
  }

  // The operations of a team, which nvcc needs to be public.

  /// Row by row, each spread out over `work`. The diagonal keeps the inverses of the pivots.
  struct Factor {
    static constexpr int packs = 4;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const LuView& lu, Tile<T> entries, Tile<T> work,
                               Tile<T> scale, Tile<T> singular) const {
      const V negated = -scale[at];
      V failed(0);
      for (int place = 0; place < lu.size; ++place) {
        const int i = lu.order[place];
        const LuRow row = lu.rows[i];
        for (int e = row.begin; e < row.end; ++e)
          work[at.with_feature(lu.columns[e])] = negated * entries[at.with_feature(e)];
        work[at.with_feature(i)] += V(1);
        for (int e = row.begin; e < row.diagonal; ++e) {
          const LuRow above = lu.rows[lu.columns[e]];
          const V factor =
              work[at.with_feature(lu.columns[e])] * entries[at.with_feature(above.diagonal)];
          entries[at.with_feature(e)] = factor;
          for (int f = above.diagonal + 1; f < above.end; ++f) {
            V& target = work[at.with_feature(lu.columns[f])];
            target = multiply_add(-factor, entries[at.with_feature(f)], target);
          }
        }
        for (int e = row.diagonal + 1; e < row.end; ++e)
          entries[at.with_feature(e)] = work[at.with_feature(lu.columns[e])];
        const V& pivot = work[at.with_feature(i)];
        entries[at.with_feature(row.diagonal)] = V(1) / pivot;
        // A smaller pivot would lose over half of the digits.
        failed = where(pivot * pivot < V(epsilon<T>), V(1), failed);
      }
      V& first = entries[at.with_feature(lu.rows[0].diagonal)];
      first = where(failed != V(0), V(not_a_number<T>()), first);
      singular[at] = failed;
    }
  };

  struct Solve {
    static constexpr int packs = 4;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const LuView& lu, Tile<T> entries,
                               Tile<T> x) const {
      for (int place = 0; place < lu.size; ++place) {
        const int i = lu.order[place];
        V sum = x[at.with_feature(i)];
        for (int e = lu.rows[i].begin, end = lu.rows[i].diagonal; e < end; ++e)
          sum = multiply_add(-entries[at.with_feature(e)], x[at.with_feature(lu.columns[e])], sum);
        x[at.with_feature(i)] = sum;
      }
      for (int place = lu.size - 1; place >= 0; --place) {
        const int i = lu.order[place];
        const LuRow row = lu.rows[i];
        V sum = x[at.with_feature(i)];
        // The value that was found last comes last, so that nothing else waits for it.
        for (int e = row.end - 1; e > row.diagonal; --e)
          sum = multiply_add(-entries[at.with_feature(e)], x[at.with_feature(lu.columns[e])], sum);
        x[at.with_feature(i)] = sum * entries[at.with_feature(row.diagonal)];
      }
    }
  };

  struct SolveTransposed {
    static constexpr int packs = 4;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const LuView& lu, Tile<T> entries,
                               Tile<T> x) const {
      for (int place = 0; place < lu.size; ++place) {
        const int i = lu.order[place];
        const LuRow row = lu.rows[i];
        x[at.with_feature(i)] *= entries[at.with_feature(row.diagonal)];
        subtract(at, lu, entries, x, i, row.diagonal + 1, row.end);
      }
      for (int place = lu.size - 1; place >= 0; --place) {
        const int i = lu.order[place];
        subtract(at, lu, entries, x, i, lu.rows[i].begin, lu.rows[i].diagonal);
      }
    }

    template <class V>
    COSTATE_HD static void subtract(TileIndex<V> at, const LuView& lu, Tile<T> entries, Tile<T> x,
                                    int i, int begin, int end) {
      const V negated = -x[at.with_feature(i)];
      for (int e = begin; e < end; ++e) {
        V& target = x[at.with_feature(lu.columns[e])];
        target = multiply_add(negated, entries[at.with_feature(e)], target);
      }
    }
  };

 private:
  LuView layout_;
  Tile<T> entries_;
  Tile<T> work_;
  Tile<T> scale_;
  Tile<T> singular_;
  BlockedLu<T> blocked_;
};

}  // namespace costate::detail
