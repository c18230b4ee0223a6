#pragma once

// Jumps, the knots of a signal, scheduled changes and events cut the solve of a row into segments,
// on each of which the dynamics are smooth.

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

/// With the state, all that it takes to solve a segment again.
struct SegmentStart {
  double t = 0;
  double shift = 0;  // The tangent of t.
  int first_output = 1;
  int events = 0;  // So far.
  int change = 0;  // The next scheduled one.
  Effect cause =
      Effect::none;  // Of the discontinuity before it. A declared jump counts as a switch.
  Sides sides;
  Timing timing = Timing::condition;  // Of that discontinuity.
  bool is_smooth = false;             // That was a scheduled change, and nothing else.
};

struct Segment {
  static constexpr int none = -1;

  double origin = 0;  // The first and last times of the whole solve.
  double end = 0;
  double start = 0;
  double stop = 0;  // Where it ends, unless an event comes first.
  /// The dynamics see times that are this far inside, so they take this segment's side of a jump.
  double margin = 0;
  /// A scheduled change alone declares no jump. At the start after one, the dynamics see the time
  /// at which the segment before ended, so that no jump hides between the two.
  bool smooth_at_start = false;
  /// The piece of the signal.
  double knot = 0;
  double width = 1;
  int piece = 0;
  int jump = none;            // The declared jump at `stop`.
  bool signal_jumps = false;  // There too.
  int change = none;          // The scheduled change there.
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

  // In a tangent solve, the tangents of the times at which it starts and ends.
  double start_shift = 0;
  double end_shift = 0;

  /// Whether the time at which it ends moves with the condition of an event.
  [[nodiscard]] COSTATE_HD bool follows_condition() const {
    return event != none && timing == Timing::condition;
  }

  /// With more than one, the share of each in the derivative by `stop` cannot be told.
  [[nodiscard]] COSTATE_HD int discontinuities_at_stop() const {
    return (jump != none ? 1 : 0) + (signal_jumps ? 1 : 0) + (change != none ? 1 : 0);
  }

  /// Whether it ends at `t` with a scheduled change, and nothing else.
  [[nodiscard]] COSTATE_HD bool ends_at_change(double t) const {
    return t == stop && event == none && change != none && discontinuities_at_stop() == 1;
  }

  /// The length of the whole solve. One with no end has lasted until `now`.
  [[nodiscard]] COSTATE_HD double span(double now) const {
    return fabs((is_endless(end) ? now : end) - origin);
  }

  [[nodiscard]] COSTATE_HD double inside(double t) const {
    if (smooth_at_start && t == start) return start - copysign(margin, end - origin);
    const double earliest = smaller(start, stop) + margin;
    const double latest = larger(start, stop) - margin;
    return earliest > latest ? start + (stop - start) / 2 : smaller(larger(t, earliest), latest);
  }
};

}  // namespace costate::detail
