#pragma once

// Tells whether a step may pass the zero of a denominator that StepScan has closed in on. Just
// before the pole of s / (k + s) the dynamics turn the state back, so no solution gets there. They
// do not before a removable singularity, as of sin(x) / x, or a pole that only other columns feel.

#include <costate/dynamics/solve/scan_view.hpp>

namespace costate::detail {

template <class T>
class PoleTest {
 public:
  using View = ScanView<T>;

  /// Retraces the slope a little way from just before each pole that has been located. If that
  /// meets the pole, the slope points away from it, and `view.retraced()` finds it again.
  COSTATE_RARE COSTATE_HD static void run(Team auto team, const auto& forward, const View& view) {
    team.for_each_row(Approach{}, view);
    const Stage<T> near{view.t.only(0), view.part(4), view.flipped(), forward.shared_tape()};
    forward.field().evaluate(team, forward.setting(), near, view.part(5));
    team.for_each_row(Retrace{}, view);
    view.scan(team, forward, view.stage(0, near.active, near.tape), view.part(5), view.retraced());
    fill(team, view.flipped(), 1, 0);
  }

  // The operations of a team, which nvcc needs to be public.

  struct IsLocated {
    COSTATE_HD bool operator()(int row, const View& view) const {
      return view.searching()(0, row) != 0 && view.findings()(Found::pole, row) != 0 &&
             view.searches[row].width() <= view.searches[row].finest;
    }
  };

  /// Along the chord, the state can come closer to the pole than the time resolves.
  struct Approach {
    COSTATE_HD void operator()(int row, const View& view) const {
      view.flipped()(0, row) = IsLocated{}(row, view) ? 1 : 0;
      // It goes all but a thousandth of the way to where the secant puts the pole.
      const double fraction = 2 - double{view.findings()(Found::pole, row)};
      COSTATE_ROLLED
      for (int i = 0; i < view.step.size; ++i) {
        const double first = view.part(0)(i, row);
        const double way = fraction * (view.part(1)(i, row) - first);
        // That rest must be ten roundings, or they could carry it across.
        const bool is_resolved = fabs(way) > 1e4 * epsilon<T> * fabs(first);
        view.part(4)(i, row) = static_cast<T>(first + (is_resolved ? 0.999 * way : 0));
      }
    }
  };

  struct Retrace {
    COSTATE_HD void operator()(int row, const View& view) const {
      if (view.flipped()(0, row) == 0) return;
      // So near the pole, its term is large enough to cover the gap in a few roundings of the time.
      const double back = copysign(16 * view.searches[row].finest, view.step.h(0, row));
      COSTATE_ROLLED
      for (int i = 0; i < view.step.size; ++i)
        view.part(5)(i, row) = static_cast<T>(view.part(4)(i, row) - back * view.part(5)(i, row));
    }
  };
};

}  // namespace costate::detail
