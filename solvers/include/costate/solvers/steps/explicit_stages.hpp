#pragma once

// The stages of an explicit Runge-Kutta step: Y_i = y + h sum_j a_ij k_j and k_i = f(t + c_i h,
// Y_i), one after another. Their cotangents follow from the last stage down:
//
//   u_i = sum_m a_mi Ybar_m + (dense output's share),   Ybar_i = (h u_i) df/dy at Y_i,
//
// and y's cotangent is the sum of the Ybar_i.

#include <costate/solvers/steps/step.hpp>

namespace costate::detail {

struct StageState {
  static constexpr int packs = 4;

  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> state, Tile<T> y, Tile<T> h, Tile<T> active,
                             Tile<T> slopes, int size, const Combination<T>* coupling) const {
    state[at] = stage_state(y[at], h[at], active[at], (*coupling)(at, slopes, size));
  }
};

/// Writes the state of a stage from the slopes before it.
template <class T>
COSTATE_OUTLINED COSTATE_HD void place_stage(Team auto team, const Method<T>& method,
                                             const Step<T>& step, int stage) {
  team.template for_each<T>(step.size, StageState{}, step.state(stage), step.states, step.h,
                            step.active, step.slopes, step.size, method.scheme->earlier + stage);
}

/// Fills the states and slopes of `step` from stage `first` on. Its times and its first state are
/// set.
template <class T>
COSTATE_HD void solve_stages(Team auto team, const Method<T>& method, const auto& system,
                             const Step<T>& step, int first) {
  COSTATE_ROLLED
  for (int stage = first; stage < step.stages; ++stage) {
    if (stage == step.last + 1 && !system.wants_dense(team, step)) break;
    if (stage > 0) place_stage(team, method, step, stage);
    system(team, step, stage);
  }
}

struct SlopeBar {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> slope_bar, Tile<T> unit, Tile<T> state_bars, int size,
                             const Combination<T>* later, Tile<T> h) const {
    unit[at] += (*later)(at, state_bars, size);
    slope_bar[at] = h[at] * unit[at];
  }
};

/// The reverse of `place_stage`: adds the later stages' `state_bars` to this stage's u, which is
/// `unit`, and writes h u to `slope_bar`.
template <class T>
COSTATE_HD void pull_back_to_slope(Team auto team, const Method<T>& method, const Step<T>& step,
                                   int stage, Tile<T> state_bars, Tile<T> unit, Tile<T> slope_bar) {
  team.template for_each<T>(step.size, SlopeBar{}, slope_bar, unit, state_bars, step.size,
                            method.scheme->later + stage, step.h);
}

}  // namespace costate::detail
