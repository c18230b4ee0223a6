#pragma once

// A rate such as s^4 / (k^4 + s^4) is 1 on both sides of s = 0, and stops s only in a narrow layer
// around it. So where a denominator dips within a step, each column that runs on through zero is
// looked at there. If the dynamics do not carry it across, the step is retried to end short of
// that.

#include <costate/dynamics/solve/scan_view.hpp>

namespace costate::detail {

template <class T>
class DepletionTest {
 public:
  using View = ScanView<T>;

  COSTATE_RARE COSTATE_HD static void run(Team auto team, const auto& forward, const View& view) {
    const Stage<T> at_zero{view.t.only(0), view.part(0), view.flipped(), forward.shared_tape()};
    COSTATE_ROLLED
    for (int round = 0; round < most_columns; ++round) {
      team.for_each_row(FindZero{}, view);
      if (!team.any_row(IsSet{}, view.flipped())) return;
      forward.field().evaluate(team, forward.setting(), at_zero, view.part(2));
      team.for_each_row(Judge{}, view);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  /// In lock-step, one row cannot retry alone.
  struct IsDue {
    COSTATE_HD bool operator()(int row, const View& view) const {
      return view.searches[row].dips && view.step.active(0, row) != 0 && !view.is_shared;
    }
  };

  /// Moves on to the next such column, and leaves the state and the dense slope at its zero.
  struct FindZero {
    COSTATE_HD void operator()(int row, const View& view) const {
      view.flipped()(0, row) = 0;
      if (!IsDue{}(row, view)) return;
      const Step<T>& step = view.step;
      int& i = view.searches[row].column;
      ++i;
      while (i < step.size && !runs_through_zero(step, i, row)) ++i;
      if (i >= step.size) return;

      const Scheme<T>& scheme = *view.error_control.method().scheme;
      const DenseTerms<T> terms = step.dense_terms(scheme, TileIndex<T>{i, row});
      const T first = step.states(i, row);
      T before = 0;
      T width = 0.5;
      COSTATE_ROLLED
      while (width > epsilon<T>) {
        if ((first + terms.value(before + width) > 0) == (first > 0)) before += width;
        width /= 2;
      }
      view.t(0, row) = time_at(before, step.start(row), step.end(row));
      step.interpolate(scheme, row, view.t(0, row), view.part(0), view.part(1));
      view.part(0)(i, row) = 0;
      view.flipped()(0, row) = 1;
    }

    /// One that only overshoots as it decays is heading back.
    COSTATE_HD static bool runs_through_zero(const Step<T>& step, int i, int row) {
      const T first = step.states(i, row);
      const T last = step.state(step.last)(i, row);
      const T advance = step.h(0, row) * step.slope(step.last)(i, row);
      return first > 0 ? last < 0 && advance < 0 : first < 0 && last > 0 && advance > 0;
    }
  };

  /// A removable singularity gives NaN, and passes.
  struct Judge {
    COSTATE_HD void operator()(int row, const View& view) const {
      if (view.flipped()(0, row) == 0) return;
      const int i = view.searches[row].column;
      const T share = view.part(2)(i, row) / view.part(1)(i, row);
      if (is_finite(share) && share < T(1e-3))
        view.hold_back(row, time_at(0.9, view.step.start(row), view.t(0, row)));
    }
  };

 private:
  // Each costs an evaluation.
  static constexpr int most_columns = 16;
};

}  // namespace costate::detail
