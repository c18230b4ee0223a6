#pragma once

// Jumps, the knots of a signal and events cut the solve of a row into segments, on each of which
// the dynamics are smooth.

#include <costate/solvers/control/controller.hpp>

namespace costate::detail {

enum class Effect : std::uint8_t { none, stops, changes, switches };

/// Stands in for an infinite end time, which -ffast-math does not allow.
inline constexpr double endless_time = 1e300;

COSTATE_HD inline bool is_endless(double t) { return fabs(t) >= endless_time; }

/// What the time of an event moves with.
enum class Timing : std::uint8_t {
  condition,
  start,       // Its condition was at zero when the segment started, and left at once.
  undeclared,  // Its condition rested at zero, until the dynamics set it moving within the segment.
};

struct Segment {
  static constexpr int none = -1;

  double origin = 0;  // The first and last times of the whole solve.
  double end = 0;
  double start = 0;
  double stop = 0;  // Where it ends, unless an event comes first.
  /// The dynamics see times that are this far inside, so they take this segment's side of a jump.
  double margin = 0;
  /// The piece of the signal.
  double knot = 0;
  double width = 1;
  int piece = 0;
  int jump = none;            // The declared jump at `stop`.
  bool signal_jumps = false;  // There too.
  int steps = 0;              // If they are fixed.
  bool follows_discontinuity = false;
  Timing previous = Timing::condition;  // Of the event before it.
  Sides sides;

  // The event that ended it.
  int event = none;
  Effect effect = Effect::none;
  Timing timing = Timing::condition;
  double before = 0;    // The last time at which its condition had not crossed.
  double residual = 0;  // How far from zero the condition is, then and at the event.

  /// The length of the whole solve. One with no end has lasted until `now`.
  [[nodiscard]] COSTATE_HD double span(double now) const {
    return fabs((is_endless(end) ? now : end) - origin);
  }

  [[nodiscard]] COSTATE_HD double inside(double t) const {
    const double earliest = smaller(start, stop) + margin;
    const double latest = larger(start, stop) - margin;
    return earliest > latest ? start + (stop - start) / 2 : smaller(larger(t, earliest), latest);
  }
};

}  // namespace costate::detail
