#pragma once

// The forward solve of one tile: begin, attempt steps while any row moves, finish. Steps ignore
// the requested times, which dense output fills in, so asking for more of them changes nothing.

#include <costate/dynamics/solve/input_samples.hpp>
#include <costate/dynamics/solve/jump_watch.hpp>
#include <costate/dynamics/solve/repeat_check.hpp>
#include <costate/dynamics/solve/step_scan.hpp>
#include <costate/dynamics/systems/event_search.hpp>
#include <costate/solvers/control/first_step.hpp>
#include <costate/solvers/control/grid.hpp>
#include <costate/solvers/steps/fixed_size_path.hpp>

namespace costate::detail {

template <class T>
struct SolverSettings {
  Method<T> method;
  Controller controller;
  Tolerances<T> tolerances;
  double first_step = 0;      // 0 to choose it from the dynamics.
  int jump_stride = 0;        // A moving jump of every so many features fails the row. 0 for none.
  bool always_dense = false;  // Every step needs its dense output.
  Grid grid = {};
};

/// What a StiffField brings to its solve, and nothing for any other.
template <class Dynamics>
struct StiffPart {
  using Type = Absent;
};
template <class Dynamics>
  requires(Dynamics::traits.stiff)
struct StiffPart<Dynamics> {
  using Type = typename Dynamics::Stages;
};

template <class T, class Dynamics>
class ForwardSolve {
 public:
  static constexpr Traits traits = Dynamics::traits;

  /// `field` must outlive the solve.
  COSTATE_OUTLINED COSTATE_HD ForwardSolve(Arena& arena, const Dynamics& field,
                                           const SolverSettings<T>& settings,
                                           const Setting<T>& setting, int time_count)
      : field_(&field),
        sizes_(field.sizes()),
        setting_(setting),
        first_step_(settings.first_step),
        grid_(settings.grid),
        always_dense_(settings.always_dense || sizes_.events > 0),
        stiff_(arena, field),
        progress_(arena, sizes_.state, settings.tolerances.follow_sizes ? sizes_.state : 0),
        error_control_(arena, settings.method, settings.controller, settings.tolerances,
                       ErrorGroups::whole(sizes_.state), progress_.columns),
        outputs_(arena, sizes_.state, time_count),
        due_(arena.row_values<double>()),
        shared_tape_(arena.tile<T>(sizes_.tape)),
        watch_(arena, sizes_, setting.parameters,
               actual().user_code && settings.controller.adaptive() ? settings.jump_stride : 0),
        scan_(arena, sizes_, actual().scans, settings.controller.adaptive(), settings.jump_stride,
              settings.jump_stride > 0 || settings.tolerances.follow_sizes),
        samples_(arena, sizes_, actual().opaque, setting.parameters,
                 (actual().opaque || sizes_.time_weight > 0) && settings.controller.adaptive()) {
    setting_.scratch = arena.tile<T>(sizes_.scratch);
  }

  [[nodiscard]] COSTATE_HD const Dynamics& field() const { return *field_; }
  /// The traits of this very field. They differ from its type's only if that is erased.
  [[nodiscard]] COSTATE_HD Traits actual() const {
    constexpr Traits of_type = traits;
    return of_type.erased ? sizes_.erased : of_type;
  }
  [[nodiscard]] COSTATE_HD const Method<T>& method() const { return error_control_.method(); }
  [[nodiscard]] COSTATE_HD const FieldSizes& sizes() const { return sizes_; }
  [[nodiscard]] COSTATE_HD const Setting<T>& setting() const { return setting_; }
  [[nodiscard]] COSTATE_HD const ErrorControl<T>& error_control() const { return error_control_; }
  [[nodiscard]] COSTATE_HD const Progress<T>& progress() const { return progress_; }
  /// A flow has none.
  [[nodiscard]] COSTATE_HD Grid grid() const {
    return Dynamics::traits.standardized ? Grid() : grid_;
  }
  [[nodiscard]] COSTATE_HD const auto& stiff() const { return stiff_; }
  [[nodiscard]] COSTATE_HD bool notes_kinks() const { return traits.scans && scan_.is_enabled(); }
  /// The caller writes the times and the first state here before `begin`.
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return outputs_; }
  /// For an evaluation that is not pulled back.
  [[nodiscard]] COSTATE_HD Tile<T> shared_tape() const { return shared_tape_; }

  /// Lays out room for one step, with or without the tapes of its evaluations.
  COSTATE_HD Step<T> make_step(Arena& arena, bool keep_tapes) const {
    return {arena, sizes_.state, method().stages, method().last, keep_tapes ? sizes_.tape : 0};
  }
  /// The least that `begin` and `finish` need.
  COSTATE_HD Step<T> make_opening(Arena& arena, bool keep_tapes) const {
    return {arena, sizes_.state, 2, 1, keep_tapes ? sizes_.tape : 0};
  }

  [[nodiscard]] COSTATE_HD Stage<T> stage_of(const Step<T>& step, int stage) const {
    return {step.times.only(stage), step.state(stage), step.rows_at(stage),
            step.tape_size > 0 ? step.tape(stage) : shared_tape_};
  }

  /// Where a row's steps are headed. An event may end its outputs earlier.
  [[nodiscard]] COSTATE_HD double planned_end(int row) const {
    return setting_.segments != nullptr ? setting_.segments[row].stop : outputs_.end(row);
  }

  // The system that the stepper advances.

  template <Team SomeTeam>
    requires Field<Dynamics, T, SomeTeam>
  COSTATE_HD void operator()(SomeTeam team, const Step<T>& step, int stage) const {
    if (stage < step.last) team.expect(step.tape(stage + 1), step.tape_size);
    field_->evaluate(team, setting_, stage_of(step, stage), step.slope(stage));
  }

  [[nodiscard]] COSTATE_OUTLINED COSTATE_HD bool solve_in_registers(Team auto team,
                                                                    const Step<T>& step) const
    requires(columns_in_registers<Dynamics> > 0)
  {
    if (method().has_few_stages()) team.for_each_row(SolveInRegisters{}, *this, step);
    return method().has_few_stages();
  }

  COSTATE_HD void solve_stiff(Team auto team, const Step<T>& step) const
    requires(Dynamics::traits.stiff)
  {
    stiff_.solve(team, *this, step);
  }

  [[nodiscard]] COSTATE_OUTLINED COSTATE_HD bool wants_dense(Team auto team,
                                                             const Step<T>& step) const {
    team.for_each_row(MarkDense{}, *this, step);
    return team.maybe_any_row(IsSet{}, step.dense);
  }

  COSTATE_HD void review([[maybe_unused]] Team auto team,
                         [[maybe_unused]] const Step<T>& step) const {
    if constexpr (traits.lock_step) error_control_.share_errors(team, progress_.controls);
    if constexpr (traits.scans) scan_.inspect(team, *this, step, /*after=*/true);
    if constexpr (traits.events) {
      const Attempt<T> attempt{error_control_, step, progress_.controls, outputs_};
      if (sizes_.events > 0) field_->find_event(team, setting_, attempt);
    }
    if constexpr (traits.scans) scan_.refuse_jumps(team, *this, step);
  }

  COSTATE_HD void shorten([[maybe_unused]] Team auto team,
                          [[maybe_unused]] const Step<T>& step) const {
    grid().shorten(team, error_control_, progress_.controls, step);
    if constexpr (traits.opaque || traits.weighs_time) samples_.shorten(team, *this, step);
    if constexpr (traits.scans) scan_.inspect(team, *this, step, /*after=*/false);
  }

  /// Evaluates the dynamics at t0 and chooses the first step. `opening` receives that evaluation
  /// as its stage 0.
  COSTATE_HD void begin(Team auto team, const Step<T>& opening) const {
    const int n = sizes_.state;
    team.cut();
    copy(team, progress_.y, outputs_.state(0), n);
    copy(team, opening.state(0), progress_.y, n);
    team.for_each_row(StartControl{}, *this, opening);
    (*this)(team, opening, 0);
    copy(team, progress_.slope, opening.slope(0), n);
    copy(team, outputs_.slope(0), opening.slope(0), n);

    if constexpr (traits.user_code) {
      if (actual().user_code) check_repeats(team, *this, opening, Repeats::at_start);
    }
    if constexpr (traits.scans) scan_.classify(team, *this, opening);
    team.for_each_row(CheckStart{}, *this, opening);
    if constexpr (traits.opaque || traits.weighs_time) samples_.begin(team, setting_.parameters);
    const ErrorScale<T>& scale = error_control_.tolerances();
    const T least_size = actual().standardized ? 1 : 0;
    if (scale.follows_sizes())
      team.for_each_row(GuessSizes{}, scale, progress_.y, setting_.outcomes, least_size);
    if (error_control_.controller().adaptive() && first_step_ == 0) {
      team.for_each_row(PlaceTrial{}, error_control_, progress_.controls, opening);
      (*this)(team, opening, 1);
      team.for_each_row(ChooseFirstStep{}, error_control_, progress_.controls, opening,
                        setting_.outcomes);
      if constexpr (traits.lock_step) share_largest(team, 1, SharedFirstStep{progress_.controls});
    }
    if (scale.follows_sizes()) team.for_each_row(SeedSizes{}, scale, progress_.y, least_size);
  }

  /// An attempt when no row moves changes nothing, so this may say yes once too often.
  [[nodiscard]] COSTATE_HD bool continues(Team auto team, int attempt) const {
    return team.continues(attempt, IsMoving{}, progress_.controls);
  }

  COSTATE_HD void attempt(Team auto team, const Step<T>& step) const {
    attempt_step(team, error_control_, *this, progress_, step, /*slope_is_known=*/true);
  }

  /// Lets a field that can do so take the steps before the next output, which leave no trace.
  COSTATE_HD void take_fixed_size_steps([[maybe_unused]] Team auto team) const {
    if constexpr (traits.fixed_size && (decltype(team)::has_packs || !traits.erased)) {
      if (actual().fixed_size && grid_.count == 0 && !scan_.is_needed(team, progress_.controls))
        field_->take_fixed_size_steps(team, setting_,
                                      StepRange<T>{error_control_, progress_, due_});
    }
  }

  /// Follows an attempt that is made for the first time, and not replayed: writes its outputs.
  COSTATE_HD void save_outputs(Team auto team, const Step<T>& step) const {
    for_each_time(team, SaveOutputs{}, *this, step);
    if constexpr (traits.user_code) watch_.inspect(team, *this, step);
  }

  /// Adds what the controller states know to the outcomes.
  COSTATE_HD void finish(Team auto team, [[maybe_unused]] const Step<T>& opening) const {
    // A stiff method keeps the slope of its dense output, which no evaluation would repeat.
    if constexpr (traits.user_code && !traits.stiff) {
      if (actual().user_code) check_repeats(team, *this, opening, Repeats::after_failure);
    }
    team.for_each_row(Report{}, *this);
  }

  // The operations of a team, which nvcc needs to be public.

  struct SolveInRegisters {
    COSTATE_HD void operator()(int row, const ForwardSolve& self, const Step<T>& step) const {
      constexpr int size = columns_in_registers<Dynamics>;
      // These copies are known not to change.
      const Dynamics field = self.field();
      const Setting<T> setting = self.setting_;
      const bool live = setting.outcomes[row].live;
      solve_stages_in_registers<size>(
          *self.method().scheme, step, 1, row, [&](int stage, T* y, T* dy) {
            unrolled<size>([&](int i) { dy[i] = not_a_number<T>(); });
            if (live)
              field.evaluate_row(row, setting, static_cast<T>(step.times(stage, row)), y, dy);
          });
    }
  };

  struct StartControl {
    COSTATE_HD void operator()(int row, const ForwardSolve& self, const Step<T>& opening) const {
      const ControllerState control = self.progress_.controls.reset(row);
      control.t = control.origin = self.outputs_.start(row);
      control.stop = self.outputs_.end(row);
      int fixed_steps = self.error_control_.controller().fixed_steps;
      if (self.setting_.segments != nullptr) {
        fixed_steps = self.setting_.segments[row].steps;
        control.notes.sides = self.setting_.segments[row].sides;
      }
      const double span = control.stop - control.t;
      control.step = fixed_steps > 0 ? span / fixed_steps : copysign(self.first_step_, span);

      Outcome& outcome = self.setting_.outcomes[row];
      if (!row_is_finite(self.progress_.y, self.sizes_.state, row) ||
          !row_is_finite(self.setting_.context, self.sizes_.context, row)) {
        outcome.fail(Status::non_finite_input, control.t);
      }
      control.notes.budget = outcome.budget();
      control.set_moving(outcome.live);
      self.due_(0, row) = self.outputs_.times(smaller(1, self.outputs_.last[row]), row);
      opening.times(0, row) = control.t;
      opening.active(0, row) = control.moving() ? 1 : 0;
    }
  };

  struct CheckStart {
    COSTATE_HD void operator()(int row, const ForwardSolve& self, const Step<T>& opening) const {
      const ControllerState control = self.progress_.controls[row];
      if (!control.moving()) return;
      ++self.setting_.outcomes[row].report.evaluations;
      if (!row_is_finite(opening.slope(0), opening.size, row)) {
        control.fail(Status::non_finite_dynamics);
      } else if (self.time_is_coarse(row)) {
        control.fail(Status::coarse_time);
      }
      if (!control.moving()) opening.active(0, row) = 0;
    }
  };

  struct MarkDense {
    COSTATE_HD void operator()(int row, const ForwardSolve& self, const Step<T>& step) const {
      const auto range = self.outputs_.within(step, row);
      const bool has_output =
          range.begin < range.end && self.outputs_.times(range.begin, row) != step.end(row);
      const bool dense =
          step.active(0, row) != 0 && (has_output || self.always_dense_ ||
                                       self.scan_.follows_state(self.progress_.controls, row));
      step.dense(0, row) = dense ? 1 : 0;
      if (dense) self.progress_.controls[row].notes.evaluations += step.stages - step.last - 1;
    }
  };

  /// An event may bring the last output forward, but then it stops the row too.
  struct SaveOutputs {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const ForwardSolve& self,
                               const Step<T>& step) const {
      const auto reached =
          reaches(step.times[at], step.times[at.with_feature(step.last)], self.due_[at]);
      for_rows_in(step.accepted.read(at) != 0 && (reached || !self.progress_.controls[at].moving()),
                  at, Interpolate{}, self, step);
    }
  };

  struct Interpolate {
    COSTATE_RARE COSTATE_HD void operator()(int row, const ForwardSolve& self,
                                            const Step<T>& step) const {
      const Outputs<T>& outputs = self.outputs_;
      const auto range = outputs.within(step, row);
      self.due_(0, row) = outputs.times(smaller(range.end, outputs.last[row]), row);
      COSTATE_ROLLED
      for (int j = range.begin; j < range.end; ++j) {
        step.interpolate(*self.method().scheme, row, outputs.times(j, row), outputs.state(j),
                         outputs.slope(j));
        // No error estimate has seen the stages of dense output.
        if (step.has_dense_stages() && !row_is_finite(outputs.state(j), step.size, row))
          self.progress_.controls[row].fail(Status::non_finite_dynamics);
      }
    }
  };

  struct Report {
    COSTATE_HD void operator()(int row, const ForwardSolve& self) const {
      const ControllerState control = self.progress_.controls[row];
      Outcome& outcome = self.setting_.outcomes[row];
      outcome.report.steps += static_cast<int>(control.accepted);
      outcome.report.rejected += static_cast<int>(control.rejected);
      outcome.report.evaluations += control.notes.evaluations;
      if constexpr (!traits.stiff)
        outcome.report.evaluations +=
            self.method().last * static_cast<int>(control.accepted + control.rejected);
      if (control.notes.status == Status::ok) return;
      const bool overflowed = control.notes.status == Status::non_finite_dynamics &&
                              control.accepted > 0 && self.nears_overflow(row);
      Status cause = control.notes.status;
      if (cause == Status::step_limit || cause == Status::stiff) {
        if (control.notes.saw(Found::pole)) cause = Status::pole;
        if (control.notes.last_flip > larger(control.accepted - 8, 0.0)) cause = Status::sliding;
      }
      outcome.fail(overflowed ? Status::blow_up : cause, control.t);
    }
  };

 private:
  /// Whether the dynamics see fewer than a thousand different times.
  [[nodiscard]] COSTATE_HD bool time_is_coarse(int row) const {
    const ControllerState control = progress_.controls[row];
    const ControllerNotes& notes = control.notes;
    const bool ignores_time =
        scan_.classifies() && sizes_.time_weight == 0 && !notes.saw(Found::reads_time);
    if (ignores_time) return false;
    const double span = span_of(outputs_, setting_.segments, row, control.stop);
    return span > 0 && sizes_.time_epsilon * fabs(control.t) > 1e-3 * span;
  }

  [[nodiscard]] COSTATE_HD bool nears_overflow(int row) const {
    const double limit = largest_finite<T>;
    return row_dot(progress_.y, progress_.y, sizes_.state, row) +
               row_dot(progress_.slope, progress_.slope, sizes_.state, row) >
           limit;
  }

  const Dynamics* field_;
  FieldSizes sizes_;
  Setting<T> setting_;
  double first_step_;
  Grid grid_;
  bool always_dense_;
  typename StiffPart<Dynamics>::Type stiff_;
  Progress<T> progress_;
  ErrorControl<T> error_control_;
  Outputs<T> outputs_;
  Tile<double> due_;  // The time of the next output to be written.
  Tile<T> shared_tape_;
  JumpWatch<T> watch_;
  StepScan<T> scan_;
  InputSamples<T> samples_;
};

}  // namespace costate::detail
