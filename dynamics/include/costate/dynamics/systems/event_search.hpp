#pragma once

// Looks for events on the dense output of one row's attempt. The first one cuts the row's outputs
// short, and ends its solve with this step.
//
// The dynamics may jump at an event, which spoils the dense output of a step across it. So an
// adaptive step is retried until the one that holds the event is too short for that to matter.

#include <costate/dynamics/solve/outputs.hpp>
#include <costate/dynamics/systems/condition_search.hpp>
#include <costate/solvers/control/first_step.hpp>

namespace costate::detail {

/// A step whose error has been measured, and not yet accepted.
template <class T>
struct Attempt {
  ErrorControl<T> error_control;
  Step<T> step;
  ControllerStates controls;
  Outputs<T> outputs;
};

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
        sides_(attempt.controls[row].notes.sides) {}

  COSTATE_HD void run() {
    const Step<T>& step = attempt_.step;
    const double error = attempt_.error_control.squared_error(TileIndex<double>{0, row_});
    if (step.active(0, row_) == 0 || start_ == end_) return;
    if (!is_finite(error)) return look_for_edge();
    if (error > 1) return;

    const bool rest_ended = find_first();
    const ControllerState control = attempt_.controls[row_];
    const bool faulty = first_.fault != Status::ok;
    const double shorter = faulty ? 0 : better_size(rest_ended);
    if (faulty || shorter > 0) {
      step.active(0, row_) = 0;
      if (!faulty) return attempt_.error_control.controller().retry(control, shorter);
      control.t = first_.root.before;
      return control.fail(first_.fault);
    }
    if (rest_ended && first_.timing != Timing::undeclared) prolong_rest();
    COSTATE_ROLLED
    for (int event = 0; event < Conditions::count; ++event) follow_side(event);
    control.notes.sides = sides_;
    if (first_.root.found) occur();
  }

 private:
  [[nodiscard]] COSTATE_HD ConditionSearch<T, Conditions> condition(int event) const {
    return {conditions_,   event, setting_, *attempt_.error_control.method().scheme,
            attempt_.step, row_};
  }
  [[nodiscard]] COSTATE_HD double elapsed() const {
    return fabs(end_ - setting_.segments[row_].start);
  }
  [[nodiscard]] COSTATE_HD double limit() const {
    return first_.root.found ? first_.root.after : end_;
  }

  /// True if the dynamics ended a condition's rest at zero. Another event in the same step is taken
  /// for the cause of that, and so comes first.
  COSTATE_HD bool find_first() {
    Finding rest_end;
    int rested = Segment::none;
    Sides resting = sides_;
    COSTATE_ROLLED
    for (int event = 0; event < Conditions::count; ++event) {
      const Finding finding = condition(event).until(limit(), sides_.of[event]);
      if (finding.timing == Timing::undeclared) {
        if (rest_end.root.found) continue;
        rest_end = finding;
        rested = event;
        continue;
      }
      resting.of[event] = sides_.of[event];
      if (!finding.root.found) continue;
      if (first_.root.found && fabs(finding.root.after - start_) >= fabs(limit() - start_))
        continue;
      first_ = finding;
      event_ = event;
    }
    if (rested == Segment::none) return false;
    if (first_.root.found) {
      sides_ = resting;
    } else {
      first_ = rest_end;
      event_ = rest_end.root.found ? rested : Segment::none;
    }
    return true;
  }

  /// Columns that stood still have moved only in the stages beyond the event, but the dense output
  /// would spread that over the whole step.
  COSTATE_HD void prolong_rest() const {
    const Step<T>& step = attempt_.step;
    COSTATE_ROLLED
    for (int i = 0; i < step.size; ++i) {
      COSTATE_ROLLED
      for (int stage = 1; stage < step.stages && step.slopes(i, row_) == 0; ++stage) {
        step.state(stage)(i, row_) = step.states(i, row_);
        step.slope(stage)(i, row_) = 0;
      }
    }
  }

  /// The attempt left the domain of the dynamics. Where that ends at an event, no step can cross,
  /// so the event is due once the row is as good as there.
  COSTATE_HD void look_for_edge() const {
    const Step<T>& step = attempt_.step;
    const Outputs<T>& outputs = attempt_.outputs;
    const Segment& segment = setting_.segments[row_];
    const double speed =
        scaled_norm(attempt_.error_control.tolerances(), step.size, row_, step.states, step.slopes);
    const double brief = sqrt(double{epsilon<T>}) * fabs(start_ - segment.start);
    const double near = smaller(brief, 0.1 / speed) + 16 * Controller::resolution(start_);
    COSTATE_ROLLED
    for (int event = 0; event < Conditions::count; ++event) {
      Side& side = attempt_.controls[row_].notes.sides.of[event];
      if (!side.is_away() || conditions_.effect(event) == Effect::switches) continue;
      const Reading now = condition(event).at(start_, step.states, step.slopes);
      const double approach = -side.sign * now.rate;
      if (!condition(event).wants_leaving(side.sign) || fabs(now.value) > near * approach) continue;
      side.phase = Side::Phase::due;
      // The time at which it touches zero with no rate left is far less accurate than the state.
      const Reading first = condition(event).at(segment.start, outputs.state(0), outputs.slope(0));
      if (approach * fabs(start_ - segment.start) < 0.01 * fabs(first.value)) {
        step.active(0, row_) = 0;
        attempt_.controls[row_].fail(Status::slow_edge);
      }
    }
  }

  /// Notes a crossing that was not wanted.
  COSTATE_HD void follow_side(int event) {
    const int side = sign_of(sides_.of[event].sign);
    if (side == 0 || condition(event).wants_leaving(side)) return;
    const bool has_left = event == event_ || side * condition(event)(limit()).value < 0;
    if (has_left) sides_.of[event] = Side::with(-side);
  }

  /// 0 if an Euler step would be as good as this one, and otherwise the step to try instead.
  [[nodiscard]] COSTATE_HD double better_size(bool rest_ended) const {
    if (!first_.root.found && !rest_ended) return 0;
    const Step<T>& step = attempt_.step;
    const Controller& controller = attempt_.error_control.controller();
    const double size = fabs(end_ - start_);
    const double shortest = larger(controller.shortest_step, Controller::resolution(end_));
    if (!controller.adaptive() || size <= 4 * shortest) return 0;
    // Dense output does not show where in the step a rest ended.
    if (rest_ended && size > 1e-6 * elapsed()) return size / 4;
    if (first_.timing == Timing::undeclared) return 0;
    const double bend = size * scaled_norm(attempt_.error_control.tolerances(), step.size, row_,
                                           step.states, step.slope(step.last), step.slopes);
    if (bend <= 1) return 0;
    // A step that rounding keeps from moving the condition would never get there.
    const double least = larger(shortest, condition(event_).blur(first_.root));
    if (size <= 4 * least) return 0;
    const double enough = larger(0.5 * size / sqrt(bend), 2 * least);
    const double distance = fabs(limit() - start_);
    // The controller would stretch a step that is nearly as long back to its stop.
    return distance < 0.9 * enough ? enough : smaller(distance - enough / 2, 0.98 * size);
  }

  COSTATE_HD void occur() const {
    const Root& root = first_.root;
    Segment& segment = setting_.segments[row_];
    segment.event = event_;
    segment.effect = conditions_.effect(event_);
    // Conditions that leave zero together have their events one after another, with one timing.
    const bool is_at_start = fabs(root.before - segment.start) <= 3 * segment.margin;
    segment.timing =
        is_at_start && first_.timing == Timing::condition ? segment.previous : first_.timing;
    segment.before = root.before;
    const double beyond = fabs(condition(event_)(root.after).value);
    segment.residual = larger(beyond, fabs(condition(event_)(root.before).value));
    copy_row(setting_.before_event, conditions_.state_in(setting_), attempt_.step.size, row_);
    if (first_.timing == Timing::condition && start_ != segment.start) back_off(root);
    attempt_.outputs.cut_short(row_, root.after);
    attempt_.controls[row_].stop = end_;
  }

  /// A step can start within rounding of the event, where the dynamics may already take the far
  /// branch. The state before the event then lies a few roundings back along the tangent.
  COSTATE_HD void back_off(const Root& root) const {
    const Step<T>& step = attempt_.step;
    const ConditionSearch<T, Conditions> search = condition(event_);
    const double at_start = search(start_).value;
    const int near_side = -sign_of(search(root.after).value);
    const bool is_clear = root.before != start_ && near_side * search(root.before).value > 0;
    if (is_clear || conditions_.effect(event_) != Effect::switches) return;
    double back = epsilon<T> * (end_ - start_);
    COSTATE_ROLLED
    while (back != 0 && fabs(back) < 1e-3 * elapsed()) {
      place_before(back);
      const double value = search.at(start_, setting_.before_event, step.slopes).value;
      if (near_side * value > larger(near_side * at_start, 0.0)) return place_before(4 * back);
      back *= 2;
    }
    // The condition depends on time alone.
    static_cast<void>(search(root.before));
    copy_row(setting_.before_event, conditions_.state_in(setting_), step.size, row_);
  }

  COSTATE_HD void place_before(double back) const {
    const Step<T>& step = attempt_.step;
    for (int i = 0; i < step.size; ++i)
      setting_.before_event(i, row_) =
          static_cast<T>(step.states(i, row_) - back * step.slopes(i, row_));
  }

  const Conditions& conditions_;
  const Setting<T>& setting_;
  const Attempt<T>& attempt_;
  int row_;
  double start_;
  double end_;
  Sides sides_;
  Finding first_;
  int event_ = Segment::none;
};

}  // namespace costate::detail
