#pragma once

// Dynamics that draw fresh noise at every call define no ODE, and have no gradient. So users' code
// is evaluated twice at the start. Noise that is rare can slip past that, and then tends to fail
// the row, which is therefore examined more closely.

#include <costate/dynamics/field.hpp>
#include <costate/solvers/steps/step.hpp>

#include <cstdint>

namespace costate::detail {

enum class Repeats : std::uint8_t { at_start, after_failure };

struct HasStalled {
  COSTATE_HD bool operator()(int row, const ControllerStates& controls) const {
    const Status status = controls[row].notes.status;
    return status == Status::blow_up || status == Status::stiff || status == Status::step_limit ||
           status == Status::step_floor;
  }
};

struct PlaceRepeat {
  template <class T>
  COSTATE_HD void operator()(int row, const Progress<T>& progress, const Step<T>& step,
                             Repeats when) const {
    const ControllerState control = progress.controls[row];
    // In lock-step, a row's slope depends on all the others.
    const bool stalled =
        HasStalled{}(row, progress.controls) || control.notes.status == Status::batch_mate;
    const bool repeats = when == Repeats::at_start ? control.moving() : stalled;
    step.active(0, row) = repeats ? 1 : 0;
    step.times(1, row) = control.t;
    copy_row(step.state(1), progress.y, step.size, row);
  }
};

struct CompareRepeat {
  template <class T>
  COSTATE_HD void operator()(int row, const Progress<T>& progress, const Step<T>& step,
                             Outcome* outcomes) const {
    if (step.active(0, row) == 0) return;
    ++outcomes[row].report.evaluations;
    for (int i = 0; i < step.size; ++i) {
      // A sum over threads may round differently each time, and that does no harm.
      const T first = progress.slope(i, row);
      if (is_finite(first) && fabs(step.slope(1)(i, row) - first) > 1000 * epsilon<T> * fabs(first))
        progress.controls[row].fail(Status::not_repeatable);
    }
  }
};

/// Evaluates the dynamics again where the rows stand, as stage 1 of `step`.
template <class T>
COSTATE_HD void check_repeats(Team auto team, const auto& forward, const Step<T>& step,
                              Repeats when) {
  const Progress<T>& progress = forward.progress();
  if (when == Repeats::after_failure && !team.any_row(HasStalled{}, progress.controls)) return;
  team.for_each_row(PlaceRepeat{}, progress, step, when);
  COSTATE_ROLLED
  for (int i = 0; i < (when == Repeats::at_start ? 1 : 32); ++i) {
    forward(team, step, 1);
    team.for_each_row(CompareRepeat{}, progress, step, forward.setting().outcomes);
  }
}

}  // namespace costate::detail
