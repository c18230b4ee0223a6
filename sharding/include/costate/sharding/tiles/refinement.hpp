#pragma once

// Decides, from a row's own results, whether its gradient can be trusted. The estimate of its error
// only raises suspicion. A doubtful row is solved again at a hundredth of the tolerance, until the
// estimate passes or two gradients agree, and fails when the precision runs out.

#include <costate/dynamics/field.hpp>
#include <costate/tile/arena.hpp>

namespace costate::detail {

class Refinement {
 public:
  /// The relative change within which two solves agree.
  static constexpr double agreement = 1e-2;

  /// A single derivative that is truly zero never agrees, so it is followed only to this rtol.
  static constexpr double finest_for_singles = 1e-11;

  struct Settings {
    bool refines;
    bool adaptive;
    double rtol;
    double finest_rtol;
  };

  COSTATE_HD Refinement(Arena& arena, const Settings& settings)
      : settings_(settings), rows_(arena.per_row<Row>(settings.refines ? 1 : 0)) {}

  [[nodiscard]] COSTATE_HD bool refines() const { return settings_.refines; }
  COSTATE_HD void tighten(Outcome& outcome, bool deepens = true) const {
    const double finest = settings_.finest_rtol / settings_.rtol;
    outcome.tightening =
        outcome.tightening / factor < finest / 2 ? finest : outcome.tightening / factor;
    if (deepens) outcome.deepening = outcome.tightening;
  }
  COSTATE_HD static void loosen(Outcome& outcome) { outcome.tightening *= factor; }

  // The rest reads the tile, so it belongs inside a team's operation.

  /// Follows a pass of a live row: completes its report, and may tighten its tolerance or fail it.
  COSTATE_HD void check(int row, Outcome& outcome) const {
    const Accuracy& now = outcome.accuracy;
    RowReport& report = outcome.report;
    report.rtol = settings_.rtol * outcome.tightening;
    report.gradient_error =
        settings_.adaptive ? share(now.error, now.scale) : not_a_number<double>();
    if (refines() && !settles(rows_[row], outcome)) return;
    if (!now.outputs_moved) return;
    if (!refines()) report.rtol /= factor;
    outcome.fail(Status::inaccurate_outputs, 0);
  }

  /// The same for tangents, which have no estimate, so that only agreement settles them.
  /// `change(floor)` is their largest relative change since the last pass, leaving out any that is
  /// below `floor` of its column's peak. A tangent that is zero never agrees, so at the finest
  /// tolerance it may change by the error that the pass before was allowed.
  COSTATE_HD void check_tangents(int row, Outcome& outcome, const auto& change) const {
    Row& own = rows_[row];
    outcome.report.rtol = settings_.rtol * outcome.tightening;
    if (!outcome.is_repeat || !own.settled) {
      const double floor = is_last(outcome) ? 10 * factor * outcome.report.rtol : 0;
      own.difference = outcome.is_repeat ? change(floor) : 1;
      own.settled = own.difference <= agreement;
      if (!own.settled && is_last(outcome)) outcome.fail(Status::inaccurate, 0);
      if (!own.settled) tighten(outcome);
    }
    outcome.report.gradient_error = own.difference;
  }

  /// A loss such as a logarithm may be undefined only because a tiny output came out negative.
  [[nodiscard]] COSTATE_HD bool may_mend_loss(const Outcome& outcome) const {
    const double rtol = settings_.rtol * outcome.tightening;
    return outcome.report.status == Status::non_finite_loss &&
           rtol > factor / 2 * larger(settings_.finest_rtol, 1e-9);
  }

  [[nodiscard]] COSTATE_HD bool is_doubtful(int row, const Outcome& outcome) const {
    return refines() && outcome.live && !rows_[row].settled;
  }

 private:
  struct Row {
    Accuracy before;    // Of the pass at the last tolerance.
    double difference;  // From that pass, once settled.
    bool settled;
  };

  static constexpr double factor = 100;
  static constexpr double suspicious = 1e-3;

  [[nodiscard]] COSTATE_HD bool is_last(const Outcome& outcome) const {
    return outcome.report.rtol < 2 * settings_.finest_rtol;
  }

  COSTATE_HD bool settles(Row& row, Outcome& outcome) const {
    const Accuracy& now = outcome.accuracy;
    RowReport& report = outcome.report;
    if (!outcome.is_repeat || !row.settled) {
      const bool is_last = this->is_last(outcome);
      // Two solves whose steps the tolerance did not hold would agree in their errors too.
      const bool compares = outcome.is_repeat && (is_last || now.error < row.before.error / 3);
      row.difference = compares ? difference(row.before, now) : largest_finite<double>;
      const bool passes = report.gradient_error <= suspicious && !is_swamped(now) &&
                          !is_too_sharp(now, report.rtol) && (is_last || !is_faint(now));
      const bool whole_settled = row.difference <= agreement || passes;
      const bool singles_settled = !now.has_faint || (compares && !now.faint_changed) || is_last ||
                                   report.rtol < 2 * finest_for_singles;
      row.settled = whole_settled && singles_settled;
      row.before = now;
      if (!row.settled && is_last) outcome.fail(Status::inaccurate, 0);
      if (!row.settled) tighten(outcome, /*deepens=*/!whole_settled);
    }
    if (row.difference <= agreement)
      report.gradient_error = smaller(row.difference, report.gradient_error);
    return row.settled;
  }

  /// Whether the error is not small beside what the state does, as with one pascal on a bar.
  COSTATE_HD static bool is_swamped(const Accuracy& now) {
    return now.movement > 0 && now.error > 10 * suspicious * now.movement;
  }

  /// Whether the tolerance is not small beside the detail in the dynamics, as where a norm meets a
  /// row that is nearly constant. The loss may then be right, and its gradient far off.
  COSTATE_HD static bool is_too_sharp(const Accuracy& now, double rtol) {
    return now.sharpness * rtol > 0.3 * suspicious;
  }

  /// Whether the error is not small beside the gradient, as when the state has come to rest, or
  /// beside the loss, as when it is a close fit. Either may truly be zero, so this fails no row.
  COSTATE_HD static bool is_faint(const Accuracy& now) {
    return (now.largest_derivative > 0 && now.error > 0.03 * now.largest_derivative) ||
           (now.loss != 0 && now.error > 0.05 * fabs(now.loss));
  }

  /// The largest relative change between two passes: of the whole gradient, of its part by the
  /// parameters, and of the loss.
  COSTATE_HD static double difference(const Accuracy& before, const Accuracy& now) {
    const Projections zero;
    const double change = now.by_parameters.distance(before.by_parameters);
    const double size = now.by_parameters.distance(zero);
    const double whole =
        share(change + now.by_row.distance(before.by_row), size + now.by_row.distance(zero));
    return larger(larger(whole, share(change, size)),
                  share(fabs(now.linear_loss - before.linear_loss), now.scale));
  }

  COSTATE_HD static double share(double part, double whole) {
    if (part == 0) return 0;
    return is_finite(part / whole) ? part / whole : largest_finite<double>;
  }

  Settings settings_;
  Row* rows_;
};

}  // namespace costate::detail
