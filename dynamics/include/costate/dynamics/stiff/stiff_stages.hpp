#pragma once

// All that a stiff method adds to a solve and to its adjoints. `forward` is the ForwardSolve.

#include <costate/dynamics/solve/outputs.hpp>
#include <costate/dynamics/stiff/implicit_stages.hpp>
#include <costate/dynamics/stiff/rosenbrock_stages.hpp>

namespace costate::detail {

/// What the host works out for a stiff solve, in a device's memory.
template <class T>
struct StiffPlan {
  const StiffScheme<T>* scheme;
  Method<T> implicit;
  int rosenbrock_stages;  // 0 for the implicit method.
  LuView layout;
  ColouringView<T> colouring;
};

template <class T>
class StiffStages {
 public:
  COSTATE_OUTLINED COSTATE_HD StiffStages(Arena& arena, const auto& field)
      : linear_(arena, field.sizes(), field.plan().layout, field.plan().colouring),
        rosenbrock_(arena, field.sizes().state, field.plan().rosenbrock_stages),
        implicit_(arena, field.sizes().state),
        inside_(arena.tile<T>(2 * field.sizes().state)),
        t_(arena.row_values<double>()) {}

  /// Solves a step whose times and first state are set.
  COSTATE_OUTLINED COSTATE_HD void solve(Team auto team, const auto& forward,
                                         const Step<T>& step) const {
    const StiffPlan<T>& plan = forward.field().plan();
    const ControllerStates& controls = forward.progress().controls;
    const bool adaptive = forward.error_control().controller().adaptive();
    team.template for_each<T>(1, ScaleStep{}, linear_.matrix().scale(), step.h, &plan.scheme->gamma,
                              T(1));
    linear_.factor(team, forward.field(), forward.setting(), forward.stage_of(step, 0), Use::solve);
    // The Jacobian counts as one evaluation.
    const int evaluations = plan.rosenbrock_stages + (adaptive ? 2 : 1);
    team.for_each_row(Note{}, controls, step.active, linear_.matrix().singular(), evaluations,
                      forward.setting().outcomes);
    if (plan.rosenbrock_stages > 0) {
      rosenbrock_.solve(team, forward, linear_, step);
    } else {
      implicit_.solve(team, forward, linear_, step);
    }
    if (adaptive) check_dense_output(team, forward, step);
  }

  /// For the adjoint equation a' = -a df/dy, whose stage `index` holds Z: solves a = Z + h gamma
  /// a', and writes a and a' there. `stage` is the forward solution at that time.
  COSTATE_HD void solve_adjoint_stage(Team auto team, const auto& forward, const Stage<T>& stage,
                                      const Step<T>& step, int index) const {
    const int n = forward.sizes().state;
    const Tile<T> c = linear_.matrix().scale();
    factor_for_gradient(team, forward, stage, step.h, T(-1));
    copy(team, step.slope(index), step.state(index), n);
    linear_.matrix().solve(team, step.state(index), stage.active, /*transposed=*/true);
    team.template for_each<T>(n, AdjointSlope{}, step.slope(index), step.state(index), c);
  }

  /// Where the pull-back of such a stage may leave a df/dy. A functor can spare the work.
  [[nodiscard]] COSTATE_HD Tile<T> unwanted_bar() const {
    return linear_.is_forward() ? Tile<T>{} : inside_;
  }

  /// Follows the last such stage, and adds its own term to the columns after the adjoint.
  COSTATE_HD void end_quadratures(Team auto team, const auto& forward, const Step<T>& step) const {
    const int n = forward.sizes().state;
    team.template for_each<T>(step.size - n, AddOwnTerm{}, step.state(step.last).from(n),
                              step.slope(step.last).from(n), linear_.matrix().scale(), step.active);
  }

  /// The reverse of an implicit stage Y = Z + h gamma k with k = f(Y), from the cotangents of k and
  /// Y:
  ///
  ///   u W = kbar + h gamma Ybar,    Zbar = Ybar + u df/dy.
  ///
  /// This leaves u in `slope_bar`. The caller then pulls that back, and calls `end_reverse_stage`.
  COSTATE_HD void begin_reverse_stage(Team auto team, const auto& forward, const Stage<T>& stage,
                                      Tile<T> h, Tile<T> slope_bar, Tile<T> state_bar) const {
    factor_for_gradient(team, forward, stage, h, T(1));
    team.template for_each<T>(forward.sizes().state, BeginReverse{}, slope_bar, inside_, state_bar,
                              linear_.matrix().scale());
    linear_.matrix().solve(team, slope_bar, stage.active, /*transposed=*/true);
  }

  /// `state_bar` holds Zbar. This mends its rounding, and adds its share to the stage's `unit`.
  COSTATE_HD void end_reverse_stage(Team auto team, const auto& forward, Tile<T> active,
                                    Tile<T> slope_bar, Tile<T> state_bar, Tile<T> unit) const {
    team.template for_each<T>(forward.sizes().state, EndReverse{}, slope_bar, inside_, state_bar,
                              unit, linear_.matrix().scale(),
                              &forward.field().plan().scheme->implicit_gamma, active);
  }

  /// Inside a team's operation: the relative error with which the last solve of a gradient rounds
  /// a slow mode, since that is a small difference of the matrix's large entries.
  [[nodiscard]] COSTATE_HD double rounding(int row) const {
    return epsilon<T> * (1 + linear_.stiffness()(0, row));
  }

  // The operations of a team, which nvcc needs to be public.

  struct Note {
    COSTATE_HD void operator()(int row, const ControllerStates& controls, Tile<T> active,
                               Tile<T> singular, int evaluations, const Outcome* outcomes) const {
      if (active(0, row) == 0) return;
      ControllerNotes& notes = controls[row].notes;
      notes.evaluations += evaluations;
      notes.unsolved = singular(0, row) != 0 ? Status::singular_matrix : Status::ok;
      if (outcomes[row].report.status != Status::wrong_sparsity) return;
      controls[row].fail(Status::wrong_sparsity);
      active(0, row) = 0;
    }
  };

  struct PlaceInside {
    static constexpr int packs = 2;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> y, Tile<T> slope, const Step<T>& step,
                               const StiffScheme<T>* scheme) const {
      const DenseTerms<V> terms = step.dense_terms(scheme->steps, at);
      y[at] = step.states[at] + terms.value(V(scheme->inside));
      slope[at] = terms.slope(V(scheme->inside));
    }
  };

  /// The dense output may dip out of the domain of the dynamics where the solution does not.
  struct Defect {
    COSTATE_HD void operator()(auto at, Tile<T> f, Tile<T> slope, Tile<T> h, const T* gamma) const {
      const auto defect = (f[at] - slope[at] / h[at]) * *gamma;
      f[at] = where(is_finite(defect), defect, 0);
    }
  };

  struct RaiseError {
    COSTATE_HD void operator()(auto at, Tile<T> error, Tile<T> other) const {
      error[at] = larger(fabs(error[at]), fabs(other[at]));
    }
  };

  /// `slope` holds Z, and c is -h gamma. The product with df/dy would round far worse.
  struct AdjointSlope {
    COSTATE_HD void operator()(auto at, Tile<T> slope, Tile<T> state, Tile<T> c) const {
      slope[at] = (slope[at] - state[at]) / c[at];
    }
  };

  struct AddOwnTerm {
    COSTATE_HD void operator()(auto at, Tile<T> state, Tile<T> slope, Tile<T> c,
                               Tile<T> active) const {
      state[at] = stage_state(state[at], -c[at], active[at], slope[at]);
    }
  };

  struct BeginReverse {
    COSTATE_HD void operator()(auto at, Tile<T> slope_bar, Tile<T> given, Tile<T> state_bar,
                               Tile<T> c) const {
      given[at] = slope_bar[at];
      slope_bar[at] += c[at] * state_bar[at];
    }
  };

  /// Zbar is also (u - kbar) / (h gamma). That rounds better in a stiff step, and far worse in a
  /// very short one, so it serves where the product is outside its rounding error.
  struct EndReverse {
    COSTATE_HD void operator()(auto at, Tile<T> u, Tile<T> given, Tile<T> state_bar, Tile<T> unit,
                               Tile<T> c, const T* gamma, Tile<T> active) const {
      const auto change = u[at] - given[at];
      const auto is_off =
          fabs(change - c[at] * state_bar[at]) > 16 * epsilon<T> * (fabs(u[at]) + fabs(given[at]));
      state_bar[at] = where(active[at] != 0 && c[at] != 0 && is_off, change / c[at], state_bar[at]);
      unit[at] += state_bar[at] * *gamma;
    }
  };

  /// Rounding changes the slow rates by epsilon times the fastest one, which in float soon spoils a
  /// gradient.
  struct RefuseFloat {
    COSTATE_HD void operator()(int row, Tile<T> stiffness, Tile<T> c, const Stage<T>& stage,
                               const Outputs<T>& outputs, Outcome* outcomes) const {
      const double span = fabs(outputs.end(row) - outputs.start(row));
      if (stage.active(0, row) != 0 &&
          epsilon<T> * stiffness(0, row) * span > 0.1 * fabs(c(0, row)))
        outcomes[row].fail(Status::too_stiff, stage.t(0, row));
    }
  };

 private:
  using Use = typename Linearisation<T>::Use;

  COSTATE_HD void factor_for_gradient(Team auto team, const auto& forward, const Stage<T>& stage,
                                      Tile<T> h, T sign) const {
    const Tile<T> c = linear_.matrix().scale();
    team.template for_each<T>(1, ScaleStep{}, c, h, &forward.field().plan().scheme->implicit_gamma,
                              sign);
    linear_.factor(team, forward.field(), forward.setting(), stage, Use::gradient);
    if constexpr (is_single<T>)
      team.for_each_row(RefuseFloat{}, linear_.stiffness(), c, stage, forward.outputs(),
                        forward.setting().outcomes);
  }

  /// A stiff column is exact at the ends of a step however long that is, so the embedded method
  /// says nothing of the dense output between them. Where that misses by e, its defect f - y' is J
  /// e in such a column, so h gamma W^-1 times the defect estimates e. The step must meet both
  /// estimates.
  COSTATE_HD void check_dense_output(Team auto team, const auto& forward,
                                     const Step<T>& step) const {
    const int n = step.size;
    const Tile<T> f = linear_.slope();
    const StiffScheme<T>* const scheme = forward.field().plan().scheme;
    for_each_time(team, PlaceTime{}, t_, step, &scheme->inside);
    team.template for_each<T>(n, PlaceInside{}, inside_, inside_.from(n), step, scheme);
    forward.field().evaluate(team, forward.setting(),
                             Stage<T>{t_, inside_, step.active, forward.shared_tape()}, f);
    team.template for_each<T>(n, Defect{}, f, inside_.from(n), step.h, &scheme->gamma);
    linear_.matrix().solve(team, f, step.active);
    team.template for_each<T>(n, RaiseError{}, step.slope(step.last + 1), f);
  }

  Linearisation<T> linear_;
  RosenbrockStages<T> rosenbrock_;
  ImplicitStages<T> implicit_;
  Tile<T> inside_;  // A state inside the step, and its slope by the fraction of the step.
  Tile<double> t_;
};

}  // namespace costate::detail
