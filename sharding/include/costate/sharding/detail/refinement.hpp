#pragma once

// Decides, from a row's own results, whether its gradient can be trusted. The estimate of its error
// only raises suspicion. A doubtful row is solved again at a hundredth of the tolerance, until the
// estimate passes or two gradients agree, and fails when the precision runs out.

#include <costate/detail/arena.hpp>
#include <costate/solvers/detail/field.hpp>

namespace costate::detail {

class Refinement {
 public:
  struct Settings {
    bool refines;
    bool adaptive;
    double rtol;
    double finest_rtol;
  };

  COSTATE_HD Refinement(Arena& arena, const Settings& settings)
      : settings_(settings), rows_(arena.per_row<Row>(settings.refines ? 1 : 0)) {}

  [[nodiscard]] COSTATE_HD bool refines() const { return settings_.refines; }

  // The rest reads the tile, so it belongs inside a team's operation.

  /// Follows a pass of a live row: completes its report, and may tighten its tolerance or fail it.
  COSTATE_HD void judge(int row, Outcome& outcome) const {
    const Accuracy& now = outcome.accuracy;
    RowReport& report = outcome.report;
    report.rtol = settings_.rtol * outcome.tightening;
    report.gradient_error = !settings_.adaptive ? not_a_number<double>()
                            : now.error == 0    ? 0
                                                : now.error / now.scale;
    if (refines() && !settles(rows_[row], outcome)) return;
    if (!now.outputs_moved) return;
    if (!refines()) report.rtol /= 100;
    outcome.fail(Status::inaccurate_outputs, 0);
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

  static constexpr double suspicious = 1e-3;
  static constexpr double agreement = 1e-2;

  COSTATE_HD bool settles(Row& row, Outcome& outcome) const {
    const Accuracy& now = outcome.accuracy;
    RowReport& report = outcome.report;
    if (!outcome.is_repeat || !row.settled) {
      const bool is_last = report.rtol < 50 * settings_.finest_rtol;
      row.difference = outcome.is_repeat ? difference(row.before, now) : largest_finite<double>;
      row.settled = row.difference <= agreement ||
                    (report.gradient_error <= suspicious && (is_last || !is_faint(now)));
      row.before = now;
      if (!row.settled && is_last) outcome.fail(Status::inaccurate, 0);
      if (!row.settled) outcome.tightening /= 100;
    }
    if (row.difference <= agreement)
      report.gradient_error = smaller(row.difference, report.gradient_error);
    return row.settled;
  }

  /// Whether the loss hardly depends on any input, as when the state has nearly come to rest.
  COSTATE_HD static bool is_faint(const Accuracy& now) {
    return now.largest_derivative > 0 && now.error > 0.03 * now.largest_derivative;
  }

  /// The relative change of the gradient between two passes, or of the loss if that is larger.
  COSTATE_HD static double difference(const Accuracy& before, const Accuracy& now) {
    double change = 0;
    double size = 0;
    for (int k = 0; k < Accuracy::projections; ++k) {
      change += fabs(now.derivatives[k] - before.derivatives[k]);
      size += fabs(now.derivatives[k]);
    }
    const double loss_change = fabs(now.linear_loss - before.linear_loss);
    const double worst =
        larger(change == 0 ? 0 : change / size, loss_change == 0 ? 0 : loss_change / now.scale);
    return is_finite(worst) ? worst : largest_finite<double>;
  }

  Settings settings_;
  Row* rows_;
};

}  // namespace costate::detail
