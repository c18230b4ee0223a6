#pragma once

// Follows one condition along the dense output of one row's attempt, to its first event.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/systems/crossing.hpp>
#include <costate/solvers/roots/root_search.hpp>
#include <costate/solvers/steps/step.hpp>

namespace costate::detail {

COSTATE_HD inline int sign_of(double value) { return (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0); }

/// An event, or a fault of its condition. Either counts only if nothing comes before it. The end of
/// a rest has an undeclared timing, even if it is no event.
struct Finding {
  Root root;
  Timing timing = Timing::condition;
  Status fault = Status::ok;
};

/// `Conditions` has `count`, `crossing(event)`, `effect(event)`, and `read(event, row, t,
/// setting)`, which takes the state and its slope from `state_in(setting)` and `slope_in(setting)`,
/// or from two more arguments.
template <class T, class Conditions>
class ConditionSearch {
 public:
  COSTATE_HD ConditionSearch(const Conditions& conditions, int event, const Setting<T>& setting,
                             const Scheme<T>& scheme, const Step<T>& step, int row)
      : conditions_(conditions),
        setting_(setting),
        scheme_(scheme),
        step_(step),
        event_(event),
        row_(row),
        start_(step.start(row)),
        end_(step.end(row)) {}

  /// Leaves the state at `t` in `state_in(setting)`.
  COSTATE_OUTLINED COSTATE_HD Reading operator()(double t) const {
    step_.interpolate(scheme_, row_, t, conditions_.state_in(setting_),
                      conditions_.slope_in(setting_));
    return along_step(conditions_.read(event_, row_, t, setting_));
  }

  [[nodiscard]] COSTATE_HD bool wants_leaving(int side) const {
    return conditions_.crossing(event_) != (side > 0 ? Crossing::rising : Crossing::falling);
  }

  /// Searches as far as `limit`. `known` is the condition's entry in Sides, and becomes the side
  /// that it starts on.
  COSTATE_HD Finding until(double limit, Side& known) const {
    if (known.phase == Side::Phase::due) return {at_once()};
    if (known.is_away()) return first_wanted(known.sign, limit);
    const Reading first = (*this)(start_);
    if (!is_finite(first.value)) return {at_once(), Timing::condition, Status::non_finite_event};
    if (known.sign == 0 && first.value == 0) return from_zero(first, limit, known);
    int side = sign_of(known.sign == 0 ? first.value : first.rate);
    // It has just had its event. Only a change can have kept it from going on across.
    if (side == 0) side = is_switch() ? -known.sign : +known.sign;
    known = Side::with(side);
    return first_wanted(side, limit);
  }

  /// A reading that needs no dense output.
  [[nodiscard]] COSTATE_HD Reading at(double t, Tile<T> y, Tile<T> slope) const {
    return along_step(conditions_.read(event_, row_, t, setting_, y, slope));
  }

  /// How long the condition takes, at its rate, to change as much as it does across a root. It is
  /// brief, unless the root is blurred by rounding or the condition jumps.
  [[nodiscard]] COSTATE_HD double blur(const Root& root) const {
    const Reading before = (*this)(root.before);
    const Reading after = (*this)(root.after);
    const double change = fabs(after.value - before.value);
    const double rate = larger(fabs(before.rate), fabs(after.rate));
    if (change == 0) return 0;
    return rate > 0 ? change / rate : largest_finite<double>;
  }

 private:
  [[nodiscard]] COSTATE_HD const Segment& segment() const { return setting_.segments[row_]; }
  [[nodiscard]] COSTATE_HD bool is_switch() const {
    return conditions_.effect(event_) == Effect::switches;
  }
  [[nodiscard]] COSTATE_HD Reading along_step(Reading reading) const {
    return {reading.value, end_ > start_ ? reading.rate : -reading.rate};
  }

  /// A little after the start.
  [[nodiscard]] COSTATE_HD double soon(double distance) const {
    const double least = larger(distance, Controller::resolution(start_));
    return least < fabs(end_ - start_) ? start_ + copysign(least, end_ - start_) : end_;
  }
  [[nodiscard]] COSTATE_HD Root at_once() const { return {true, start_, soon(0)}; }

  /// Whatever stays across zero for a hundredth of the span holds a sample.
  [[nodiscard]] COSTATE_OUTLINED COSTATE_HD Root search(int side, double from, double limit) const {
    return RootSearch<const ConditionSearch>(*this, side, from)
        .until(limit, segment().span(end_) / 128);
  }

  /// Of two crossings in a row, one is wanted.
  [[nodiscard]] COSTATE_HD Finding first_wanted(int side, double limit) const {
    for (double from = start_;; side = -side) {
      const Root root = search(side, from, limit);
      if (!root.found) return {at_last_time(side, from, limit)};
      const Reading after = (*this)(root.after);
      if (!is_finite(after.value)) return {root, Timing::condition, Status::non_finite_event};
      if (after.rests() || (wants_leaving(side) && jumps(root)))
        return {root, Timing::condition, Status::abrupt_condition};
      if (wants_leaving(side)) return {root};
      from = root.after;
    }
  }

  /// A condition that is zero at the last time has its event, though it never gets across. A
  /// scheduled change there comes first, and no step follows that.
  [[nodiscard]] COSTATE_HD Root at_last_time(int side, double from, double limit) const {
    if (limit != segment().end || segment().change != Segment::none) return {};
    if (!wants_leaving(side) || is_switch()) return {};
    const Reading last = (*this)(limit);
    const double brief = 2 * Controller::resolution(fabs(limit) + segment().span(limit));
    if (side * last.rate >= 0 || side * last.value > brief * fabs(last.rate)) return {};
    const bool has_room = 4 * brief < fabs(limit - from);
    return {has_room, limit - copysign(4 * brief, end_ - start_), limit};
  }

  /// Rounding makes small jumps too, so the rate must fail to explain it even in a long time.
  [[nodiscard]] COSTATE_HD bool jumps(const Root& root) const {
    return blur(root) > segment().span(end_) / 100 + 2 * fabs(root.after - root.before);
  }

  /// Leaving zero is the event of a switch, and of a condition that is directed that way.
  [[nodiscard]] COSTATE_HD bool fires_toward(int heading) const {
    return is_switch() || !wants_leaving(heading);
  }

  /// Returns the side from which it must be searched.
  COSTATE_HD int head_for(int heading, Side& known) const {
    const int side = fires_toward(heading) ? -heading : heading;
    known = Side::with(side);
    return side;
  }
  COSTATE_HD static int heading_of(Reading reading) {
    return sign_of(reading.value != 0 ? reading.value : reading.rate);
  }

  COSTATE_HD Finding from_zero(Reading first, double limit, Side& known) const {
    const bool is_late = start_ != segment().start;
    const double share = is_late ? 1e-9 : 1e-3;
    const Reading next = first.rate != 0 ? first : (*this)(soon(share * fabs(end_ - start_)));
    // Without a rate, it is still at rest or has jumped.
    if (next.rate == 0) return from_flat(limit, known);
    if (is_late) {
      // The dense output of the step in which a rest ends may swing either way at first.
      const int heading = heading_of((*this)(end_));
      if (heading == 0) return {};
      head_for(heading, known);
      return {{fires_toward(heading), start_, end_}, Timing::undeclared};
    }
    const int heading = heading_of(next);
    Finding finding = first_wanted(head_for(heading, known), limit);
    // Only an initial state can move a crossing that is already under way.
    if (fires_toward(heading) &&
        (first.rate == 0 || is_switch() || segment().follows_discontinuity))
      finding.timing = Timing::start;
    return finding;
  }

  /// Dense output is a polynomial, so it is not the state that leaves zero in mid-step. The
  /// condition is clipped, or is a step function, or rounding has hidden how the segment starts.
  COSTATE_HD Finding from_flat(double limit, Side& known) const {
    const Root down = search(1, start_, limit);
    const Root up = search(-1, start_, down.found ? down.after : limit);
    const Root root = up.found ? up : down;
    if (!root.found) return {};
    const int heading = up.found ? 1 : -1;
    const bool is_ignored = !fires_toward(heading) && start_ != segment().start;
    if (jumps(root) || is_ignored) return {root, Timing::condition, Status::abrupt_condition};
    return first_wanted(head_for(heading, known), limit);
  }

  const Conditions& conditions_;
  const Setting<T>& setting_;
  const Scheme<T>& scheme_;
  const Step<T>& step_;
  int event_;
  int row_;
  double start_;
  double end_;
};

}  // namespace costate::detail
