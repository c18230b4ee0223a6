#pragma once

// Compares a gradient with finite differences of the loss, one input at a time.

#include <costate/matrix.hpp>
#include <costate/random.hpp>
#include <costate/sharding/results/gradient_check.hpp>
#include <costate/sharding/arguments/options.hpp>

namespace costate::detail {

struct Differences {
  double step;
  /// How far an evaluation of the loss may be from the true loss.
  double noise;
};

/// Options under which differences of the loss show its derivative and not the solver's error.
/// Fixed steps stay as they are: their loss is smooth already.
template <class T>
Options for_differences(Options options) {
  // Far below the noise that is allowed for: at a kink a step errs by more than it estimates.
  options.rtol = sizeof(T) == 4 ? 1e-7 : 1e-13;
  options.atol = options.rtol;
  options.rtols.clear();
  for (double& atol : options.atols) atol = std::min(atol, options.atol);
  options.shortest_step = 0;
  options.max_steps = std::max(options.max_steps, 1'000'000);
  return options;
}

template <class T>
Differences differences_for(double loss) {
  return {sizeof(T) == 4 ? 1e-2 : 1e-4,
          (sizeof(T) == 4 ? 1e-7 : 1e-11) * std::max(fabs(loss), 1e-3)};
}

/// Adds an entry for one input. The direction is half the gradient's own, which exposes a wrong
/// scale, and half random, which exposes a missing part. `magnitude` is the norm of its values, and
/// `loss_at(shift)` evaluates the loss.
template <class LossAt>
void check_input(GradientCheck& check, std::string name, const Vector<double>& gradient,
                 double magnitude, Differences differences, const LossAt& loss_at) {
  if (gradient.size() == 0) return;
  const Random random = Random(0).stream(check.entries.size());
  Vector<double> direction(gradient.size());
  for (Index i = 0; i < direction.size(); ++i) direction[i] = random.normal(i);
  direction.normalize();
  if (direction.dot(gradient) < 0) direction = -direction;
  direction = (direction + gradient.normalized()).normalized();

  const double claimed = gradient.dot(direction);
  double measured = 0;
  double scale = 0;
  // A step in proportion to the values suits any units. But values that merely happen to be small
  // then move the loss by less than its noise, and need the plain step.
  for (const double h : {differences.step * (magnitude > 0 ? magnitude : 1), differences.step}) {
    measured = (loss_at(h * direction) - loss_at(-h * direction)) / (2 * h);
    const double size = std::max(gradient.norm(), fabs(measured));
    // A gradient far below what differences resolve is judged on the scale that they do.
    const double resolution = 1e3 * differences.noise / h;
    scale = std::max(size, resolution);
    if (size > resolution || h >= differences.step) break;
  }
  const double error = fabs(claimed - measured) / scale;
  check.entries.push_back({std::move(name), claimed, measured, is_finite(error) ? error : 1.0});
}

}  // namespace costate::detail
