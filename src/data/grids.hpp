#pragma once

// The grids to which columns have been rounded.

#include <costate/matrix.hpp>

namespace costate::program {

/// The values `offset + k step` for whole k. A `step` of 0 stands for no grid.
struct Grid {
  double step = 0;
  double offset = 0;
};

/// The coarsest grid of up to six decimals that has all the values.
Grid grid_of(const Vector<double>& values);

/// Whether the first `columns` have so few likely values together that rows would be alike by
/// chance.
bool is_crowded(const Matrix<double>& rows, Index columns);

}  // namespace costate::program
