#pragma once

// The adjoint equation (Pontryagin; Chen et al., "Neural ordinary differential equations", 2018).
// With a = dL/dy, an augmented state is solved backward under its own error control:
//
//   a' = -a df/dy,    (dL/dcontext)' = -a df/dcontext,    (dL/dp)' = -a df/dp,
//
// and a jumps by the loss's derivative at every output time. dL/dp feeds nothing back, so it is
// a quadrature: it is added to the tile's gradient after each accepted step, and only its probes
// ride in the state to be error-controlled. Each row's a is solved in units of its largest jump,
// so scaling the loss scales the gradient and changes no step.
//
// `checkpointed` takes y from the dense output of the forward steps. `backsolve` adds y' = f to the
// augmented state, which is unstable wherever the dynamics damp.

#include <costate/adjoint/adjoints_in_registers.hpp>
#include <costate/adjoint/checkpoints.hpp>
#include <costate/adjoint/cotangents.hpp>
#include <costate/adjoint/hamiltonian.hpp>

namespace costate::detail {

template <class T, class Dynamics>
class ContinuousAdjoint {
 public:
  using Forward = ForwardSolve<T, Dynamics>;

  COSTATE_OUTLINED COSTATE_HD ContinuousAdjoint(Arena& arena, const Forward& forward,
                                                const AdjointSettings& settings)
      : sizes_(forward.sizes()),
        probes_(settings.seminorm || !forward.error_control().controller().adaptive()
                    ? 0
                    : sizes_.probes),
        max_drift_(settings.max_drift),
        adjoint_at_(settings.strategy == Adjoint::backsolve ? sizes_.state : 0),
        quadratures_{context_at(), arena.row_values<T>(), arena.row_values<T>(),
                     arena.row_values<T>()},
        progress_(arena, probes_at() + probes_,
                  forward.progress().columns.count > 0 ? context_at() : 0),
        error_control_(arena, backward_method(forward), backward_controller(forward),
                       backward_tolerances(forward), groups(), progress_.columns, quadratures_),
        step_(arena, progress_.size, error_control_.method().last + 1, error_control_.method().last,
              sizes_.tape + sizes_.pullback + (is_stiff ? 1 : 0)),
        interpolated_(arena, sizes_.state, backsolves() ? 0 : step_.stages),
        errors_(arena.tile<T>(sizes_.state)),
        weighed_(arena.row_values<T>()),
        moved_(arena.row_values<T>()),
        negated_(arena.tile<T>(sizes_.state)),
        weights_(arena.row_values<T>()),
        rows_(arena.per_row<RowState>()),
        hamiltonian_(arena) {}

  // Both strategies write to `bars.y0` and `bars.context`, and add to `gradient`, what flows back
  // from the outputs after the first.

  /// Crosses one forward step at a time, from the last.
  COSTATE_HD void run_checkpointed(Team auto team, const Forward& forward,
                                   Checkpoints<T, Dynamics>& checkpoints, const Cotangents<T>& bars,
                                   T* gradient) const {
    begin(team, forward, bars);
    for (int attempt = checkpoints.attempts() - 1; attempt >= 0; --attempt) {
      const Step<T>& step =
          behind_barrier(checkpoints).replay(team, behind_barrier(forward), attempt);
      behind_barrier(*this).enter_step(team, behind_barrier(forward), step);
      behind_barrier(*this).cross(team, behind_barrier(forward), behind_barrier(step),
                                  behind_barrier(bars), gradient);
      if constexpr (is_stiff)
        hamiltonian_.project(team, progress_.y, {}, Units{rows_}, step, errors_, step.accepted,
                             error_control_.tolerances());
    }
    team.for_each_row(Finish{}, *this, bars, forward.setting());
  }

  /// Crosses the whole interval, with only the outputs to check the state against.
  COSTATE_HD void run_backsolve(Team auto team, const Forward& forward, const Cotangents<T>& bars,
                                T* gradient) const {
    begin(team, forward, bars);
    team.for_each_row(EnterInterval{}, *this, forward);
    cross(team, forward, step_, bars, gradient);
    team.for_each_row(Finish{}, *this, bars, forward.setting());
  }

  // The operations of a team, which nvcc needs to be public.

  struct WasRejected {
    COSTATE_HD bool operator()(int row, const Step<T>& step) const {
      return step.active(0, row) != step.accepted(0, row);
    }
  };

  struct Weigh {
    COSTATE_HD void operator()(int row, const ContinuousAdjoint& self, int stage) const {
      const double b = self.is_in_registers() ? 1 : self.error_control_.method().scheme->b[stage];
      const double weight = b * self.step_.h(0, row) * self.rows_[row].unit;
      self.weights_(0, row) = self.step_.accepted(0, row) != 0 ? static_cast<T>(weight) : T(0);
      if constexpr (is_stiff) {
        if (self.step_.accepted(0, row) != 0)
          self.hamiltonian_.add_drift(row, -weight * self.time_bar(stage)(0, row));
      }
    }
  };

  struct Start {
    COSTATE_HD void operator()(int row, const ContinuousAdjoint& self, const Forward& forward,
                               const Cotangents<T>& bars) const {
      const Outputs<T>& outputs = forward.outputs();
      double unit = 0;
      for (int i = outputs.size; i < (outputs.last[row] + 1) * outputs.size; ++i) {
        unit = larger(unit, fabs(static_cast<double>(bars.outputs(i, row))));
      }
      if (!forward.setting().outcomes[row].live) unit = 0;
      self.rows_[row] = {unit, 0, 0, 0, outputs.last[row], false};
      self.quadratures_.span(0, row) = static_cast<T>(fabs(outputs.end(row) - outputs.start(row)));
      self.quadratures_.floor(0, row) = self.quadratures_.noise(0, row) = 8 * epsilon<T>;
      self.weighed_(0, row) = 0;
      if constexpr (is_stiff) self.hamiltonian_.start(row);
      if (self.error_control_.tolerances().follows_sizes()) self.seed_sizes(row, forward);

      const ControllerState control = self.progress_.controls.reset(row);
      control.notes.budget = forward.setting().outcomes[row].budget();
      control.t = control.origin = outputs.end(row);
      control.step = -forward.progress().controls[row].step;
    }
  };

  struct EnterStep {
    COSTATE_HD void operator()(int row, const ContinuousAdjoint& self, const Forward& forward,
                               const Step<T>& step) const {
      if (step.accepted(0, row) == 0) return;
      self.add_weighed(row, forward);
      note_movement(row, forward, step, self.rows_[row].unit * self.moved_(0, row));
      self.interpolated_.enter(row, step, self.progress_.controls[row].t, forward.outputs());
      self.enter(row, forward, step.start(row));
      if (forward.notes_kinks()) self.note_kink(row, step);
    }
  };

  struct EnterInterval {
    COSTATE_HD void operator()(int row, const ContinuousAdjoint& self,
                               const Forward& forward) const {
      const Outputs<T>& outputs = forward.outputs();
      copy_row(self.progress_.y, outputs.state(outputs.last[row]), outputs.size, row);
      clear_row(self.errors_, outputs.size, row);
      self.enter(row, forward, outputs.start(row));
    }
  };

  /// What an error of the backward step does to the loss. With `backsolve`, y has one too.
  struct WeighBackwardError {
    static constexpr int packs = 4;

    COSTATE_HD auto operator()(auto at, const Step<T>& step, const Method<T>& method, Tile<T> y,
                               int adjoint_at) const {
      const auto of_adjoint = at.with_feature(adjoint_at + at.feature);
      auto weighed = fabs(y[at]) * step.error(method, of_adjoint);
      if (adjoint_at > 0)
        weighed += fabs(step.state(step.last)[of_adjoint]) * step.error(method, at);
      return weighed;
    }
  };

  /// Applies the jumps at the row's present time, and sets its next stop.
  struct ApplyJumps {
    COSTATE_HD void operator()(int row, const ContinuousAdjoint& self, const Forward& forward,
                               const Cotangents<T>& bars, [[maybe_unused]] Tile<T> crossed_h,
                               bool stepped) const {
      RowState& state = self.rows_[row];
      const ControllerState control = self.progress_.controls[row];
      if (!state.crossing) return;
      const Outputs<T>& outputs = forward.outputs();
      Outcome& outcome = forward.setting().outcomes[row];
      if (stepped && self.step_.accepted(0, row) != 0 &&
          !(is_stiff && self.error_control_.is_excused(row)))
        self.add_weighed(row, forward);
      // So many more steps than the solution needed are a sign of noise too.
      if (control.accepted > 256 + 4 * outcome.report.steps + outputs.last[row])
        self.quadratures_.floor(0, row) = self.quadratures_.noise(0, row) + smallest_normal<T>;

      for (; state.output >= 0 && outputs.times(state.output, row) == control.t; --state.output) {
        if (self.backsolves() && self.has_drifted(row, forward, state.output))
          control.fail(Status::drift);
        if (state.output == 0) continue;
        const Tile<T> jump = bars.outputs.from(state.output * outputs.size);
        outcome.accuracy.error += row_weight(jump, self.errors_, outputs.size, row);
        if constexpr (is_stiff)
          self.hamiltonian_.add_output(row, jump, outputs, state.output, crossed_h, self.errors_);
        for (int i = 0; i < outputs.size; ++i)
          self.progress_.y(self.adjoint_at_ + i, row) += static_cast<T>(jump(i, row) / state.unit);
      }

      if (control.notes.status != Status::ok)
        outcome.fail(cause(control.notes.status, self.backsolves()), control.t);
      state.crossing = outcome.live && control.t != state.segment_end;
      control.set_moving(state.crossing);
      if (!control.moving()) return;
      control.stop = state.segment_end;
      stop_at(control, outputs.times(state.output, row));
      stop_at(control, state.kink + state.margin);
      stop_at(control, state.kink - state.margin);
      // Steps are about as long as the forward ones, so half would be split in two at their stop.
      // The controller's margin of safety leaves room to stretch them instead.
      const double remaining = fabs(control.stop - control.t);
      if (self.error_control_.controller().adaptive() && remaining <= 1.4 * fabs(control.step))
        control.step = copysign(larger(remaining, fabs(control.step)), control.step);
    }

    /// Does nothing unless `t` lies between the row's time and its stop.
    COSTATE_HD static void stop_at(const ControllerState& control, double t) {
      if (t > smaller(control.t, control.stop) && t < larger(control.t, control.stop))
        control.stop = t;
    }

    // The forward solve passed through here, so the dynamics themselves are not to blame.
    COSTATE_HD static Status cause(Status status, bool unanchored) {
      if (status == Status::blow_up && unanchored) return Status::drift;
      return status == Status::non_finite_dynamics ? Status::non_finite_gradient : status;
    }
  };

  struct Finish {
    COSTATE_HD void operator()(int row, const ContinuousAdjoint& self, const Cotangents<T>& bars,
                               const Setting<T>& setting) const {
      Outcome* const outcomes = setting.outcomes;
      if (self.error_control_.tolerances().follows_sizes())
        self.note_probes(row, setting, bars.parameters);
      outcomes[row].report.backward_steps +=
          static_cast<int>(self.progress_.controls[row].accepted);
      outcomes[row].report.backward_rejected +=
          static_cast<int>(self.progress_.controls[row].rejected);
      const auto unit = static_cast<T>(self.rows_[row].unit);
      for (int i = 0; i < self.sizes_.state; ++i) {
        bars.y0(i, row) = unit * self.progress_.y(self.adjoint_at_ + i, row);
      }
      for (int i = 0; i < self.sizes_.context; ++i) {
        bars.context(i, row) = unit * self.progress_.y(self.context_at() + i, row);
      }
    }
  };

  struct RowState {
    double unit;         // The largest jump.
    double segment_end;  // Where the crossing stops.
    double kink;  // It also stops at `margin` before and after this. Without one, `segment_end`.
    double margin;
    int output;  // The next output to be met.
    bool crossing;
  };

  /// In lock-step, the rows' adjoints mix, so they must have one unit.
  struct SharedUnit {
    RowState* rows;

    [[nodiscard]] COSTATE_HD double read(int row, int /*index*/) const { return rows[row].unit; }
    COSTATE_HD void write(int row, const double* largest) const { rows[row].unit = *largest; }
  };

  /// No step can be more accurate than its linear solves. And the fast modes that an output excites
  /// may decay within a few roundings of the time. The dynamics stand still for so long, and then
  /// an L-stable step gives the exact integral of those modes without following them.
  struct AllowForStiffness {
    COSTATE_HD void operator()(int row, const ErrorControl<T>& error_control,
                               const Forward& forward, const Step<T>& step) const {
      if (step.active(0, row) == 0) return;
      error_control.tolerances().retighten(row, forward.setting().outcomes[row].tightening,
                                           smaller(16 * forward.stiff().rounding(row), 1e-3));
      if (fabs(step.end(row) - step.start(row)) <= 64 * Controller::resolution(step.start(row)))
        error_control.excuse(row);
    }
  };

  struct Units {
    const RowState* rows;

    COSTATE_HD double operator()(int row) const { return rows[row].unit; }
  };

 private:
  static constexpr bool is_stiff = Dynamics::traits.stiff;

  // The augmented state is y if it is solved, a, the context's cotangent and the probes.
  [[nodiscard]] COSTATE_HD bool backsolves() const { return adjoint_at_ > 0; }
  [[nodiscard]] COSTATE_HD int context_at() const { return adjoint_at_ + sizes_.state; }
  [[nodiscard]] COSTATE_HD int probes_at() const { return context_at() + sizes_.context; }

  /// Then stage 0 saves the weighted sum of all stages.
  [[nodiscard]] COSTATE_HD bool is_in_registers() const {
    return columns_in_registers<Dynamics> > 0 && !backsolves() &&
           error_control_.method().has_few_stages();
  }

  [[nodiscard]] COSTATE_HD ErrorGroups groups() const {
    ErrorGroups groups;
    groups.add(adjoint_at_);
    groups.add(sizes_.state);
    groups.add(sizes_.context);
    groups.add(probes_);
    return groups;
  }

  COSTATE_HD static const Method<T>& backward_method(const Forward& forward) {
    if constexpr (is_stiff) {
      return forward.field().plan().implicit;
    } else {
      return forward.method();
    }
  }

  // The backward solve controls more quantities and must stop at outputs and checkpoints, so a
  // forward solve that only just met its limit needs room.
  COSTATE_HD static Controller backward_controller(const Forward& forward) {
    Controller controller = forward.error_control().controller();
    controller.max_steps =
        static_cast<int>(smaller(4.0 * controller.max_steps + 2.0 * forward.outputs().count, 2e9));
    return controller;
  }

  // The adjoint starts at 1, whatever the units of the state that atol was chosen for.
  [[nodiscard]] COSTATE_HD Tolerances<T> backward_tolerances(const Forward& forward) const {
    Tolerances<T> tolerances = forward.error_control().tolerances().given();
    if (!backsolves()) tolerances.count = 0;
    tolerances.usual.atol = smaller(tolerances.usual.atol, tolerances.usual.rtol);
    return tolerances;
  }

  /// Many methods have two stages at the end of a step. An interpolated state is the same at both,
  /// so they share an evaluation.
  [[nodiscard]] COSTATE_HD bool repeats_stage(int index) const {
    return index == step_.last && error_control_.method().ends_twice && !backsolves();
  }

  [[nodiscard]] COSTATE_HD Stage<T> stage_of(int index) const {
    if (repeats_stage(index)) --index;
    return {step_.times.only(index), backsolves() ? step_.state(index) : interpolated_.state(index),
            step_.active, step_.tape(index)};
  }
  [[nodiscard]] COSTATE_HD Tile<T> saved(int index) const {
    return step_.tape(index).from(sizes_.tape);
  }
  /// Only a stiff method wants it.
  [[nodiscard]] COSTATE_HD Tile<T> time_bar(int index) const {
    return is_stiff ? saved(index).only(sizes_.pullback) : Tile<T>{};
  }

  struct Augmented {
    const ContinuousAdjoint& self;
    const Forward& forward;
    const Step<T>& crossed;  // The forward step.

    COSTATE_HD void operator()(Team auto team, const Step<T>& step, int index) const {
      const Stage<T> stage = self.stage_of(index);
      const bool is_new = !self.repeats_stage(index);
      if (is_new && !self.backsolves()) interpolate(team, stage);
      // Without `backsolve`, only the tape is wanted, and the pull-back overwrites the slope.
      if (is_new && (self.backsolves() || self.sizes_.tape > 0))
        forward.field().evaluate(team, forward.setting(), stage, step.slope(index));
      pull_back(team, step, index, stage, step.slope(index).from(self.adjoint_at_));
    }

    /// The adjoint equation is linear, so each implicit stage is one linear solve.
    COSTATE_HD void solve_stiff(Team auto team, const Step<T>& step) const
      requires(Dynamics::traits.stiff)
    {
      (*this)(team, step, 0);
      COSTATE_ROLLED
      for (int index = 1; index <= step.last; ++index) {
        const Stage<T> stage = self.stage_of(index);
        interpolate(team, stage);
        place_stage(team, self.error_control_.method(), step, index);
        forward.stiff().solve_adjoint_stage(team, forward, stage, step, index);
        pull_back(team, step, index, stage, forward.stiff().unwanted_bar());
      }
      forward.stiff().end_quadratures(team, forward, step);
      team.for_each_row(AllowForStiffness{}, self.error_control_, forward, step);
    }

    COSTATE_HD void interpolate(Team auto team, const Stage<T>& stage) const {
      self.interpolated_.place(team, forward.method().scheme, crossed, self.errors_, stage);
    }

    /// Writes the slopes of a stage, that of the adjoint to `adjoint_slope`.
    COSTATE_HD COSTATE_INLINE void pull_back(Team auto team, const Step<T>& step, int index,
                                             const Stage<T>& stage, Tile<T> adjoint_slope) const {
      const int n = self.sizes_.state;
      team.template for_each<T>(n, Negate{}, self.negated_,
                                step.state(index).from(self.adjoint_at_));
      team.template for_each<T>(n, ZeroUnless{}, self.negated_, stage.active);
      forward.field().pull_back(
          team, forward.setting(), stage,
          Pullback<T>{self.negated_, adjoint_slope, step.slope(index).from(self.context_at()),
                      self.time_bar(index), self.saved(index)});
      if (self.probes_ > 0) {
        forward.field().probe(team, forward.setting(), stage, self.saved(index),
                              step.slope(index).from(self.probes_at()));
      }
    }

    [[nodiscard]] COSTATE_HD bool solve_in_registers(Team auto team, const Step<T>& step) const
      requires(columns_in_registers<Dynamics> > 0)
    {
      if (!self.is_in_registers()) return false;
      team.for_each_row(SolveAdjointInRegisters{}, forward, step, crossed, self.interpolated_,
                        self.errors_);
      return true;
    }

    COSTATE_HD void shorten(Team auto team, const Step<T>& step) const {
      forward.grid().shorten(team, self.error_control_, self.progress_.controls, step);
    }
    COSTATE_HD static bool wants_dense(Team auto /*team*/, const Step<T>& /*step*/) {
      return false;
    }

    COSTATE_HD void review([[maybe_unused]] Team auto team, const Step<T>& /*step*/) const {
      if constexpr (Forward::traits.lock_step)
        self.error_control_.share_errors(team, self.progress_.controls);
    }
  };

  COSTATE_HD void begin(Team auto team, const Forward& forward, const Cotangents<T>& bars) const {
    fill(team, progress_.y, progress_.size, 0);
    team.for_each_row(Start{}, *this, forward, bars);
    if constexpr (Forward::traits.lock_step) share_largest(team, 1, SharedUnit{rows_});
  }

  COSTATE_HD void enter_step(Team auto team, const Forward& forward, const Step<T>& step) const {
    team.sum_features(weighed_, sizes_.state, WeighError{}, errors_, progress_.y, step,
                      forward.method());
    if (error_control_.tolerances().follows_sizes())
      team.sum_features(moved_, sizes_.state, WeighChange{}, progress_.y, step.states,
                        step.state(step.last));
    team.for_each_row(EnterStep{}, *this, forward, step);
  }

  COSTATE_HD void cross(Team auto team, const Forward& forward, const Step<T>& crossed,
                        const Cotangents<T>& bars, T* gradient) const {
    team.for_each_row(ApplyJumps{}, *this, forward, bars, crossed.h, /*stepped=*/false);
    for (int attempt = 0; team.continues(attempt, IsMoving{}, progress_.controls); ++attempt) {
      // Jumps change the slope, and the quadrature needs stage 0's tape.
      attempt_step(team, error_control_, Augmented{*this, forward, crossed}, progress_, step_,
                   /*slope_is_known=*/false);
      behind_barrier(*this).accumulate(team, behind_barrier(forward), gradient);
      behind_barrier(*this).weigh_backward_error(team);
      team.for_each_row(ApplyJumps{}, behind_barrier(*this), behind_barrier(forward),
                        behind_barrier(bars), behind_barrier(crossed).h, /*stepped=*/true);
    }
  }

  COSTATE_HD void weigh_backward_error(Team auto team) const {
    team.sum_features(weighed_, sizes_.state, WeighBackwardError{}, step_, error_control_.method(),
                      stage_of(step_.last).y, adjoint_at_);
  }

  COSTATE_HD void accumulate(Team auto team, const Forward& forward, T* gradient) const {
    if (!team.maybe_any_row(IsSet{}, step_.accepted)) return;
    const bool any_rejected = team.maybe_any_row(WasRejected{}, step_);
    for (int index = 0; index < step_.last + (is_stiff ? 1 : 0); ++index) {
      if (((is_in_registers() ? 1U : error_control_.method().weighted) >> index & 1U) == 0)
        continue;
      if (any_rejected) discard_rejected(team, forward.field(), index);
      team.for_each_row(Weigh{}, *this, index);
      forward.field().accumulate(team, forward.setting(), stage_of(index), saved(index), weights_,
                                 gradient);
    }
  }

  COSTATE_HD void discard_rejected(Team auto team, [[maybe_unused]] const Dynamics& field,
                                   int index) const {
    if constexpr (Dynamics::traits.compacts_rows) {
      field.discard_unless(team, stage_of(index), saved(index), step_.accepted);
    } else if (!Dynamics::traits.erased || !sizes_.pixel_major) {
      team.template for_each<T>(sizes_.pullback, ZeroUnless{}, saved(index), step_.accepted);
    }
  }

  COSTATE_HD void enter(int row, const Forward& forward, double segment_end) const {
    // A row that the loss does not depend on has nothing to solve.
    if (!forward.setting().outcomes[row].live || rows_[row].unit == 0) return;
    rows_[row].segment_end = rows_[row].kink = segment_end;
    rows_[row].margin = 0;
    rows_[row].crossing = true;
  }

  /// The adjoint's slope jumps at a kink of the dynamics, and an error estimate sees only a
  /// hundredth of what a jump does to a step. So the kink gets a step of its own, which is too
  /// short for the jump to matter, and yet longer than the rounding of its time.
  COSTATE_HD void note_kink(int row, const Step<T>& step) const {
    if (step.kink(row) == step.start(row)) return;
    const double rtol = error_control_.tolerances().rtol(TileIndex<T>{0, row});
    const double size = fabs(step.end(row) - step.start(row));
    rows_[row].kink = step.kink(row);
    rows_[row].margin = larger(size * larger(0.01 * rtol, 16.0 * epsilon<T>),
                               16 * Controller::resolution(step.kink(row)));
  }

  COSTATE_HD void add_weighed(int row, const Forward& forward) const {
    forward.setting().outcomes[row].accuracy.error += rows_[row].unit * weighed_(0, row);
  }

  /// A column of a is taken to reach a hundredth of the size at which a . y would equal the loss's
  /// scale, so a small adjoint is resolved where the state is large.
  COSTATE_HD void seed_sizes(int row, const Forward& forward) const {
    const Outcome& outcome = forward.setting().outcomes[row];
    const ErrorScale<T>& scale = error_control_.tolerances();
    scale.start(row, outcome.tightening, outcome.deepening, 0);
    double largest = 0;
    COSTATE_ROLLED
    for (int i = 0; i < sizes_.state; ++i) {
      const Outputs<T>& outputs = forward.outputs();
      const T peak = larger(forward.progress().columns.peaks(i, row),
                            fabs(outputs.state(outputs.last[row])(i, row)));
      const double product = rows_[row].unit * peak;
      const double natural =
          product > outcome.accuracy.scale ? outcome.accuracy.scale / product : 1;
      if (backsolves()) scale.seed(i, row, peak, /*from_zero=*/true);
      scale.seed(adjoint_at_ + i, row,
                 static_cast<T>(forward.actual().standardized ? 1 : 0.01 * natural),
                 /*from_zero=*/true);
      largest = larger(largest, static_cast<double>(peak));
    }
    if (largest > 0 && largest < 1) quadratures_.noise(0, row) *= static_cast<T>(largest);
    // A network's probes mix many values, so they are never far below their natural size.
    quadratures_.floor(0, row) =
        (sizes_.probes_are_parameters() ? 0 : quadratures_.noise(0, row)) + smallest_normal<T>;
  }

  COSTATE_HD void note_probes(int row, const Setting<T>& setting, Tile<T> parameters) const {
    Accuracy& accuracy = setting.outcomes[row].accuracy;
    COSTATE_ROLLED
    for (int i = 0; i < probes_; ++i) {
      double derivative = rows_[row].unit * progress_.y(probes_at() + i, row);
      const int probed = i - (probes_ - sizes_.probed.size);
      if (probed >= 0) parameters(probed, row) = static_cast<T>(derivative);
      const T value = sizes_.probes_are_parameters()
                          ? setting.parameters.values[sizes_.probed.offset_of(i)]
                          : 0;
      if (value != 0) {
        derivative *= value;
        accuracy.largest_derivative = larger(accuracy.largest_derivative, fabs(derivative));
      }
      accuracy.by_parameters.add(i, derivative);
    }
  }

  /// Compares the state with output `j`, then restores it from there.
  [[nodiscard]] COSTATE_HD bool has_drifted(int row, const Forward& forward, int j) const {
    const Outputs<T>& outputs = forward.outputs();
    const Tile<T> before = outputs.state(smaller(j + 1, outputs.last[row]));
    double sum = 0;
    for (int i = 0; i < sizes_.state; ++i) {
      const double expected = outputs.state(j)(i, row);
      Tolerance<T> tolerance = forward.error_control().tolerances()(i, row);
      // A column that never left zero has no size to go by.
      if (forward.progress().columns.count > 0 && forward.progress().columns.peaks(i, row) == 0)
        tolerance.atol = error_control_.tolerances().atol(TileIndex<T>{i, row});
      const double scale = tolerance(outputs.state(j)(i, row), before(i, row));
      const double ratio = (progress_.y(i, row) - expected) / scale;
      sum += ratio * ratio;
      progress_.y(i, row) = outputs.state(j)(i, row);
    }
    return !is_finite(sum) || sqrt(sum / sizes_.state) > max_drift_;
  }

  FieldSizes sizes_;
  int probes_;
  double max_drift_;
  int adjoint_at_;
  Quadratures<T> quadratures_;
  Progress<T> progress_;
  ErrorControl<T> error_control_;
  Step<T> step_;
  InterpolatedState<T> interpolated_;
  Tile<T> errors_;   // The local errors of the forward step that is being crossed.
  Tile<T> weighed_;  // What the latest step's errors do to the loss, in the row's unit.
  Tile<T> moved_;    // What the change over the forward step does to it.
  Tile<T> negated_;
  Tile<T> weights_;
  RowState* rows_;
  ProjectionFor<T, Dynamics> hamiltonian_;
};

}  // namespace costate::detail
