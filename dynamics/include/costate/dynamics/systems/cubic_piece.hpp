#pragma once

#include <costate/config.hpp>

namespace costate::detail {

/// The polynomial between two knots, in the fraction s of the way from the first to the second:
/// start + c1 s + c2 s^2 + c3 s^3. It is a straight line until an end is bent.
template <class N>
struct CubicPiece {
  N start;
  N rise;
  N slopes[2];  // At both ends, by s.

  COSTATE_HD CubicPiece(const N& from, const N& to)
      : start(from), rise(to - from), slopes{rise, rise} {}

  /// Gives an end the slope of the parabola that also spans the neighbouring piece there.
  COSTATE_HD void bend(int end, const N& width, const N& neighbour_width, const N& neighbour_rise) {
    slopes[end] +=
        width / (width + neighbour_width) * (neighbour_rise * width / neighbour_width - rise);
  }

  /// That of s to this power.
  [[nodiscard]] COSTATE_HD N coefficient(int power) const {
    if (power < 2) return power == 0 ? start : slopes[0];
    const N early = slopes[0] - rise;
    const N both = early + (slopes[1] - rise);
    return power == 2 ? -(early + both) : both;
  }
};

}  // namespace costate::detail
