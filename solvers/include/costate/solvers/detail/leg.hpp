#pragma once

// Jumps, the knots of a signal and events cut the solve of a row into legs, on each of which the
// dynamics are smooth.

#include <costate/solvers/detail/controller.hpp>

namespace costate::detail {

enum class Effect : std::uint8_t { none, stops, changes, switches };

/// Stands in for an infinite end time, which -ffast-math does not allow.
inline constexpr double endless_time = 1e300;

COSTATE_HD inline bool is_endless(double t) { return fabs(t) >= endless_time; }

struct Leg {
  static constexpr int none = -1;

  double origin = 0;  // The first and last times of the whole solve.
  double end = 0;
  double start = 0;
  double stop = 0;  // Where it ends, unless an event comes first.
  /// The dynamics see times that are this far inside, so they take this leg's side of a jump.
  double margin = 0;
  /// The piece of the signal.
  double knot = 0;
  double width = 1;
  int piece = 0;
  int jump = none;            // The declared jump at `stop`.
  bool signal_jumps = false;  // There too.
  int steps = 0;              // If they are fixed.
  Sides sides;

  // The event that ended it.
  int event = none;
  Effect effect = Effect::none;
  double before = 0;    // The last time at which its condition had not crossed.
  double residual = 0;  // How far from zero the condition is, then and at the event.

  [[nodiscard]] COSTATE_HD double inside(double t) const {
    const double earliest = smaller(start, stop) + margin;
    const double latest = larger(start, stop) - margin;
    return earliest > latest ? start + (stop - start) / 2 : smaller(larger(t, earliest), latest);
  }
};

}  // namespace costate::detail
