#pragma once

#include <costate/dynamics/systems/interpolation.hpp>
#include <costate/sharding/arguments/times.hpp>

#include <utility>
#include <vector>

namespace costate {

/// Inputs that belong to a row and change with time, such as a control or a measured series.
struct Signal {
  /// Strictly ascending. Rows may have knots of their own.
  Times knots;
  /// For each knot, a row for each row of y0 and a column for each channel. A row with fewer knots
  /// than others ignores the later samples.
  std::vector<Matrix<double>> samples;
  Interpolation interpolation = Interpolation::linear;
};

}  // namespace costate
