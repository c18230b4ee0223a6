#pragma once

// The operations that choose each row's first step. Stage 0 of `opening` holds the evaluation at
// t0, and stage 1 takes the trial.

#include <costate/solvers/control/error_control.hpp>
#include <costate/solvers/control/outcome.hpp>

namespace costate::detail {

/// The root mean square of a - b, or of a alone, in units of the tolerance at `y`.
template <class T>
COSTATE_ONE_COPY COSTATE_HD double scaled_norm(const ErrorScale<T>& tolerances, int size, int row,
                                               Tile<T> y, Tile<T> a, Tile<T> b = {}) {
  double sum = 0;
  COSTATE_ROLLED
  for (int i = 0; i < size; ++i) {
    const double value = b.data == nullptr ? a(i, row) : a(i, row) - b(i, row);
    const double ratio = value / tolerances(i, row)(y(i, row), T(0));
    sum += ratio * ratio;
  }
  return sqrt(sum / size);
}

struct PlaceTrial {
  template <class T>
  COSTATE_HD void operator()(int row, const ErrorControl<T>& error_control,
                             const ControllerStates& controls, const Step<T>& opening) const {
    const ControllerState control = controls[row];
    const Tile<T> y = opening.state(0);
    const Tile<T> slope = opening.slope(0);
    const double span = control.stop - control.t;
    // Until the first step is chosen, `control.step` keeps the size of the slope.
    control.step = scaled_norm(error_control.tolerances(), opening.size, row, y, slope);
    const double size = Controller::trial_step(
        control, scaled_norm(error_control.tolerances(), opening.size, row, y, y), control.step);
    const double h = copysign(size, span);
    opening.times(1, row) = size == fabs(span) ? control.stop : control.t + h;
    for (int i = 0; i < opening.size; ++i) {
      opening.state(1)(i, row) = y(i, row) + static_cast<T>(h) * slope(i, row);
    }
  }
};

struct ChooseFirstStep {
  template <class T>
  COSTATE_HD void operator()(int row, const ErrorControl<T>& error_control,
                             const ControllerStates& controls, const Step<T>& opening,
                             Outcome* outcomes) const {
    const ControllerState control = controls[row];
    const double slope = control.step;
    control.step = copysign(0.0, control.stop - control.t);
    if (!control.moving()) return;
    ++outcomes[row].report.evaluations;
    const double trial = fabs(opening.times(1, row) - control.t);
    if (trial == 0) return;
    const Tile<T> y = opening.state(0);
    const double change = scaled_norm(error_control.tolerances(), opening.size, row, y,
                                      opening.slope(1), opening.slope(0));
    control.step = copysign(error_control.controller().first_step(trial, slope, change / trial),
                            control.stop - control.t);
  }
};

/// Until a step shows what a column at zero grows to, it is taken to be as large as the others.
struct GuessSizes {
  template <class T>
  COSTATE_HD void operator()(int row, const ErrorScale<T>& scale, Tile<T> y,
                             const Outcome* outcomes, T least) const {
    T largest = least;
    for (int i = 0; i < scale.columns().count; ++i) largest = larger(largest, fabs(y(i, row)));
    scale.start(row, outcomes[row].tightening, outcomes[row].deepening,
                largest > 0 ? largest : T(1));
  }
};

struct SeedSizes {
  template <class T>
  COSTATE_HD void operator()(int row, const ErrorScale<T>& scale, Tile<T> y, T least) const {
    for (int i = 0; i < scale.columns().count; ++i)
      scale.seed(i, row, larger(least, fabs(y(i, row))), y(i, row) == 0);
  }
};

/// In lock-step, all rows take the shortest.
struct SharedFirstStep {
  ControllerStates controls;

  [[nodiscard]] COSTATE_HD double read(int row, int /*index*/) const {
    return controls[row].moving() && controls[row].step != 0 ? 1 / fabs(controls[row].step) : 0;
  }
  COSTATE_HD void write(int row, const double* largest) const {
    if (*largest > 0) controls[row].step = copysign(1 / *largest, controls[row].step);
  }
};

}  // namespace costate::detail
