#pragma once

#include <costate/matrix.hpp>

#include <vector>

#include "plot/axes.hpp"

namespace costate::program {

/// The bin of `value` among `bins` along an axis, or -1.
Index bin_of(const Axis& axis, double value, Index bins);

/// The outline of a histogram, as a density.
std::vector<CurvePoint> histogram(const Axis& axis, const Vector<double>& values, Index bins = 60);

}  // namespace costate::program
