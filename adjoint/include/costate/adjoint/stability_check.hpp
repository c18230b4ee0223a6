#pragma once

// Error control keeps a step stable only for the modes that the state excites. The cotangents of
// the discrete adjoint excite the others, which such a step amplifies. So where they change fast,
// power iteration on df/dy finds the largest |lambda|, and a row fails if h |lambda| is far outside
// the stability region, or keeps to its edge.

#include <costate/dynamics/field.hpp>
#include <costate/solvers/steps/step.hpp>

namespace costate::detail {

template <class T>
class StabilityCheck {
 public:
  COSTATE_HD StabilityCheck(Arena& arena, bool enabled) {
    if (!enabled) return;
    enabled_ = true;
    rows_ = arena.per_row<Row>();
    values_ = arena.per_row<T>(3);
  }

  COSTATE_HD void begin(Team auto team) const {
    if (enabled_) team.for_each_row(Begin{}, rows_);
  }

  /// `after` is (h `before`) df/dy at stage 1 of `step`, for the rows in `stepped`. `room` is
  /// overwritten.
  COSTATE_OUTLINED COSTATE_HD void inspect(Team auto team, const auto& forward, const Step<T>& step,
                                           Tile<T> stepped, Tile<T> before, Tile<T> after,
                                           const Pullback<T>& room) const {
    if (!enabled_) return;
    const Tile<T> values{values_, team.lanes()};
    const Tile<T> suspects = values.only(2);
    const double edge = forward.method().near_instability();
    team.sum_features(suspects, step.size, Excess{}, before, after, static_cast<T>(edge));
    if (!team.any_row(IsPositive{}, suspects)) return;
    team.for_each_row(Suspect{}, rows_, suspects, stepped, step.h, edge);
    if (!team.any_row(IsSet{}, suspects)) return;

    Stage<T> stage = forward.stage_of(step, 1);
    stage.active = suspects;
    team.template for_each<T>(step.size, Scatter{}, room.cotangent);
    COSTATE_ROLLED
    for (int power = 1; power <= first_power + powers; ++power) {
      team.template for_each<T>(step.size, ZeroUnless{}, room.cotangent, suspects);
      forward.field().pull_back(team, forward.setting(), stage, room);
      team.template for_each<T>(step.size, Multiply{}, room.cotangent, step.h, room.y);
      if (power >= first_power)
        team.sum_features(values.only(power == first_power ? 0 : 1), step.size, Magnitude{},
                          room.cotangent);
    }
    team.for_each_row(Decide{}, rows_, values, step, forward.setting().outcomes, edge);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Row {
    double rate;  // The latest estimate of |lambda|.
    int trusted;  // For so many more steps.
    int held;     // Steps at the edge.
  };

  struct Begin {
    COSTATE_HD void operator()(int row, Row* rows) const { rows[row] = Row(); }
  };

  /// The sizes differ too, since equal values are often an eigenvector.
  struct Scatter {
    COSTATE_HD void operator()(auto at, Tile<T> tile) const {
      tile[at] = static_cast<T>(hashed_sign(at.feature) * (16 + at.feature * 7 % 13));
    }
  };

  struct Magnitude {
    COSTATE_HD auto operator()(auto at, Tile<T> tile) const { return fabs(tile[at]); }
  };

  struct Excess {
    COSTATE_HD auto operator()(auto at, Tile<T> before, Tile<T> after, T edge) const {
      return fabs(after[at]) - edge * fabs(before[at]);
    }
  };

  struct IsPositive {
    COSTATE_HD bool operator()(int row, Tile<T> values) const { return values(0, row) > 0; }
  };

  /// Columns of different sizes raise suspicion at every step, so an estimate serves for several.
  struct Suspect {
    COSTATE_HD void operator()(int row, Row* rows, Tile<T> suspects, Tile<T> stepped, Tile<T> h,
                               double edge) const {
      bool suspect = stepped(0, row) != 0 && suspects(0, row) > 0;
      if (suspect && rows[row].trusted > 0 && fabs(h(0, row)) * rows[row].rate < edge) {
        --rows[row].trusted;
        suspect = false;
      }
      suspects(0, row) = suspect ? 1 : 0;
    }
  };

  struct Decide {
    COSTATE_HD void operator()(int row, Row* rows, Tile<T> values, const Step<T>& step,
                               Outcome* outcomes, double edge) const {
      if (values(2, row) == 0 || values(0, row) == 0) return;
      const double growth = pow(static_cast<double>(values(1, row)) / values(0, row), 1.0 / powers);
      rows[row].rate = growth / fabs(step.h(0, row));
      rows[row].trusted = 16;
      if (growth > 1.2 * edge) ++rows[row].held;
      if (!is_finite(growth) || growth > 2.4 * edge || rows[row].held >= 8)
        outcomes[row].fail(Status::unstable, step.start(row));
    }
  };

 private:
  // Both are even, so the different sizes of an oscillator's two columns cancel.
  static constexpr int first_power = 4;
  static constexpr int powers = 4;

  bool enabled_ = false;
  Row* rows_ = nullptr;
  T* values_ = nullptr;  // Two norms, and the rows under suspicion.
};

}  // namespace costate::detail
