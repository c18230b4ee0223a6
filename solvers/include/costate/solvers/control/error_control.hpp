#pragma once

// Error control for the rows of a tile: it proposes where each row's step ends, measures the error
// of the stages that were solved, and accepts or rejects. The formulas for the size of a step are
// the Controller's, and those for the tolerance are ErrorScale's.

#include <costate/solvers/steps/step.hpp>
#include <costate/tile/tile_rank.hpp>

namespace costate::detail {

struct IsMoving {
  COSTATE_HD bool operator()(int row, const ControllerStates& controls) const {
    return controls[row].moving();
  }
};

template <class T>
class ErrorControl {
 public:
  COSTATE_OUTLINED COSTATE_HD ErrorControl(Arena& arena, const Method<T>& method,
                                           const Controller& controller,
                                           const Tolerances<T>& tolerances, ErrorGroups groups,
                                           const ColumnSizes<T>& columns = {},
                                           Quadratures<T> quadratures = {})
      : method_(method),
        controller_(controller),
        tolerances_(arena, tolerances, columns),
        groups_(groups),
        quadratures_(quadratures),
        squares_(arena.tile<T>(groups.count * method.estimates)),
        is_sliver_(arena.row_values<T>()) {}

  [[nodiscard]] COSTATE_HD const Method<T>& method() const { return method_; }
  [[nodiscard]] COSTATE_HD const Controller& controller() const { return controller_; }
  [[nodiscard]] COSTATE_HD const ErrorScale<T>& tolerances() const { return tolerances_; }

  COSTATE_HD void propose(Team auto team, const ControllerStates& controls,
                          const Step<T>& step) const {
    for_each_time(team, Propose{}, *this, controls, step);
  }

  /// Tolerances that follow the columns depend on the states at both ends of the attempt.
  COSTATE_HD void measure_sizes(Team auto team, Tile<T> start, Tile<T> end) const {
    if (!tolerances_.follows_sizes()) return;
    team.sum_features(tolerances_.row_sums(), tolerances_.columns().count, Magnitude{},
                      tolerances_.columns().peaks, start, end);
  }

  COSTATE_HD void measure_error(Team auto team, const Step<T>& step) const {
    measure_sizes(team, step.states, step.state(step.last));
    COSTATE_ROLLED
    for (int i = 0; i < groups_.count * method_.estimates; ++i) {
      const int estimate = i < groups_.count ? 0 : 1;
      const int group = i - estimate * groups_.count;
      team.sum_features(squares_.only(i), groups_.size(group), SquaredError{}, *this, step,
                        groups_.boundary[group], estimate);
    }
  }

  /// Writes `step.accepted`, and each row's next time and step size.
  COSTATE_HD void accept(Team auto team, const ControllerStates& controls,
                         const Step<T>& step) const {
    for_each_time(team, Accept{}, *this, controls, step);
  }

  /// In lock-step, makes every row's error that of the worst.
  COSTATE_HD void share_errors(Team auto team, const ControllerStates& controls) const {
    share_largest(team, groups_.count, SharedErrors{*this, controls});
  }

  // The rest reads the tile, so it belongs inside a team's operation.

  /// Makes the attempt at an index end at `end`.
  template <class V>
  COSTATE_HD void aim(TileIndex<V> at, const Step<T>& step, const ControllerValues<V>& control,
                      V end) const {
    step.span(*method_.scheme, at, control.t, end);
    // A step that was cut to a few roundings only crosses a jump, and no shorter one could.
    const V planned = fabs(control.step);
    const V sliver =
        smaller(planned / 1000, 1000 * Controller::resolution(fabs(control.t) + planned));
    is_sliver_.write(at, where(fabs(end - control.t) <= sliver, V(1), V(0)));
    if (tolerances_.follows_sizes()) tolerances_.prepare(at, controller_, control, end);
  }

  /// Lets a row accept its attempt whatever the error, as long as that is finite.
  COSTATE_HD void excuse(int row) const { is_sliver_(0, row) = 1; }
  [[nodiscard]] COSTATE_HD bool is_excused(int row) const { return is_sliver_(0, row) != 0; }

  /// The square of the attempt's error, in units of the tolerance.
  template <class V>
  [[nodiscard]] COSTATE_HD V squared_error(TileIndex<V> at) const {
    V worst = 0;
    COSTATE_ROLLED
    for (int group = 0; group < groups_.count; ++group) {
      const V mean = squares_of(at.with_feature(group)) * (1.0 / groups_.size(group));
      worst = where(is_finite(worst) && (!is_finite(mean) || mean > worst), mean, worst);
    }
    return where(is_finite(worst) && is_sliver_.read(at) != 0, V(0), worst);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Propose {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const ErrorControl& self,
                               const ControllerStates& controls, const Step<T>& step) const {
      const ControllerValues<V> control = controls[at];
      self.aim(at, step, control,
               where(control.moving(), self.controller_.propose(control), control.t));
      step.active.write(at, control.running);
    }
  };

  /// Also raises the column's peak.
  struct Magnitude {
    static constexpr int packs = 4;

    COSTATE_HD auto operator()(auto at, Tile<T> peaks, Tile<T> start, Tile<T> end) const {
      peaks[at] = larger(peaks[at], fabs(start[at]));
      return larger(fabs(start[at]), fabs(end[at]));
    }
  };

  struct SquaredError {
    static constexpr int packs = 4;

    COSTATE_HD auto operator()(auto place, const ErrorControl& self, const Step<T>& step, int first,
                               int estimate) const {
      const auto at = place.with_feature(first + place.feature);
      const auto end = step.state(step.last)[at];
      const ErrorScale<T>& scale = self.tolerances_;
      auto allowed = scale.allowed(at, larger(fabs(step.states[at]), fabs(end)),
                                   larger(fabs(step.slopes[at]), fabs(step.slope(step.last)[at])));
      if (at.feature >= self.quadratures_.first) {
        decltype(allowed) steepest(0);
        COSTATE_ROLLED
        for (int stage = 0; stage <= step.last; ++stage)
          steepest = larger(steepest, fabs(step.slope(stage)[at]));
        const auto own = scale.atol(at) * steepest * self.quadratures_.span[at] +
                         scale.rtol(at) * fabs(end) + self.quadratures_.floor[at] +
                         scale.waiver(at, steepest);
        allowed = smaller(allowed, own);
      }
      decltype(allowed) ratio(0);
      if (self.controller_.adaptive()) {
        ratio = step.h[at] * self.method_.scheme->estimates[estimate](at, step.slopes, step.size) /
                allowed;
      }
      return square_if_finite<T>(ratio, end, step.slope(step.last)[at]);
    }
  };

  /// A review may have withdrawn a row from `step.active`.
  struct Accept {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const ErrorControl& self,
                               const ControllerStates& controls, const Step<T>& step) const {
      const ControllerValues<V> control = controls[at];
      const auto active = step.active.read(at) != 0;
      const auto accepted = self.controller_.accept(
          control, active, step.times[at.with_feature(step.last)], self.squared_error(at));
      step.accepted.write(at, where(accepted, 1, 0));
      for_rows_in(active && (!accepted || self.controller_.nearly_out_of_steps(control)), at,
                  Examine{}, self, controls, step);
    }
  };

  struct Examine {
    COSTATE_RARE COSTATE_HD void operator()(int row, const ErrorControl& self,
                                            const ControllerStates& controls,
                                            const Step<T>& step) const {
      const ControllerState control = controls[row];
      if (self.controller_.nearly_out_of_steps(control) && self.held_by_stability(row, step))
        ++control.notes.stiff_steps;
      if (control.rejections >= ErrorScale<T>::rejections_for_noise) self.find_noise(row, step);
      self.controller_.examine(control, step.accepted(0, row) != 0, step.end(row),
                               self.squared_error(TileIndex<double>{0, row}));
    }
  };

  struct SharedErrors {
    ErrorControl error_control;
    ControllerStates controls;

    [[nodiscard]] COSTATE_HD double read(int row, int group) const {
      return controls[row].moving() ? error_control.squares_of(TileIndex<double>{group, row}) : 0;
    }
    COSTATE_HD void write(int row, const double* largest) const {
      const int groups = error_control.groups_.count;
      controls[row].notes.blameless = true;
      for (int group = 0; group < groups; ++group) {
        if (key_of(read(row, group)) == key_of(largest[group]))
          controls[row].notes.blameless = false;
        error_control.squares_(group, row) = static_cast<T>(largest[group]);
        if (error_control.method_.estimates == 2) error_control.squares_(groups + group, row) = 0;
      }
    }
  };

 private:
  /// A second, coarser estimate shows how much the first overstates the error.
  template <class V>
  [[nodiscard]] COSTATE_HD V squares_of(TileIndex<V> group) const {
    const V fine = squares_.read(group);
    if (method_.estimates == 1) return fine;
    const V coarse = squares_.from(groups_.count).read(group);
    const V scaled = where(is_finite(coarse), fine * (fine / (fine + 0.01 * coarse)), coarse);
    return where(is_finite(fine) && fine == 0, 0, scaled);
  }

  /// A column is noise if its slopes are still erratic when the step has been cut several times.
  COSTATE_HD void find_noise(int row, const Step<T>& step) const {
    COSTATE_ROLLED
    for (int i = 0; tolerances_.follows_sizes() && i < step.size; ++i) {
      const TileIndex<T> at{i, row};
      const T slope = larger(fabs(step.slopes[at]), fabs(step.slope(step.last)[at]));
      if (1000 * fabs(method_.scheme->estimates[0](at, step.slopes, step.size)) <= slope) continue;
      if (i < quadratures_.first) {
        tolerances_.mark_as_noise(i, row);
      } else if (1000 * fabs(step.h[at]) < quadratures_.span[at]) {
        quadratures_.floor[at] = quadratures_.noise[at] + smallest_normal<T>;
      }
    }
  }

  // Two stages at nearly the same time give the dominant eigenvalue as a difference quotient.
  [[nodiscard]] COSTATE_HD bool held_by_stability(int row, const Step<T>& step) const {
    double slope_change = 0;
    double state_change = 0;
    COSTATE_ROLLED
    for (int i = 0; i < step.size; ++i) {
      const double slope = step.slope(step.last)(i, row) - step.slope(method_.near_end)(i, row);
      const double state = step.state(step.last)(i, row) - step.state(method_.near_end)(i, row);
      slope_change += slope * slope;
      state_change += state * state;
    }
    return fabs(step.end(row) - step.start(row)) * sqrt(slope_change) >
           method_.near_instability() * sqrt(state_change);
  }

  Method<T> method_;
  Controller controller_;
  ErrorScale<T> tolerances_;
  ErrorGroups groups_;
  Quadratures<T> quadratures_;
  Tile<T> squares_;  // For each estimate, a feature for each group.
  Tile<T> is_sliver_;
};

}  // namespace costate::detail
