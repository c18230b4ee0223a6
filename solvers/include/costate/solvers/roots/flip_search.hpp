#pragma once

// Finds the times in a step at which a comparison changes its outcome, in order. The caller scans
// the interval from `from` to `to`, and reports what it found.

#include <costate/solvers/control/controller.hpp>

namespace costate::detail {

struct FlipSearch {
  double start = 0;
  double limit = 0;
  double finest = 0;  // An interval this narrow is not split.
  double from = 0;    // All before it is known.
  double to = 0;
  double bracket = 0;  // A flip lies between `from` and here, if they differ.
  double margin = 0;   // The least share of an interval that is allowed for the secant's error.
  double first_flip = 0;
  double jump = 0;
  double jump_slack = 0;
  int flips = 0;
  int scans = 0;
  int expected = 0;   // 1 if the secant puts the flip in the interval, and -1 if beyond it.
  int column = -1;    // The last that has been looked at for running through zero.
  bool dips = false;  // A denominator does, within the whole step.
  bool has_jump = false;
  bool may_hide = false;    // A comparison may change and change back within the whole step.
  bool ends_agree = false;  // No comparison differs between the ends of the whole step.

  FlipSearch() = default;
  COSTATE_HD FlipSearch(double first, double last)
      : start(first),
        limit(last),
        finest(Controller::resolution(fabs(first) + fabs(last))),
        from(first),
        to(last),
        bracket(first) {}

  [[nodiscard]] COSTATE_HD double width() const { return fabs(to - from); }
  [[nodiscard]] COSTATE_HD bool is_whole() const { return from == start && to == limit; }
  [[nodiscard]] COSTATE_HD bool is_over() const { return from == limit; }

  COSTATE_HD void halve_limit() { to = limit = start + (limit - start) / 2; }

  /// Chooses the next interval, given Found::flip and Found::open of this one. True if this one
  /// is a flip, as narrow as it gets.
  COSTATE_HD bool narrow(double flip, bool is_open) {
    const bool has_flip = flip != 0;
    if (expected == (has_flip ? -1 : 1)) margin = larger(8 * margin, 0.02);
    expected = 0;
    if (width() <= finest && has_flip) return true;
    if (has_flip) {
      split_near(2 - flip);
    } else if (is_open && width() > finest) {
      to = from + (to - from) / 2;
    } else {
      move_on();
    }
    return false;
  }

  COSTATE_HD void pass_flip() {
    if (flips++ == 0) first_flip = to;
    pass();
  }

  /// Goes on from the end of the interval.
  COSTATE_HD void pass() {
    from = bracket = to;
    to = limit;
    margin = 0;
  }

  COSTATE_HD void note_jump(double slack) {
    jump_slack = slack;
    has_jump = true;
    jump = from;
  }

 private:
  [[nodiscard]] COSTATE_HD bool has_bracket() const {
    return fabs(bracket - start) > fabs(from - start);
  }

  /// The split is moved toward the middle, so the flip falls in the smaller part, and the interval
  /// shrinks from both ends.
  COSTATE_HD void split_near(double fraction) {
    const double shift = larger(larger(smaller(0.05, width() / fabs(limit - start)), margin),
                                0.5 * finest / width());
    expected = fraction < 0.5 ? 1 : -1;
    const double split =
        fraction < 0.5 ? smaller(fraction + shift, 0.5) : larger(fraction - shift, 0.5);
    bracket = to;
    to = from + split * (to - from);
  }

  COSTATE_HD void move_on() {
    const double passed = to - from;
    from = to;
    const double doubled = fabs(limit - from) <= 2 * fabs(passed) ? limit : from + 2 * passed;
    to = has_bracket() ? bracket : doubled;
  }
};

}  // namespace costate::detail
