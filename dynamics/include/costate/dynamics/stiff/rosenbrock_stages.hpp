#pragma once

// The stages of a Rosenbrock step, by the formulas of solvers/methods/stiff_coefficients.hpp.

#include <costate/dynamics/stiff/linearisation.hpp>
#include <costate/solvers/steps/stiff_scheme.hpp>

namespace costate::detail {

/// The time of a node in a step.
struct PlaceTime {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<double> t, const Step<T>& step,
                             const double* node) const {
    t[at] = time_at(*node, step.times[at], step.times[at.with_feature(step.last)]);
  }
};

template <class T>
class RosenbrockStages {
 public:
  /// With no `stages`, it takes no memory.
  COSTATE_HD RosenbrockStages(Arena& arena, int size, int stages)
      : stages_(stages), slopes_(arena.tile<T>(stages * size)), t_(arena.row_values<double>()) {}

  /// Writes the end of `step`, the terms of its dense output and its embedded error. `linear` has
  /// been factored at its start.
  COSTATE_HD void solve(Team auto team, const auto& forward, const Linearisation<T>& linear,
                        const Step<T>& step) const {
    const StiffScheme<T>* const scheme = forward.field().plan().scheme;
    const int n = step.size;
    linear.find_time_slope(team, forward.field(), forward.setting(), forward.stage_of(step, 0),
                           step.h);
    for_each_time(team, MarkFirstStep{}, step.dense, forward.progress().controls);
    team.template for_each<T>(n, KeepStartSlope{}, step, linear.slope());
    const Stage<T> stage{t_, step.state(step.last), step.active, forward.shared_tape()};
    fill(team, slopes_, n, 0);
    COSTATE_ROLLED
    for (int i = 0; i < stages_; ++i) {
      if (i > 0) {
        for_each_time(team, PlaceTime{}, t_, step, scheme->node + i);
        team.template for_each<T>(n, Place{}, stage.y, step.states, step.h, step.active, slopes_, n,
                                  scheme, i);
        forward.field().evaluate(team, forward.setting(), stage, linear.slope());
      }
      const Tile<T> k = slopes_.from(i * n);
      team.template for_each<T>(n, RightSide{}, k, linear.slope(), linear.time_slope(), step.h,
                                scheme, i);
      linear.matrix().solve(team, k, step.active);
    }
    team.template for_each<T>(n, End{}, step, slopes_, scheme, stages_);
    // The next step cannot leave a state at which the dynamics are not defined.
    forward.field().evaluate(team, forward.setting(), stage, linear.slope());
    team.template for_each<T>(n, RequireFinite{}, stage.y, linear.slope());
  }

  // The operations of a team, which nvcc needs to be public.

  struct MarkFirstStep {
    COSTATE_HD void operator()(auto at, Tile<T> is_first, const ControllerStates& controls) const {
      is_first.write(at, where(controls[at].accepted == 0, 1, 0));
    }
  };

  /// Events need the exact slope where a solve starts, and in a column that is at rest. Any other
  /// becomes NaN until `End` has that of the dense output.
  struct KeepStartSlope {
    COSTATE_HD void operator()(auto at, const Step<T>& step, Tile<T> f) const {
      const auto at_rest = step.slopes[at] == 0 && f[at] == 0;
      step.slopes[at] = where(step.dense[at] != 0, f[at], where(at_rest, f[at], not_a_number<T>()));
    }
  };

  /// Writes the state of stage i, and to its k the sum of the couplings.
  struct Place {
    static constexpr int packs = 4;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> state, Tile<T> y, Tile<T> h, Tile<T> active,
                               Tile<T> slopes, int size, const StiffScheme<T>* scheme,
                               int i) const {
      V advance(0);
      V coupled(0);
      COSTATE_ROLLED
      for (int j = 0; j < i; ++j) {
        const V k = slopes.from(j * size)[at];
        advance = multiply_add(V(scheme->a[i][j]), k, advance);
        coupled = multiply_add(V(scheme->coupling[i][j]), k, coupled);
      }
      state[at] = stage_state(y[at], h[at], active[at], advance);
      slopes.from(i * size)[at] = coupled;
    }
  };

  struct RightSide {
    static constexpr int packs = 4;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> k, Tile<T> f, Tile<T> time_slope, Tile<T> h,
                               const StiffScheme<T>* scheme, int i) const {
      k[at] = V(scheme->gamma) *
              multiply_add(h[at] * V(scheme->drift[i]), time_slope[at], k[at] + f[at]);
    }
  };

  struct End {
    static constexpr int packs = 2;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const Step<T>& step, Tile<T> slopes,
                               const StiffScheme<T>* scheme, int stages) const {
      V rise(0);
      V d0(0);
      V d1(0);
      V d2(0);
      V error(0);
      COSTATE_ROLLED
      for (int i = 0; i < stages; ++i) {
        const V k = slopes.from(i * step.size)[at];
        const T* const weights = scheme->ends[i];
        rise = multiply_add(V(weights[0]), k, rise);
        d0 = multiply_add(V(weights[1]), k, d0);
        d1 = multiply_add(V(weights[2]), k, d1);
        d2 = multiply_add(V(weights[3]), k, d2);
        error = multiply_add(V(weights[4]), k, error);
      }
      using Slopes = RosenbrockSlopes;
      step.state(step.last)[at] = stage_state(step.states[at], step.h[at], step.active[at], rise);
      step.slopes[at] = where(is_finite(step.slopes[at]), step.slopes[at], rise + d0);
      step.slope(Slopes::rise)[at] = rise;
      step.slope(Slopes::added)[at] = -d2;
      step.slope(Slopes::last)[at] = rise - (d0 + d1 + d2);
      step.slope(Slopes::last + 1)[at] = error;
    }
  };

  struct RequireFinite {
    COSTATE_HD void operator()(auto at, Tile<T> state, Tile<T> f) const {
      state[at] = where(is_finite(f[at]), state[at], not_a_number<T>());
    }
  };

 private:
  int stages_;
  Tile<T> slopes_;  // The k_i.
  Tile<double> t_;
};

}  // namespace costate::detail
