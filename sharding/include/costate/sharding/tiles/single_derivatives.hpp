#pragma once

// Refinement judges a row's gradient as a whole, in which a large derivative would hide a small one
// that is mostly error. So the derivatives by a functor's parameters and context are also judged
// one by one, each in units of its input, as x dloss/dx. Among the values of a large block,
// such as one for each cell of a grid, some derivative is always near zero, so those count as one.

#include <costate/adjoint/cotangents.hpp>
#include <costate/sharding/tiles/refinement.hpp>

namespace costate::detail {

/// The trained blocks whose derivatives are judged together, in the order of the registry.
struct LargeBlocks {
  static constexpr int least_size = 65;

  const Param* handles = nullptr;
  int count = 0;
};

template <class T>
class SingleDerivatives {
 public:
  COSTATE_HD SingleDerivatives(Arena& arena, const ProbedValues& probed, LargeBlocks large,
                               int context)
      : probed_(probed),
        large_(probed.offsets == nullptr ? large : LargeBlocks()),
        context_(context),
        before_(arena.tile<T>(probed.size + context)) {}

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
      for (int i = 0, block = 0; i < self.probed_.size;) {
        const int offset = self.probed_.offset_of(i);
        while (block < self.large_.count && self.large_.handles[block].offset < offset) ++block;
        const bool is_large =
            block < self.large_.count && self.large_.handles[block].offset == offset;
        Sums sums;
        COSTATE_ROLLED
        for (const int end = i + (is_large ? self.large_.handles[block].size : 1); i < end; ++i)
          sums.add(setting.parameters.values[self.probed_.offset_of(i)], bars.parameters(i, row),
                   self.before_(i, row));
        judge_one(outcome, sums);
        double& largest = outcome.accuracy.largest_derivative;
        if (is_large && largest > 0) largest = larger(largest, sums.size);
      }
      COSTATE_ROLLED
      for (int i = 0; i < self.context_; ++i) {
        Sums sums;
        sums.add(setting.context(i, row), bars.context(i, row),
                 self.before_(self.probed_.size + i, row));
        judge_one(outcome, sums);
      }
    }
  };

 private:
  /// The size of some derivatives, and of their change since the last pass.
  struct Sums {
    double size = 0;
    double change = 0;

    COSTATE_HD void add(double input, T derivative, T& before) {
      const double unit = input != 0 ? fabs(input) : 1;
      size += unit * fabs(derivative);
      change += unit * fabs(derivative - before);
      before = derivative;
    }
  };

  COSTATE_HD static void judge_one(Outcome& outcome, const Sums& sums) {
    Accuracy& accuracy = outcome.accuracy;
    const double size = sums.size;
    // Error alone would be larger, so a derivative that no pass could resolve is as good as zero.
    const double least =
        larger(16.0 * epsilon<T>, +Refinement::finest_for_singles) * accuracy.scale;
    // So many rejections are a sign of kinks that were not located, which the estimate hardly sees.
    const bool is_rough = 5 * outcome.report.backward_rejected > outcome.report.backward_steps;
    if (size > least && (is_rough ? 10 : 1) * accuracy.error > Refinement::agreement * size) {
      accuracy.has_faint = true;
      if (!outcome.is_repeat || sums.change > Refinement::agreement * size)
        accuracy.faint_changed = true;
    }
  }

  ProbedValues probed_;
  LargeBlocks large_;  // Hand-written dynamics choose their probed values themselves.
  int context_;
  Tile<T> before_;  // The derivatives of the last pass.
};

}  // namespace costate::detail
