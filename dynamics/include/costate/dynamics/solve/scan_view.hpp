#pragma once

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/outputs.hpp>
#include <costate/solvers/control/error_control.hpp>
#include <costate/solvers/roots/flip_search.hpp>

namespace costate::detail {

/// The step that is being scanned, and the memory that StepScan shares with its tests.
template <class T>
struct ScanView {
  ErrorControl<T> error_control;
  Step<T> step;
  ControllerStates controls;
  Tile<T> start;  // The state that the step starts from.
  Outputs<T> outputs;
  const Segment* segments;
  FlipSearch* searches;
  Tile<double> t;
  Tile<T> values;
  bool after;
  int jump_stride;
  bool is_shared;  // In lock-step, where the changes of all rows fall in the same steps.

  [[nodiscard]] COSTATE_HD Tile<T> searching() const { return values.only(0); }
  [[nodiscard]] COSTATE_HD Tile<T> flipped() const { return values.only(1); }
  [[nodiscard]] COSTATE_HD Tile<T> findings() const { return values.from(2); }
  /// What PoleTest finds.
  [[nodiscard]] COSTATE_HD Tile<T> retraced() const { return values.from(2 + Found::count); }
  /// The states at both ends, then their bounds or slopes, and then the slopes at a flip.
  [[nodiscard]] COSTATE_HD Tile<T> part(int k) const {
    return values.from(2 + 2 * Found::count + k * step.size);
  }
  [[nodiscard]] COSTATE_HD Stage<T> stage(int end, Tile<T> rows, Tile<T> tape) const {
    return {t.only(end), after ? part(end) : start, rows, tape};
  }
  /// Runs the dynamics on enclosures, from `first` to the state `last` at the second end.
  template <class Forward>
  COSTATE_OUTLINED COSTATE_HD void scan(Team auto team, const Forward& forward,
                                        const Stage<T>& first, Tile<T> last, Tile<T> found) const {
    fill(team, found, Found::count, 0);
    const Interval<T> interval{first,
                               {t.only(1), last, first.active, first.tape},
                               after ? part(2) : start,
                               after ? part(3) : start,
                               forward.setting().context,
                               forward.sizes().context,
                               after,
                               found};
    forward.field().scan(team, forward.setting(), interval);
    if constexpr (Forward::traits.lock_step) {
      for (int i = 0; i < Found::count; i += TileRank::most_largest) {
        const int count = smaller(+TileRank::most_largest, Found::count - i);
        share_largest(team, count, SharedFindings{first.active, found.from(i), count});
      }
    }
  }

  /// Makes the step end at `end`. Returns false, as the search does not go on.
  COSTATE_HD bool cut(int row, double end) const {  // NOLINT(modernize-use-nodiscard)
    const ControllerState control = controls[row];
    if (!after) {
      error_control.template aim<double>({0, row}, step, control, end);
      return false;
    }
    const Controller& controller = error_control.controller();
    const double size = fabs(step.end(row) - control.t);
    if (size <= 1.02 * controller.shortest_step) return false;
    step.active(0, row) = 0;
    // The controller would stretch a step that is nearly as long back to its stop.
    controller.retry(control, smaller(fabs(end - control.t), 0.98 * size));
    return false;
  }

  /// The same, before a place that no solution passes. Finding it has earned its scans.
  COSTATE_HD void hold_back(int row, double end) const {
    controls[row].notes.scans_spent = 0;
    controls[row].notes.seen |= 1U << Found::pole;
    cut(row, end);
  }

  /// In lock-step, rows that share their findings search alike.
  struct SharedFindings {
    Tile<T> searching;
    Tile<T> findings;
    int count;

    [[nodiscard]] COSTATE_HD double read(int row, int i) const {
      return searching(0, row) != 0 ? findings(i, row) : T(0);
    }
    COSTATE_HD void write(int row, const double* largest) const {
      for (int i = 0; i < count; ++i) findings(i, row) = static_cast<T>(largest[i]);
    }
  };

  [[nodiscard]] COSTATE_ONE_COPY COSTATE_HD double span(int row) const {
    return span_of(outputs, segments, row, step.end(row));
  }
  /// A jump this near a declared discontinuity, or near a start on its edge, belongs to that. One
  /// that depends on the state is blurred by the state's rounding.
  [[nodiscard]] COSTATE_ONE_COPY COSTATE_HD double slack(int row) const {
    const double of_time =
        64 * searches[row].finest + (segments != nullptr ? 4 * segments[row].margin : 0);
    if (findings()(Found::moves, row) != 1) return of_time;
    return of_time + larger(1000.0 * epsilon<T>, segments != nullptr ? 1e-7 : 0) * span(row);
  }
  [[nodiscard]] COSTATE_HD bool is_declared(int row, double time) const {
    // A scheduled change declares no jump that moves with an input.
    const bool follows_discontinuity =
        segments != nullptr && segments[row].follows_discontinuity &&
        !(segments[row].smooth_at_start && findings()(Found::moves, row) == 2);
    const bool began_on_edge =
        controls[row].notes.saw(Found::on_edge) && findings()(Found::moves, row) == 1;
    return (follows_discontinuity || began_on_edge) &&
           fabs(time - outputs.start(row)) <= slack(row);
  }
};

}  // namespace costate::detail
