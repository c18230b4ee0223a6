#pragma once

// The operations that choose each row's first step. Point 0 of `opening` holds the evaluation at
// t0, and point 1 takes the probe.

#include <costate/solvers/control/outcome.hpp>
#include <costate/solvers/steps/stepper.hpp>

namespace costate::detail {

/// The root mean square of a - b, or of a alone, in units of the tolerance at `y`.
template <class T>
COSTATE_HD double scaled_norm(const ErrorScale<T>& tolerances, int size, int row, Tile<T> y,
                              Tile<T> a, Tile<T> b = {}) {
  double sum = 0;
  COSTATE_ROLLED
  for (int i = 0; i < size; ++i) {
    const double value = b.data == nullptr ? a(i, row) : a(i, row) - b(i, row);
    const double ratio = value / tolerances(i, row)(y(i, row), T(0));
    sum += ratio * ratio;
  }
  return sqrt(sum / size);
}

struct PlaceProbe {
  template <class T>
  COSTATE_HD void operator()(int row, const Stepper<T>& stepper, const Clocks& clocks,
                             const Step<T>& opening) const {
    const Clock clock = clocks[row];
    const Tile<T> y = opening.state(0);
    const Tile<T> slope = opening.slope(0);
    const double span = clock.stop - clock.t;
    // Until the first step is chosen, the clock keeps the size of the slope in its place.
    clock.step = scaled_norm(stepper.tolerances(), opening.size, row, y, slope);
    const double size = Controller::probe_step(
        clock, scaled_norm(stepper.tolerances(), opening.size, row, y, y), clock.step);
    const double h = copysign(size, span);
    opening.times(1, row) = size == fabs(span) ? clock.stop : clock.t + h;
    for (int i = 0; i < opening.size; ++i) {
      opening.state(1)(i, row) = y(i, row) + static_cast<T>(h) * slope(i, row);
    }
  }
};

struct ChooseFirstStep {
  template <class T>
  COSTATE_HD void operator()(int row, const Stepper<T>& stepper, const Clocks& clocks,
                             const Step<T>& opening, Outcome* outcomes) const {
    const Clock clock = clocks[row];
    const double slope = clock.step;
    clock.step = copysign(0.0, clock.stop - clock.t);
    if (!clock.moving()) return;
    ++outcomes[row].report.evaluations;
    const double probe = fabs(opening.times(1, row) - clock.t);
    if (probe == 0) return;
    const Tile<T> y = opening.state(0);
    const double change =
        scaled_norm(stepper.tolerances(), opening.size, row, y, opening.slope(1), opening.slope(0));
    clock.step = copysign(stepper.controller().first_step(probe, slope, change / probe),
                          clock.stop - clock.t);
  }
};

/// Until a step shows what a column at zero grows to, it is taken to be as large as the others.
struct GuessSizes {
  template <class T>
  COSTATE_HD void operator()(int row, const ErrorScale<T>& scale, Tile<T> y,
                             const Outcome* outcomes, T least) const {
    T largest = least;
    for (int i = 0; i < scale.columns().count; ++i) largest = larger(largest, fabs(y(i, row)));
    scale.start(row, outcomes[row].tightening, largest > 0 ? largest : T(1));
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
  Clocks clocks;

  [[nodiscard]] COSTATE_HD double read(int row, int /*index*/) const {
    return clocks[row].moving() && clocks[row].step != 0 ? 1 / fabs(clocks[row].step) : 0;
  }
  COSTATE_HD void write(int row, const double* largest) const {
    if (*largest > 0) clocks[row].step = copysign(1 / *largest, clocks[row].step);
  }
};

}  // namespace costate::detail
