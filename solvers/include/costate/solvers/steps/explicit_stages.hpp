#pragma once

// The stages of an explicit Runge-Kutta step: Y_i = y + h sum_j a_ij k_j and k_i = f(t + c_i h,
// Y_i), one after another. This is all that an implicit method would replace.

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

}  // namespace costate::detail
