#pragma once

// Replaces each result of a field by its mean over the whole batch, on all devices. Taking a mean
// is its own transpose. It needs teams in lock-step.

#include <costate/dynamics/pullback.hpp>
#include <costate/tile/tile_rank.hpp>

namespace costate::detail {

template <class T, class Terms>
class MeanField : public Terms {
 public:
  static constexpr FieldTraits traits = Terms::traits | FieldTraits{.lock_step = true};

  MeanField(const Terms& terms, int count) : Terms(terms), count_(count) {}

  COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting, const Point<T>& point,
                           Tile<T> means) const {
    Terms::evaluate(team, setting, point, means);
    average(team, means, point.active);
  }

  /// Overwrites `pullback.cotangent`.
  COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting, const Point<T>& point,
                            const Pullback<T>& pullback) const {
    average(team, pullback.cotangent, point.active);
    Terms::pull_back(team, setting, point, pullback);
  }

  // The operations of a team, which nvcc needs to be public.

  /// The number of rows follows the sums.
  struct PostSums {
    // NOLINTNEXTLINE(readability-non-const-parameter): it misses a write of a dependent type
    COSTATE_HD void operator()(int i, double* mailbox, Tile<T> values, Tile<T> active, int count,
                               int lanes) const {
      double sum = 0;
      for (int row = 0; row < lanes; ++row) {
        if (active(0, row) != 0) sum += i < count ? values(i, row) : T(1);
      }
      mailbox[i] = sum;
    }
  };

  struct CollectMeans {
    COSTATE_HD void operator()(int row, const double* mailbox, Tile<T> values, Tile<T> active,
                               int count) const {
      for (int i = 0; i < count; ++i)
        values(i, row) = active(0, row) != 0 ? static_cast<T>(mailbox[i] / mailbox[count]) : T(0);
    }
  };

 private:
  COSTATE_HD void average(Team auto team, Tile<T> values, Tile<T> active) const {
    team.for_each_index(count_ + 1, PostSums{}, team.mailbox(), values, active, count_,
                        team.lanes());
    team.meet(Topic::sums, count_ + 1);
    team.for_each_row(CollectMeans{}, team.mailbox(), values, active, count_);
  }

  int count_;
};

}  // namespace costate::detail
