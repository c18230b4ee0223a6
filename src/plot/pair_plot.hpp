#pragma once

#include <costate/matrix.hpp>

#include <string>
#include <vector>

namespace costate::program {

/// A PNG with a panel for each pair of columns. Samples lie below the diagonal, the data at the
/// same scales above it, and both marginals on it. `data` may have no rows.
std::string plot_pairs(const Matrix<double>& data, const Matrix<double>& samples,
                       const std::vector<std::string>& names);

}  // namespace costate::program
