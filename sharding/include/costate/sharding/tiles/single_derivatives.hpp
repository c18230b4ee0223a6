#pragma once

// Refinement judges a row's gradient as a whole, in which a large derivative would hide a small one
// that is mostly error. So the derivatives by a functor's parameters and context are also judged
// one by one, each in units of its input, as x dloss/dx.

#include <costate/adjoint/cotangents.hpp>
#include <costate/sharding/tiles/refinement.hpp>

namespace costate::detail {

template <class T>
class SingleDerivatives {
 public:
  COSTATE_HD SingleDerivatives(Arena& arena, const ProbedValues& probed, int context)
      : probed_(probed), context_(context), before_(arena.tile<T>(probed.size + context)) {}

  /// Follows a backward pass, and notes in each row's Accuracy what Refinement needs.
  COSTATE_HD void judge(Team auto team, const Setting<T>& setting,
                        const Cotangents<T>& bars) const {
    team.for_each_row(Judge{}, *this, setting, bars);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Judge {
    COSTATE_HD void operator()(int row, const SingleDerivatives& self, const Setting<T>& setting,
                               const Cotangents<T>& bars) const {
      Outcome& outcome = setting.outcomes[row];
      if (!outcome.live) return;
      COSTATE_ROLLED
      for (int i = 0; i < self.probed_.size; ++i) {
        judge_one(outcome, setting.parameters.values[self.probed_.offset_of(i)],
                  bars.parameters(i, row), self.before_(i, row));
      }
      COSTATE_ROLLED
      for (int i = 0; i < self.context_; ++i) {
        judge_one(outcome, setting.context(i, row), bars.context(i, row),
                  self.before_(self.probed_.size + i, row));
      }
    }
  };

 private:
  COSTATE_HD static void judge_one(Outcome& outcome, double input, T derivative, T& before) {
    Accuracy& accuracy = outcome.accuracy;
    const double size = fabs(input != 0 ? input * derivative : derivative);
    // Error alone would be larger, so a derivative that no pass could resolve is as good as zero.
    const double least =
        larger(16.0 * epsilon<T>, +Refinement::finest_for_singles) * accuracy.scale;
    // So many rejections are a sign of kinks that were not located, which the estimate hardly sees.
    const bool is_rough = 5 * outcome.report.backward_rejected > outcome.report.backward_steps;
    if (size > least && (is_rough ? 10 : 1) * accuracy.error > Refinement::agreement * size) {
      accuracy.has_faint = true;
      if (!outcome.is_repeat ||
          fabs(derivative - before) > Refinement::agreement * fabs(derivative))
        accuracy.faint_changed = true;
    }
    before = derivative;
  }

  ProbedValues probed_;
  int context_;
  Tile<T> before_;  // The derivatives of the last pass.
};

}  // namespace costate::detail
