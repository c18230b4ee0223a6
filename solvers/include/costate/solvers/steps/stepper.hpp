#pragma once

// One attempted step for every moving row of a tile. It serves every tableau, the forward solve,
// the adjoint's backward solve and Odeint. Its caller owns the loop, and gives it a system with
//
//   system.shorten(team, step)       which may end the proposed step earlier;
//   system(team, step, stage)        which fills `step.slope(stage)`;
//   system.wants_dense(team, step)   which fills `step.dense`, and says if any row might be in it;
//   system.review(team, step)        which may withdraw rows once the error is measured.
//
// It may also have `system.solve_in_registers(team, step)`, which solves all stages or returns
// false, or `system.solve_stiff(team, step)`, which solves them for a stiff method.

#include <costate/solvers/control/error_control.hpp>
#include <costate/solvers/steps/explicit_stages.hpp>

namespace costate::detail {

struct CopyStart {
  static constexpr int packs = 4;

  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> state, Tile<T> slope, Tile<T> y, Tile<T> dy) const {
    state[at] = y[at];
    slope[at] = dy[at];
  }
};

struct CopyEnd {
  static constexpr int packs = 4;

  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> y, Tile<T> dy, Tile<T> state, Tile<T> slope,
                             Tile<T> accepted) const {
    const auto moves = accepted[at] != 0;
    y[at] = where(moves, state[at], y[at]);
    dy[at] = where(moves, slope[at], dy[at]);
  }
};

/// Attempts a step from `progress`, and advances the rows that accept it. `slope_is_known` says
/// that `progress.slope` is still the slope at `progress.y`.
template <class T>
COSTATE_OUTLINED COSTATE_HD void attempt_step(Team auto team, const ErrorControl<T>& error_control,
                                              const auto& system, const Progress<T>& progress,
                                              const Step<T>& step, bool slope_is_known) {
  error_control.propose(team, progress.controls, step);
  system.shorten(team, step);
  team.template for_each<T>(step.size, CopyStart{}, step.states, step.slopes, progress.y,
                            progress.slope);
  if constexpr (requires { system.solve_stiff(team, step); }) {
    system.solve_stiff(team, step);
  } else {
    bool is_solved = false;
    if constexpr (requires { system.solve_in_registers(team, step); })
      is_solved = system.solve_in_registers(team, step);
    if (!is_solved)
      solve_stages(team, error_control.method(), system, step, slope_is_known ? 1 : 0);
  }
  error_control.measure_error(team, step);
  system.review(team, step);
  error_control.accept(team, progress.controls, step);
  team.template for_each<T>(step.size, CopyEnd{}, progress.y, progress.slope, step.state(step.last),
                            step.slope(step.last), step.accepted);
}

}  // namespace costate::detail
