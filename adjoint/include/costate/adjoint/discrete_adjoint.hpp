#pragma once

// The exact derivative of the steps that were taken, with their sizes held fixed (Sanz-Serna,
// "Symplectic Runge-Kutta schemes for adjoint equations...", 2016).
//
// Each step's cotangents are seeded from the outputs inside it, and pulled back through its stages.
// Slope 0 is the last slope of the step before, so its cotangent is carried there, and every
// evaluation is pulled back once.

#include <costate/adjoint/adjoints_in_registers.hpp>
#include <costate/adjoint/checkpoints.hpp>
#include <costate/adjoint/cotangents.hpp>
#include <costate/adjoint/hamiltonian.hpp>
#include <costate/adjoint/stability_check.hpp>

namespace costate::detail {

struct SumStages {
  template <class V, class T>
  COSTATE_HD void operator()(TileIndex<V> at, Tile<T> y_bar, Tile<T> state_bars, int size,
                             int stages, Tile<T> stepped) const {
    V sum(0);
    COSTATE_ROLLED
    for (int stage = 0; stage < stages; ++stage) sum += state_bars.from(stage * size)[at];
    y_bar[at] = where(stepped[at] != 0, sum, y_bar[at]);
  }
};

template <class T, class Dynamics>
class DiscreteAdjoint {
 public:
  using Forward = ForwardSolve<T, Dynamics>;

  COSTATE_OUTLINED COSTATE_HD DiscreteAdjoint(Arena& arena, const Forward& forward)
      : size_(forward.sizes().state),
        stages_(forward.method().stages),
        state_bars_(arena.tile<T>(stages_ * size_)),
        unit_slope_bars_(arena.tile<T>(stages_ * size_)),
        slope_bar_(arena.tile<T>(size_)),
        carried_(arena.tile<T>(size_)),
        y_bar_(arena.tile<T>(size_)),
        context_bar_(arena.tile<T>(forward.sizes().context)),
        time_bars_(arena.tile<T>(stages_)),
        stepped_(arena.row_values<T>()),
        needs_end_slope_(arena.row_values<T>()),
        interpolated_(arena.row_values<T>()),
        saved_(arena.tile<T>((in_registers ? 2 : 1) * forward.sizes().pullback)),
        errors_(arena.tile<T>(size_)),
        weighed_(arena.row_values<T>()),
        moved_(arena.row_values<T>()),
        stability_(arena, checks_stability && !forward.actual().skips_stability_check &&
                              !on_grid(forward)),
        hamiltonian_(arena) {}

  /// Adds to `bars.y0`, `bars.context` and `gradient` what flows back from the outputs after the
  /// first. A fixed grid stretches with the interval, and adds to the end times too.
  COSTATE_HD void run(Team auto team, const Forward& forward, Checkpoints<T, Dynamics>& checkpoints,
                      const Cotangents<T>& bars, T* gradient) const {
    fill(team, carried_, size_, 0);
    if constexpr (checks_stability) stability_.begin(team);
    if constexpr (is_implicit) team.for_each_row(StartHamiltonian{}, *this);
    for (int attempt = checkpoints.attempts() - 1; attempt >= 0; --attempt) {
      const Step<T>& step =
          behind_barrier(checkpoints).replay(team, behind_barrier(forward), attempt);
      behind_barrier(*this).reverse(team, behind_barrier(forward), step, behind_barrier(bars),
                                    gradient);
    }

    team.cut();
    team.for_each_row(MarkLive{}, stepped_, forward.setting().outcomes);
    copy(team, slope_bar_, carried_, size_);
    pull_back(team, forward, checkpoints.opening(), 0, stepped_, bars.y0, bars, gradient);
    if (on_grid(forward)) team.for_each_row(AddOpeningTime{}, *this, bars);
  }

  COSTATE_HD static bool on_grid(const Forward& forward) {
    return !forward.error_control().controller().adaptive();
  }

  // The operations of a team, which nvcc needs to be public.

  /// Spreads the cotangents of the outputs inside a step over its stages.
  struct Seed {
    COSTATE_HD void operator()(int row, const DiscreteAdjoint& self, const Forward& forward,
                               const Step<T>& step, const Cotangents<T>& bars) const {
      const bool stepped = step.accepted(0, row) != 0 && forward.setting().outcomes[row].live;
      self.stepped_(0, row) = stepped ? 1 : 0;
      self.needs_end_slope_(0, row) = self.interpolated_(0, row) = 0;
      if (!stepped) return;

      const Outputs<T>& outputs = forward.outputs();
      if (step.end(row) != outputs.end(row)) self.needs_end_slope_(0, row) = 1;
      const auto range = outputs.within(step, row);
      double& error = forward.setting().outcomes[row].accuracy.error;
      error += self.weighed_(0, row);
      note_movement(row, forward, step, self.moved_(0, row));
      COSTATE_ROLLED
      for (int j = range.begin; j < range.end; ++j) {
        const Tile<T> bar = bars.outputs.from(j * step.size);
        error += row_weight(bar, self.errors_, step.size, row);
        if constexpr (is_implicit)
          self.hamiltonian_.add_output(row, bar, outputs, j, step.h, self.errors_);
        const double theta = step.fraction(row, outputs.times(j, row));
        add_row(self.state_bar(theta == 1 ? step.last : 0), bar, step.size, row);
        if (theta == 1) continue;
        self.needs_end_slope_(0, row) = self.interpolated_(0, row) = 1;
        const DenseWeights weights(*forward.method().scheme, step.stages, step.last, theta);
        COSTATE_ROLLED
        for (int stage = 0; stage < step.stages; ++stage) {
          for (int i = 0; i < step.size; ++i)
            self.unit_slope_bar(stage)(i, row) +=
                static_cast<T>(weights.value[stage]) * bar(i, row);
        }
      }
    }
  };

  /// Both ends of a fixed step are fixed fractions of the interval, so they move with t0 and t1.
  struct StretchGrid {
    COSTATE_HD void operator()(int row, const DiscreteAdjoint& self, const Forward& forward,
                               const Step<T>& step, const Cotangents<T>& bars) const {
      if (self.stepped_(0, row) == 0) return;
      const Outputs<T>& outputs = forward.outputs();
      double start_bar = 0;
      const int stages =
          self.interpolated_(0, row) != 0 && !is_implicit ? step.stages : step.last + 1;
      double h_bar = row_dot(step.slopes, self.unit_slope_bars_, stages * step.size, row);
      for (int stage = 1; stage < stages; ++stage) {
        start_bar += self.time_bars_(stage, row);
        h_bar += forward.method().scheme->node[stage] * self.time_bars_(stage, row);
      }
      // An output stays at its time while the step moves under it.
      const auto range = outputs.within(step, row);
      for (int j = range.begin; j < range.end; ++j) {
        const double rate =
            row_dot(bars.outputs.from(j * step.size), outputs.slope(j), step.size, row);
        start_bar -= rate;
        h_bar -= step.fraction(row, outputs.times(j, row)) * rate;
      }

      // A grid that was given stays where it is, so only the outer steps have an end that moves.
      if (forward.grid().count > 0) {
        if (step.start(row) == outputs.start(row)) bars.times(0, row) += start_bar - h_bar;
        if (step.end(row) == forward.planned_end(row)) bars.grid_end(0, row) += h_bar;
        return;
      }
      const double span = forward.planned_end(row) - outputs.start(row);
      const double from = span == 0 ? 0 : (step.start(row) - outputs.start(row)) / span;
      const double length = span == 0 ? 1 : (step.end(row) - step.start(row)) / span;
      const double end_bar = from * start_bar + length * h_bar;
      bars.grid_end(0, row) += end_bar;
      bars.times(0, row) += start_bar - end_bar;
    }
  };

  struct AddOpeningTime {
    COSTATE_HD void operator()(int row, const DiscreteAdjoint& self,
                               const Cotangents<T>& bars) const {
      if (self.stepped_(0, row) != 0) bars.times(0, row) += self.time_bars_(0, row);
    }
  };

  struct StartHamiltonian {
    COSTATE_HD void operator()(int row, const DiscreteAdjoint& self) const {
      self.hamiltonian_.start(row);
    }
  };

  struct AddDrift {
    COSTATE_HD void operator()(int row, const DiscreteAdjoint& self, int last) const {
      for (int stage = 1; stage <= last; ++stage)
        self.hamiltonian_.add_drift(row, -self.time_bars_(stage, row));
    }
  };

  struct CheckFinite {
    COSTATE_HD void operator()(int row, const DiscreteAdjoint& self, const Forward& forward,
                               const Step<T>& step, const Cotangents<T>& bars) const {
      if (self.stepped_(0, row) != 0 && !row_is_finite(bars.y0, step.size, row)) {
        forward.setting().outcomes[row].fail(Status::non_finite_gradient, step.start(row));
      }
    }
  };

 private:
  static constexpr bool in_registers = columns_in_registers<Dynamics> > 0;
  static constexpr bool is_implicit = Dynamics::traits.stiff;
  static constexpr bool checks_stability = !Dynamics::traits.skips_stability_check && !is_implicit;

  [[nodiscard]] COSTATE_HD Tile<T> state_bar(int stage) const {
    return state_bars_.from(stage * size_);
  }
  [[nodiscard]] COSTATE_HD Tile<T> unit_slope_bar(int stage) const {
    return unit_slope_bars_.from(stage * size_);
  }

  /// The rows whose result depends on a stage that lies `beyond` places after the step's end.
  [[nodiscard]] COSTATE_HD Tile<T> rows_at(int beyond) const {
    if (beyond == 0) return needs_end_slope_;
    return beyond < 0 ? stepped_ : interpolated_;
  }

  COSTATE_HD void reverse(Team auto team, const Forward& forward, const Step<T>& step,
                          const Cotangents<T>& bars, T* gradient) const {
    fill(team, state_bars_, stages_ * size_, 0);
    fill(team, unit_slope_bars_, stages_ * size_, 0);
    fill(team, time_bars_, stages_, 0);
    copy(team, state_bar(step.last), bars.y0, size_);
    team.sum_features(weighed_, size_, WeighError{}, errors_, bars.y0, step, forward.method());
    if (forward.error_control().tolerances().follows_sizes())
      team.sum_features(moved_, size_, WeighChange{}, bars.y0, step.states, step.state(step.last));
    team.for_each_row(Seed{}, *this, forward, step, bars);

    if (!reverse_in_registers(team, forward, step, bars, gradient))
      reverse_stages(team, forward, step, bars, gradient);
    if (on_grid(forward)) team.for_each_row(StretchGrid{}, *this, forward, step, bars);
    if constexpr (checks_stability) {
      stability_.inspect(team, forward, step, stepped_, unit_slope_bar(1), state_bar(1),
                         Pullback<T>{slope_bar_, y_bar_, context_bar_, {}, saved_});
    }
    team.for_each_row(CheckFinite{}, *this, forward, step, bars);
  }

  COSTATE_HD COSTATE_INLINE void reverse_stages(Team auto team, const Forward& forward,
                                                const Step<T>& step, const Cotangents<T>& bars,
                                                T* gradient) const {
    const int last = step.last;
    COSTATE_ROLLED
    for (int stage = is_implicit ? last : stages_ - 1; stage >= 0; --stage) {
      pull_back_to_slope(team, forward.method(), step, stage, state_bars_, unit_slope_bar(stage),
                         slope_bar_);
      if (stage == 0) break;
      if (stage == last)
        team.template for_each<T>(size_, AddWhere{}, slope_bar_, carried_, stepped_);
      if constexpr (is_implicit) {
        Stage<T> point = forward.stage_of(step, stage);
        point.active = stepped_;
        forward.stiff().begin_reverse_stage(team, forward, point, step.h, slope_bar_,
                                            state_bar(stage));
        pull_back(team, forward, step, stage, stepped_, state_bar(stage), bars, gradient);
        forward.stiff().end_reverse_stage(team, forward, stepped_, slope_bar_, state_bar(stage),
                                          unit_slope_bar(stage));
      } else {
        behind_barrier(*this).pull_back(team, behind_barrier(forward), behind_barrier(step), stage,
                                        rows_at(stage - last), state_bar(stage), bars, gradient);
      }
    }

    team.template for_each<T>(size_, SumStages{}, bars.y0, state_bars_, size_, stages_, stepped_);
    team.template for_each<T>(size_, CopyWhere{}, carried_, slope_bar_, stepped_);
    if constexpr (is_implicit) {
      if (!on_grid(forward)) project(team, forward, step, bars);
    }
  }

  COSTATE_HD void project(Team auto team, const Forward& forward, const Step<T>& step,
                          const Cotangents<T>& bars) const {
    team.for_each_row(AddDrift{}, *this, step.last);
    Stage<T> start = forward.stage_of(step, 0);
    start.active = stepped_;
    team.template for_each<T>(size_, ZeroUnless{}, slope_bar_, stepped_);
    const Pullback<T> carried{slope_bar_, y_bar_, context_bar_, time_bars_.only(0), saved_};
    forward.field().pull_back(team, forward.setting(), start, carried);
    hamiltonian_.project(team, bars.y0, carried, NoUnits{}, step, errors_, stepped_,
                         forward.error_control().tolerances());
  }

  /// Does the same, or returns false.
  COSTATE_HD bool reverse_in_registers([[maybe_unused]] Team auto team,
                                       [[maybe_unused]] const Forward& forward,
                                       [[maybe_unused]] const Step<T>& step,
                                       [[maybe_unused]] const Cotangents<T>& bars,
                                       [[maybe_unused]] T* gradient) const {
    if constexpr (in_registers) {
      if (forward.method().has_few_stages()) {
        const Tile<T> sums = saved_.from(forward.sizes().pullback);
        team.for_each_row(ReverseInRegisters{}, forward, step,
                          ReverseTiles<T>{state_bars_,
                                          unit_slope_bars_,
                                          on_grid(forward) ? time_bars_ : Tile<T>{},
                                          carried_,
                                          stepped_,
                                          needs_end_slope_,
                                          bars.y0,
                                          bars.context,
                                          sums,
                                          {{}, {}, context_bar_, {}, saved_}});
        forward.field().accumulate(team, forward.setting(), forward.stage_of(step, 0), sums,
                                   stepped_, gradient);
        return true;
      }
    }
    return false;
  }

  /// Pulls `slope_bar_` back through one evaluation, for the rows in `mask`.
  COSTATE_HD void pull_back(Team auto team, const Forward& forward, const Step<T>& step, int index,
                            Tile<T> mask, Tile<T> state_bar, const Cotangents<T>& bars,
                            T* gradient) const {
    if (!team.maybe_any_row(IsSet{}, mask)) return;
    if (index > 1) team.expect(step.tape(index - 1), step.tape_size);
    Stage<T> stage = forward.stage_of(step, index);
    stage.active = mask;
    const bool wants_time = is_implicit || on_grid(forward);
    const Tile<T> time_bar = wants_time ? time_bars_.only(index) : Tile<T>{};
    team.template for_each<T>(size_, ZeroUnless{}, slope_bar_, mask);
    constexpr bool adds_at_once = Dynamics::traits.resident;
    forward.field().pull_back(
        team, forward.setting(), stage,
        Pullback<T>{slope_bar_, y_bar_, context_bar_, time_bar, adds_at_once ? Tile<T>{} : saved_});
    if constexpr (!adds_at_once)
      forward.field().accumulate(team, forward.setting(), stage, saved_, mask, gradient);
    team.template for_each<T>(size_, AddWhere{}, state_bar, y_bar_, mask);
    team.template for_each<T>(forward.sizes().context, AddWhere{}, bars.context, context_bar_,
                              mask);
    if (wants_time) team.template for_each<T>(1, ZeroUnless{}, time_bar, mask);
  }

  int size_;
  int stages_;
  Tile<T> state_bars_;       // Ybar of every stage.
  Tile<T> unit_slope_bars_;  // u of every stage.
  Tile<T> slope_bar_;
  Tile<T> carried_;
  Tile<T> y_bar_;
  Tile<T> context_bar_;
  Tile<T> time_bars_;
  Tile<T> stepped_;
  Tile<T> needs_end_slope_;
  Tile<T> interpolated_;  // The rows with an output inside the step.
  Tile<T> saved_;         // For stages in registers, their sum follows it.
  Tile<T> errors_;        // The step's local errors.
  Tile<T> weighed_;       // What they do to the loss.
  Tile<T> moved_;         // What the change over the step does to it.
  StabilityCheck<T> stability_;
  ProjectionFor<T, Dynamics> hamiltonian_;
};

}  // namespace costate::detail
