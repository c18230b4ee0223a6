#pragma once

// One tile, forward and backward, under whichever strategy was chosen.

#include <costate/adjoint/continuous_adjoint.hpp>
#include <costate/adjoint/discrete_adjoint.hpp>

namespace costate::detail {

template <class T, class Dynamics>
class DifferentiableSolve {
 public:
  using Forward = ForwardSolve<T, Dynamics>;

  /// `field` must outlive the solve.
  COSTATE_HD DifferentiableSolve(Arena& arena, const Dynamics& field,
                                 const SolverSettings<T>& solver, const AdjointSettings& adjoint,
                                 const Setting<T>& setting, int time_count)
      : strategy_(adjoint.strategy),
        forward_(arena, field, for_strategy(solver, strategy_), setting, time_count),
        bars_(arena, forward_.sizes(), time_count),
        before_adjoint_(arena.used().main),
        discrete_(arena_if(strategy_ == Adjoint::discrete, arena, Arena::measuring(0)), forward_),
        continuous_(arena_if(strategy_ != Adjoint::discrete, arena, Arena::measuring(0)), forward_,
                    adjoint),
        checkpoints_(arena, forward_, strategy_ == Adjoint::discrete,
                     strategy_ == Adjoint::backsolve ? 0 : adjoint.memory_per_row, before_adjoint_,
                     adjoint.longest_window) {}

  [[nodiscard]] COSTATE_HD const Forward& core() const { return forward_; }
  /// The caller writes the times and the first state here before `forward`.
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return forward_.outputs(); }
  /// The caller writes `outputs` here before `backward`, and reads the rest after it.
  [[nodiscard]] COSTATE_HD const Cotangents<T>& cotangents() const { return bars_; }

  template <class SomeTeam>
  COSTATE_HD void forward(SomeTeam team);

  /// Adds the parameter gradient of the live rows to `gradient`. A row that fails here may have
  /// added part of its own already.
  template <class SomeTeam>
  COSTATE_HD void backward(SomeTeam team, T* gradient);

  // The operations of a team, which nvcc needs to be public.

  /// A later output time slides along the solution: dL/dt_j = dL/dy_j . y'(t_j).
  struct BeginRow {
    COSTATE_HD void operator()(int row, const Forward& forward, const Cotangents<T>& bars) const {
      const Outputs<T>& outputs = forward.outputs();
      bars.grid_end(0, row) = 0;
      clear_row(bars.times, outputs.count, row);
      for (int j = 0; forward.setting().outcomes[row].live && j <= outputs.last[row]; ++j) {
        const Tile<T> bar = bars.outputs.from(j * outputs.size);
        if (j > 0) bars.times(j, row) = row_dot(bar, outputs.slope(j), outputs.size, row);
        if (!row_is_finite(bar, outputs.size, row)) {
          forward.setting().outcomes[row].fail(Status::non_finite_loss, outputs.times(j, row));
        }
      }
      Outcome& outcome = forward.setting().outcomes[row];
      if (outcome.live)
        weigh_outputs(row, outputs, bars.outputs, forward.progress().columns, outcome);
    }
  };

  /// Starting later is starting from further back along the solution: dL/dt0 = -a(t0) . y'(t0).
  struct FinishRow {
    COSTATE_HD void operator()(int row, const Forward& forward, const Cotangents<T>& bars,
                               bool has_start_time) const {
      const Outputs<T>& outputs = forward.outputs();
      if (!has_start_time)
        bars.times(0, row) = -row_dot(bars.y0, outputs.slope(0), outputs.size, row);
      add_row(bars.y0, bars.outputs, outputs.size, row);
      if (forward.setting().segments == nullptr)
        bars.times(outputs.last[row], row) += bars.grid_end(0, row);
      if (!row_is_finite(bars.y0, outputs.size, row) ||
          !row_is_finite(bars.context, forward.sizes().context, row)) {
        forward.setting().outcomes[row].fail(Status::non_finite_gradient, outputs.start(row));
      }
    }
  };

  /// Notes the derivatives by y0 and the context, for Refinement to compare.
  struct NoteDerivatives {
    COSTATE_HD void operator()(int row, const Forward& forward, const Cotangents<T>& bars) const {
      const Outputs<T>& outputs = forward.outputs();
      Accuracy& accuracy = forward.setting().outcomes[row].accuracy;
      double largest = 0;
      COSTATE_ROLLED
      for (int i = 0; i < outputs.size; ++i) {
        const double bar = bars.y0(i, row);
        const double first = fabs(outputs.states(i, row));
        largest = larger(largest, fabs(bar) * first);
        accuracy.by_row.add(-1 - 2 * i,
                            bar * (first + fabs(outputs.state(outputs.last[row])(i, row))));
      }
      COSTATE_ROLLED
      for (int i = 0; i < forward.sizes().context; ++i) {
        const double derivative =
            static_cast<double>(bars.context(i, row)) * forward.setting().context(i, row);
        largest = larger(largest, fabs(derivative));
        accuracy.by_row.add(-2 - 2 * i, derivative);
      }
      if (accuracy.largest_derivative > 0)
        accuracy.largest_derivative = larger(accuracy.largest_derivative, largest);
    }
  };

 private:
  COSTATE_HD static SolverSettings<T> for_strategy(SolverSettings<T> solver, Adjoint strategy) {
    solver.always_dense = strategy == Adjoint::checkpointed;
    return solver;
  }

  /// Gives memory only to the strategy that will run.
  COSTATE_HD static Arena& arena_if(bool chosen, Arena& arena, Arena&& nowhere) {
    return chosen ? arena : nowhere;
  }

  Adjoint strategy_;
  Forward forward_;
  Cotangents<T> bars_;
  std::size_t before_adjoint_;
  DiscreteAdjoint<T, Dynamics> discrete_;
  ContinuousAdjoint<T, Dynamics> continuous_;
  Checkpoints<T, Dynamics> checkpoints_;
};

// Out of line, so that `extern template` can keep a program to one instantiation.

template <class T, class Dynamics>
template <class SomeTeam>
COSTATE_HD void DifferentiableSolve<T, Dynamics>::forward(SomeTeam team) {
  checkpoints_.record(team, forward_);
}

template <class T, class Dynamics>
template <class SomeTeam>
COSTATE_HD void DifferentiableSolve<T, Dynamics>::backward(SomeTeam team, T* gradient) {
  static_assert(DifferentiableField<Dynamics, T, SomeTeam>);
  team.cut();
  fill(team, bars_.y0, forward_.sizes().state, 0);
  fill(team, bars_.context, forward_.sizes().context, 0);
  if constexpr (Forward::traits.user_code)
    fill(team, bars_.parameters, forward_.sizes().probed.size, 0);
  team.for_each_row(BeginRow{}, forward_, bars_);

  if (strategy_ == Adjoint::discrete) {
    discrete_.run(team, forward_, checkpoints_, bars_, gradient);
  } else if (strategy_ == Adjoint::checkpointed) {
    continuous_.run_checkpointed(team, forward_, checkpoints_, bars_, gradient);
  } else {
    continuous_.run_backsolve(team, forward_, bars_, gradient);
  }
  if constexpr (Forward::traits.resident) forward_.field().release_sums(team, gradient);

  const bool has_start_time = strategy_ == Adjoint::discrete && discrete_.on_grid(forward_);
  if (forward_.error_control().tolerances().follows_sizes())
    team.for_each_row(NoteDerivatives{}, forward_, bars_);
  team.for_each_row(FinishRow{}, forward_, bars_, has_start_time);
  team.cut();
}

}  // namespace costate::detail
