#pragma once

// Replaces each result of a field by its mean over the whole batch, on all devices. Taking a mean
// is its own transpose. It needs teams in lock-step.

#include <costate/dynamics/field.hpp>
#include <costate/tile/tile_rank.hpp>

namespace costate::detail {

template <class T, class Terms>
class MeanField : public Terms {
 public:
  static constexpr Traits traits = Terms::traits | Traits{.lock_step = true};

  MeanField(const Terms& terms, int count) : Terms(terms), count_(count) {}

  COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                           Tile<T> means) const {
    Terms::evaluate(team, setting, stage, means);
    average(team, means, stage.active);
  }

  /// Overwrites `pullback.cotangent`.
  COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                            const Pullback<T>& pullback) const {
    average(team, pullback.cotangent, stage.active);
    Terms::pull_back(team, setting, stage, pullback);
  }

  // The operations of a team, which nvcc needs to be public.

  /// The number of rows follows the sums.
  struct PostSums {
    // NOLINTNEXTLINE(readability-non-const-parameter): it misses a write of a dependent type
    COSTATE_HD void operator()(int i, double* reduce_buffer, Tile<T> values, Tile<T> active,
                               int count, int lanes) const {
      double sum = 0;
      for (int row = 0; row < lanes; ++row) {
        if (active(0, row) != 0) sum += i < count ? values(i, row) : T(1);
      }
      reduce_buffer[i] = sum;
    }
  };

  struct CollectMeans {
    COSTATE_HD void operator()(int row, const double* reduce_buffer, Tile<T> values, Tile<T> active,
                               int count) const {
      for (int i = 0; i < count; ++i)
        values(i, row) =
            active(0, row) != 0 ? static_cast<T>(reduce_buffer[i] / reduce_buffer[count]) : T(0);
    }
  };

 private:
  COSTATE_HD void average(Team auto team, Tile<T> values, Tile<T> active) const {
    team.for_each_index(count_ + 1, PostSums{}, team.reduce_buffer(), values, active, count_,
                        team.lanes());
    team.all_reduce(Reduction::sums, count_ + 1);
    team.for_each_row(CollectMeans{}, team.reduce_buffer(), values, active, count_);
  }

  int count_;
};

}  // namespace costate::detail
