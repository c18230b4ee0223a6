#pragma once

// Tells whether the dynamics jump where StepScan found a comparison to flip, or only have a kink.
// A gradient would miss how a jump moves, so one that is not declared fails the row.

#include <costate/dynamics/solve/scan_view.hpp>

namespace costate::detail {

template <class T>
class JumpTest {
 public:
  using View = ScanView<T>;

  /// Notes a jump in the search of each row that has just passed one.
  COSTATE_RARE COSTATE_HD static void run(Team auto team, const auto& forward, const View& view) {
    COSTATE_ROLLED
    for (int i = 0; i < 4; ++i) {
      if (i == 2) team.for_each_row(Widen{}, view, forward.sizes().time_epsilon);
      forward.field().evaluate(team, forward.setting(),
                               view.stage(i % 2, view.flipped(), forward.shared_tape()),
                               view.part(2 + i % 2));
    }
    team.for_each_row(TestJump{}, view);
  }

  /// Fails the rows whose step has passed a jump that was noted.
  COSTATE_HD static void refuse(Team auto team, const View& view) {
    team.for_each_row(Refuse{}, view);
  }

  // The operations of a team, which nvcc needs to be public.

  /// Keeps the slopes on both sides of the flip, and moves the two ends far apart.
  struct Widen {
    COSTATE_HD void operator()(int row, const View& view, double time_epsilon) const {
      if (view.flipped()(0, row) == 0) return;
      const double factor = widening(row, view);
      copy_row(view.part(4), view.part(2), 2 * view.step.size, row);
      COSTATE_ROLLED
      for (int i = 0; i < view.step.size; ++i) {
        const T change = static_cast<T>(factor) * (view.part(1)(i, row) - view.part(0)(i, row));
        view.part(0)(i, row) -= change;
        view.part(1)(i, row) += change;
      }
      const double earliest = smaller(view.outputs.start(row), view.outputs.end(row));
      const double latest = larger(view.outputs.start(row), view.outputs.end(row));
      const double width = view.t(1, row) - view.t(0, row);
      const double change =
          copysign(factor * larger(fabs(width), time_epsilon * fabs(view.t(0, row))), width);
      for (int end = 0; end < 2; ++end)
        view.t(end, row) =
            smaller(larger(view.t(end, row) + (2 * end - 1) * change, earliest), latest);
    }
  };

  /// The change beside a kink grows with the distance, and that beside a jump does not. The line
  /// between them lies just short of a cube root, whose slope no step can integrate.
  struct TestJump {
    COSTATE_HD void operator()(int row, const View& view) const {
      if (view.flipped()(0, row) == 0) return;
      const double share = 0.4 / cbrt(widening(row, view));
      const double rate = 1 / larger(double{fabs(view.step.h(0, row))}, view.span(row) / 100);
      T steepest = 0;
      for (int i = 0; i < view.step.size; i += view.jump_stride)
        steepest = larger(steepest, fabs(view.part(4)(i, row)));
      COSTATE_ROLLED
      for (int i = 0; i < view.step.size; i += view.jump_stride) {
        const T before = view.part(4)(i, row);
        const T after = view.part(5)(i, row);
        const double across = fabs(after - before);
        const double beside =
            fabs(view.part(2)(i, row) - before) + fabs(view.part(3)(i, row) - after);
        // A slope changes at random by the rounding error of larger terms: of other slopes, and of
        // the state times a rate, which the length of the step bounds.
        const T y = view.part(0)(i, row);
        const double negligible =
            1e-4 * view.error_control.tolerances()(i, row)(y, y) / view.span(row);
        const double terms = larger(double{steepest}, rate * fabs(y));
        const double least =
            smaller(negligible, 16.0 * epsilon<T> * terms) + 4 * epsilon<T> * fabs(before);
        if (across > least && across > share * beside)
          return view.searches[row].note_jump(view.slack(row));
      }
    }
  };

  /// Rounding may put a jump just before the event that declares it, in an earlier step.
  struct Refuse {
    COSTATE_HD void operator()(int row, const View& view) const {
      const FlipSearch& search = view.searches[row];
      const ControllerState control = view.controls[row];
      ControllerNotes& notes = control.notes;
      const double error = view.error_control.squared_error(TileIndex<double>{0, row});
      if (view.step.active(0, row) == 0 || !is_finite(error) || error > 1) return;
      if (search.has_jump && notes.jump_slack == 0) {
        notes.jump = search.jump;
        notes.jump_slack = search.jump_slack;
      }
      if (notes.jump_slack == 0) return;
      if (view.segments != nullptr && !view.segments[row].ends_at_change(view.step.end(row))) {
        const double start = view.outputs.start(row);
        const double reached =
            smaller(fabs(view.step.end(row) - start), fabs(view.outputs.end(row) - start));
        if (reached <= fabs(notes.jump - start) + notes.jump_slack) return;
      }
      view.step.active(0, row) = 0;
      control.fail(Status::discontinuous);
      control.t = notes.jump;
    }
  };

 private:
  /// Far enough for the rounding of a slope to be small beside its change, and still near the flip.
  COSTATE_HD static double widening(int row, const View& view) {
    return sizeof(T) == 4
               ? 1000
               : larger(1000.0, smaller(1e6, 1e-4 * view.span(row) / view.searches[row].finest));
  }
};

}  // namespace costate::detail
