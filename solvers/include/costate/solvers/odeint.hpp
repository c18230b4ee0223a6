#pragma once

// Our methods as steppers of Boost.Odeint. docs/odeint.md introduces them. A state is a container
// of floats or doubles with `size()` and `operator[]`: a std::vector, a std::array or an Eigen
// vector.

#include <costate/solvers/detail/serial_stepper.hpp>
#include <costate/solvers/dopri5.hpp>

#include <boost/numeric/odeint/stepper/controlled_step_result.hpp>
#include <boost/numeric/odeint/stepper/stepper_categories.hpp>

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

  /// A step reuses the last one's final slope if x and t are unchanged. Call this if the system is
  /// not.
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
    time_ = t;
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
    has_stepped_ = true;
    return {previous_time_, time_};
  }

  /// The state at a time within the last step.
  void calc_state(double t, State& x) {
    if (t == time_) {
      x = current_;
      return;
    }
    detail::require(has_stepped_, "OdeintDenseStepper::calc_state: no step has been taken.");
    core_.interpolate(t, x);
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
  bool has_stepped_ = false;
};

}  // namespace costate
