#pragma once

#include <costate/dynamics/solve/forward_solve.hpp>

namespace costate::detail {

struct AdjointSettings;

/// A solve that no gradient is wanted of, with the face of a DifferentiableSolve.
template <class T, class Dynamics>
class PlainSolve {
 public:
  COSTATE_HD PlainSolve(Arena& arena, const Dynamics& field, const SolverSettings<T>& solver,
                        const AdjointSettings& /*adjoint*/, const Setting<T>& setting,
                        int time_count)
      : forward_(arena, field, solver, setting, time_count),
        step_(forward_.make_step(arena, /*keep_tapes=*/false)) {}

  [[nodiscard]] COSTATE_HD const ForwardSolve<T, Dynamics>& core() const { return forward_; }
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return forward_.outputs(); }

  template <class SomeTeam>
  COSTATE_HD void forward(SomeTeam team) const;

 private:
  ForwardSolve<T, Dynamics> forward_;
  Step<T> step_;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class Dynamics>
template <class SomeTeam>
COSTATE_HD void PlainSolve<T, Dynamics>::forward(SomeTeam team) const {
  forward_.begin(team, step_);
  for (int attempt = 0; forward_.continues(team, attempt); ++attempt) {
    forward_.take_fixed_size_steps(team);
    forward_.attempt(team, step_);
    forward_.save_outputs(team, step_);
  }
  forward_.finish(team, step_);
}

}  // namespace costate::detail
