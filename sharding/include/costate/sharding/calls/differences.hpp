#pragma once

// Compares a gradient with finite differences of the loss, one input at a time.

#include <costate/matrix.hpp>
#include <costate/random.hpp>
#include <costate/sharding/arguments/options.hpp>
#include <costate/sharding/results/gradient_check.hpp>

#include <algorithm>
#include <functional>
#include <vector>

namespace costate::detail {

struct Differences {
  double step;
  /// How far an evaluation of the loss may be from the true loss, as a share of it.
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
inline constexpr Differences differences_for =
    sizeof(T) == 4 ? Differences{1e-2, 1e-7} : Differences{1e-4, 1e-11};

/// Moves values while it lives.
template <class T>
class Shifted {
 public:
  Shifted(T* values, const Vector<double>& by)
      : values_(values), saved_(values, values + (values != nullptr ? by.size() : 0)) {
    for (std::size_t i = 0; i < saved_.size(); ++i) values[i] += static_cast<T>(by.data()[i]);
  }
  Shifted(const Shifted&) = delete;
  Shifted& operator=(const Shifted&) = delete;
  ~Shifted() { std::ranges::copy(saved_, values_); }

 private:
  T* values_;
  std::vector<T> saved_;
};

/// Compares claimed derivatives with differences of an objective, which is a function that
/// evaluates the loss from wherever its inputs lie.
class GradientChecker {
 public:
  /// `loss` is the objective's value. A small one is evaluated again, for its second differences.
  GradientChecker(std::function<double()> objective, double loss, Differences differences)
      : objective_(std::move(objective)),
        loss_(fabs(loss) < small_loss ? objective_() : loss),
        differences_(differences) {}

  /// Adds an entry for the input at `values`, which it moves and puts back, together with the
  /// caller's own copy if there is one. `magnitude` is the norm of the values.
  template <class Derived, class U, class Own = U>
  void check(std::string name, const Eigen::MatrixBase<Derived>& gradient, U* values,
             double magnitude = 1, Own* own = nullptr) {
    compare(std::move(name), gradient.template reshaped<Eigen::RowMajor>().template cast<double>(),
            magnitude, [&](const Vector<double>& by) {
              const Shifted<U> shifted(values, by);
              const Shifted<Own> shifted_own(own, by);
              return objective_();
            });
  }

  void set_step(double step) { differences_.step = step; }
  [[nodiscard]] const GradientCheck& result() const { return result_; }

 private:
  static constexpr double small_loss = 1e-3;

  /// The direction is half the gradient's own, which exposes a wrong scale, and half random, which
  /// exposes a missing part.
  void compare(std::string name, const Vector<double>& gradient, double magnitude,
               const std::function<double(const Vector<double>&)>& loss_at) {
    if (gradient.size() == 0) return;
    const Random random = Random(0).stream(result_.entries.size());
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
    for (const double h :
         {differences_.step * (magnitude > 0 ? magnitude : 1), differences_.step}) {
      const double ahead = loss_at(h * direction);
      const double behind = loss_at(-h * direction);
      measured = (ahead - behind) / (2 * h);
      // A small loss may be the difference of large terms. Their noise shows in its second
      // difference.
      const double noise =
          std::max(differences_.noise * fabs(loss_),
                   std::min(differences_.noise * small_loss, 4 * fabs(ahead + behind - 2 * loss_)));
      const double size = std::max(gradient.norm(), fabs(measured));
      // A gradient far below what differences resolve is judged on the scale that they do.
      const double resolution = 1e3 * noise / h;
      scale = std::max(size, resolution);
      if (size > resolution || h >= differences_.step) break;
    }
    const double error = claimed == measured ? 0 : fabs(claimed - measured) / scale;
    result_.entries.push_back({std::move(name), claimed, measured, is_finite(error) ? error : 1.0});
  }

  std::function<double()> objective_;
  double loss_;
  Differences differences_;
  GradientCheck result_;
};

}  // namespace costate::detail
