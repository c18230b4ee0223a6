#pragma once

// Our methods as steppers of Boost.Odeint. docs/odeint.md introduces them. A state is a container
// of floats or doubles with `size()` and `operator[]`: a std::vector, a std::array or an Eigen
// vector.

#include <costate/solvers/methods/dopri5.hpp>
#include <costate/solvers/steps/serial_stepper.hpp>

#include <boost/numeric/odeint/integrate/integrate_const.hpp>
#include <boost/numeric/odeint/stepper/controlled_step_result.hpp>
#include <boost/numeric/odeint/stepper/stepper_categories.hpp>

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>

namespace costate {

struct OdeintOptions {
  Tableau method = dopri5;
  double rtol = 1e-5;
  double atol = 1e-6;
};

namespace detail {

// NOLINTBEGIN(readability-identifier-naming): Odeint's names
template <class State, class Category>
struct OdeintTypes {
  using state_type = State;
  using deriv_type = State;
  using value_type = typename SerialStepper<State>::T;
  using time_type = double;
  using order_type = unsigned short;
  using stepper_category = Category;
};
// NOLINTEND(readability-identifier-naming)

inline const Tableau& with_estimate(const Tableau& method) {
  require(method.embedded_order > 0, "Odeint stepper: ", method.name,
          " has no error estimate. Use an OdeintStepper, or an adaptive method such as dopri5.");
  return method;  // NOLINT(bugprone-return-const-ref-from-parameter): used in the same expression
}

}  // namespace detail

/// Takes the steps that it is told to: Odeint's Stepper, and Error Stepper for an adaptive method.
template <class State>
class OdeintStepper : public detail::OdeintTypes<State, boost::numeric::odeint::error_stepper_tag> {
 public:
  explicit OdeintStepper(const Tableau& method = dopri5) : method_(method), core_(method, 1, 1) {}

  [[nodiscard]] unsigned short order() const { return static_cast<unsigned short>(method_.order); }
  [[nodiscard]] unsigned short stepper_order() const { return order(); }
  [[nodiscard]] unsigned short error_order() const {
    return static_cast<unsigned short>(method_.embedded_order);
  }

  template <class System>
  void do_step(System system, State& x, double t, double dt) {
    core_.take(system, x, t, x, dt, nullptr);
  }
  template <class System>
  void do_step(System system, const State& in, double t, State& out, double dt) {
    core_.take(system, in, t, out, dt, nullptr);
  }
  template <class System>
  void do_step(System system, State& x, double t, double dt, State& error) {
    do_step(std::move(system), x, t, x, dt, error);
  }
  template <class System>
  void do_step(System system, const State& in, double t, State& out, double dt, State& error) {
    detail::with_estimate(method_);
    core_.take(system, in, t, out, dt, &error);
  }

 private:
  Tableau method_;
  detail::SerialStepper<State> core_;
};

/// Odeint's Controlled Stepper, with our step control. A step that cannot succeed throws
/// SolveError.
template <class State>
class OdeintControlledStepper
    : public detail::OdeintTypes<State, boost::numeric::odeint::controlled_stepper_tag> {
 public:
  explicit OdeintControlledStepper(const OdeintOptions& options = {})
      : core_(detail::with_estimate(options.method), options.rtol, options.atol) {}

  template <class System>
  boost::numeric::odeint::controlled_step_result try_step(System system, State& x, double& t,
                                                          double& dt) {
    const bool accepted = core_.attempt(system, x, t, dt, /*dense=*/false);
    return accepted ? boost::numeric::odeint::success : boost::numeric::odeint::fail;
  }

  /// Makes step control forget the earlier steps.
  void reset() { core_.forget(); }

 private:
  detail::SerialStepper<State> core_;
};

/// Odeint's Dense Output Stepper.
template <class State>
class OdeintDenseStepper
    : public detail::OdeintTypes<State, boost::numeric::odeint::dense_output_stepper_tag> {
 public:
  explicit OdeintDenseStepper(const OdeintOptions& options = {})
      : core_(detail::with_estimate(options.method), options.rtol, options.atol) {}

  void initialize(const State& x, double t, double dt) {
    current_ = x;
    time_ = previous_time_ = t;
    step_ = dt;
    core_.forget();
  }

  /// Takes one accepted step, and returns the times of its ends.
  template <class System>
  std::pair<double, double> do_step(System system) {
    previous_ = current_;
    previous_time_ = time_;
    bool accepted = false;
    while (!accepted) accepted = core_.attempt(system, current_, time_, step_, /*dense=*/true);
    return {previous_time_, time_};
  }

  /// The state at a time within the last step.
  void calc_state(double t, State& x) {
    // Odeint's loops take times that differ by a rounding for equal.
    const double slack = detail::Controller::resolution(1 + std::abs(t));
    detail::require(t >= std::min(previous_time_, time_) - slack &&
                        t <= std::max(previous_time_, time_) + slack,
                    "OdeintDenseStepper::calc_state: t = ", t, " is outside the last step, from ",
                    previous_time_, " to ", time_, ". Call do_step until it is reached.");
    if (t == time_ || previous_time_ == time_) {
      x = current_;
    } else {
      core_.interpolate(t, x);
    }
  }

  [[nodiscard]] const State& current_state() const { return current_; }
  [[nodiscard]] double current_time() const { return time_; }
  [[nodiscard]] double current_time_step() const { return step_; }
  [[nodiscard]] const State& previous_state() const { return previous_; }
  [[nodiscard]] double previous_time() const { return previous_time_; }

 private:
  detail::SerialStepper<State> core_;
  State current_{};
  State previous_{};
  double time_ = 0;
  double previous_time_ = 0;
  double step_ = 0;
};

namespace detail {

template <class Given>
using Unwrapped = typename boost::numeric::odeint::unwrap_reference<Given>::type;

template <class Given>
concept OurDenseStepper =
    std::same_as<Unwrapped<Given>, OdeintDenseStepper<typename Unwrapped<Given>::state_type>>;

struct NoStepLimit {
  void operator()() const {}
  void reset() const {}
};

}  // namespace detail
}  // namespace costate

// Odeint's own loop asks a dense stepper for the last state without stepping as far, and over a
// span of one dt without any step. No stepper can answer that, so these overloads take its place.
namespace boost::numeric::odeint {

template <class Stepper, class System, class State, class Time, class Observer, class Checker>
  requires costate::detail::OurDenseStepper<Stepper>
std::size_t integrate_const(Stepper stepper, System system, State& start_state, Time start_time,
                            Time end_time, Time dt, Observer observer, Checker checker) {
  costate::detail::Unwrapped<Stepper>& dense = stepper;
  costate::detail::Unwrapped<Observer>& observe = observer;
  costate::detail::Unwrapped<Checker>& check = checker;
  costate::detail::require(dt != 0,
                           "integrate_const: dt is 0. Give the time between observations.");
  dense.initialize(start_state, start_time, dt);
  observe(start_state, start_time);
  std::size_t steps = 0;
  for (std::size_t count = 1;; ++count) {
    const Time t = start_time + static_cast<Time>(count) * dt;
    if (!detail::less_eq_with_sign(t, end_time, dt)) return steps;
    for (; detail::less_with_sign<double>(dense.current_time(), t, dt); ++steps) {
      const double remaining =
          (dt > 0 ? std::max(t, end_time) : std::min(t, end_time)) - dense.current_time();
      if (std::abs(dense.current_time_step()) > std::abs(remaining))
        dense.initialize(dense.current_state(), dense.current_time(), remaining);
      dense.do_step(system);
      check();
    }
    dense.calc_state(t, start_state);
    observe(start_state, t);
    check.reset();
  }
}

template <class Stepper, class System, class State, class Time, class Observer>
  requires costate::detail::OurDenseStepper<Stepper>
std::size_t integrate_const(Stepper stepper, System system, State& start_state, Time start_time,
                            Time end_time, Time dt, Observer observer) {
  return integrate_const(std::move(stepper), std::move(system), start_state, start_time, end_time,
                         dt, std::move(observer), costate::detail::NoStepLimit());
}

template <class Stepper, class System, class State, class Time>
  requires costate::detail::OurDenseStepper<Stepper>
std::size_t integrate_const(Stepper stepper, System system, State& start_state, Time start_time,
                            Time end_time, Time dt) {
  return integrate_const(std::move(stepper), std::move(system), start_state, start_time, end_time,
                         dt, null_observer());
}

}  // namespace boost::numeric::odeint
