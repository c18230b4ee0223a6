#pragma once

// Looks for events on the dense output of one row's attempt. The first one cuts the row's outputs
// short, and ends its solve with this step.
//
// The dynamics may jump at an event, which spoils the dense output of a step across it. So an
// adaptive step is retried until the one that holds the event is too short for that to matter.

#include <costate/solvers/crossing.hpp>
#include <costate/solvers/detail/first_step.hpp>
#include <costate/solvers/detail/outputs.hpp>
#include <costate/solvers/detail/root_search.hpp>

namespace costate::detail {

/// A step whose error has been measured, and not yet judged.
template <class T>
struct Attempt {
  Stepper<T> stepper;
  Step<T> step;
  Clocks clocks;
  Outputs<T> outputs;
};

COSTATE_HD inline int sign_of(double value) { return (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0); }

/// `Conditions` has `count`, `crossing(event)`, `effect(event)`, and `read(event, row, t,
/// setting)`, which takes the state and its slope from `state_in(setting)` and `slope_in(setting)`.
template <class T, class Conditions>
class EventSearch {
 public:
  COSTATE_HD EventSearch(const Conditions& conditions, const Setting<T>& setting,
                         const Attempt<T>& attempt, int row)
      : conditions_(conditions),
        setting_(setting),
        attempt_(attempt),
        row_(row),
        start_(attempt.step.start(row)),
        end_(attempt.step.end(row)),
        sides_(attempt.clocks[row].notes.sides) {}

  COSTATE_HD void run() {
    const Step<T>& step = attempt_.step;
    const double error = attempt_.stepper.squared_error(Site<double>{0, row_});
    if (step.active(0, row_) == 0 || !is_finite(error) || error > 1 || start_ == end_) return;

    Root first{false, end_, end_};
    int event = Leg::none;
    COSTATE_ROLLED
    for (event_ = 0; event_ < Conditions::count; ++event_) {
      const Root root = settle_side() ? at_once() : first_wanted(first.after);
      if (!root.found || (first.found && fabs(root.after - start_) >= fabs(first.after - start_)))
        continue;
      first = root;
      event = event_;
    }

    const Clock clock = attempt_.clocks[row_];
    const double shorter = first.found ? better_size(first.after) : 0;
    if (faulty_ || shorter > 0) {
      step.active(0, row_) = 0;
      return faulty_ ? clock.fail(Status::non_finite_event)
                     : attempt_.stepper.controller().retry(clock, shorter);
    }
    COSTATE_ROLLED
    for (event_ = 0; event_ < Conditions::count; ++event_) follow_side(first, event);
    clock.notes.sides = sides_;
    if (first.found) occur(event, first);
  }

  /// The gauge of the present event.
  COSTATE_OUTLINED COSTATE_HD Reading operator()(double t) {
    attempt_.step.interpolate(*attempt_.stepper.method().scheme, row_, t,
                              conditions_.state_in(setting_), conditions_.slope_in(setting_));
    const Reading reading = conditions_.read(event_, row_, t, setting_);
    faulty_ = faulty_ || !is_finite(reading.value);
    return {reading.value, end_ > start_ ? reading.rate : -reading.rate};
  }

 private:
  [[nodiscard]] COSTATE_HD bool wants_leaving(int side) const {
    return conditions_.crossing(event_) != (side > 0 ? Crossing::rising : Crossing::falling);
  }

  [[nodiscard]] COSTATE_HD Root at_once() const {
    const double soon = Controller::resolution(start_);
    return {true, start_,
            soon < fabs(end_ - start_) ? start_ + copysign(soon, end_ - start_) : end_};
  }

  /// A condition that starts at zero is on the side that it is heading for. True if its event is
  /// due.
  COSTATE_HD bool settle_side() {
    std::int8_t& known = sides_.of[event_];
    if (known % 2 != 0) return known % 3 == 0;
    const Reading reading = (*this)(start_);
    int side = known == 0 ? sign_of(reading.value) : 0;
    if (side == 0) side = sign_of(reading.rate);
    if (side == 0) side = known / 2;
    if (side == 0 && wants_leaving(1) != wants_leaving(-1)) side = wants_leaving(1) ? 1 : -1;
    if (side == 0) side = sign_of((*this)(start_ + (end_ - start_) / 1024).value);
    known = static_cast<std::int8_t>(side);
    return false;
  }

  /// Of two crossings in a row, one is wanted.
  COSTATE_HD Root first_wanted(double limit) {
    int side = sign_of(sides_.of[event_]);
    Root root{side != 0, start_, start_};
    for (; root.found; side = -side) {
      root = RootSearch<EventSearch>(*this, side, root.after).until(limit);
      if (wants_leaving(side)) break;
    }
    return root;
  }

  /// Notes a crossing that was not wanted.
  COSTATE_HD void follow_side(const Root& first, int event) {
    const int side = sign_of(sides_.of[event_]);
    if (wants_leaving(side)) return;
    const bool has_left = event_ == event || side * (*this)(first.after).value < 0;
    if (has_left) sides_.of[event_] = static_cast<std::int8_t>(-side);
  }

  /// 0 if an Euler step would be as good as this one, and otherwise the step to try instead.
  [[nodiscard]] COSTATE_HD double better_size(double root) const {
    const Step<T>& step = attempt_.step;
    const Controller& controller = attempt_.stepper.controller();
    const double size = fabs(end_ - start_);
    const double shortest = larger(controller.shortest_step, Controller::resolution(end_));
    if (!controller.adaptive() || size <= 4 * shortest) return 0;
    const double bend = size * scaled_norm(attempt_.stepper.tolerances(), step.size, row_,
                                           step.states, step.slope(step.last), step.slopes);
    if (bend <= 1) return 0;
    const double enough = larger(0.5 * size / sqrt(bend), 2 * shortest);
    const double distance = fabs(root - start_);
    // The controller would stretch a step that is nearly as long back to its stop.
    return distance < 0.9 * enough ? enough : smaller(distance - enough / 2, 0.98 * size);
  }

  COSTATE_HD void occur(int event, const Root& root) {
    event_ = event;
    Leg& leg = setting_.legs[row_];
    leg.event = event;
    leg.effect = conditions_.effect(event);
    leg.before = root.before;
    const double beyond = fabs((*this)(root.after).value);
    leg.residual = larger(beyond, fabs((*this)(root.before).value));
    copy_row(setting_.before_event, conditions_.state_in(setting_), attempt_.step.size, row_);
    attempt_.outputs.cut_short(row_, root.after);
    attempt_.clocks[row_].stop = end_;
  }

  const Conditions& conditions_;
  const Setting<T>& setting_;
  const Attempt<T>& attempt_;
  int row_;
  double start_;
  double end_;
  Sides sides_;
  int event_ = 0;
  bool faulty_ = false;
};

}  // namespace costate::detail
