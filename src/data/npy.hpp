#pragma once

#include <costate/matrix.hpp>

#include <string>
#include <string_view>

namespace costate::program {

bool is_npy(std::string_view bytes);

/// Parses a NumPy array of floats or integers with one or two dimensions, in either byte order
/// and either memory order. One dimension is a column.
Matrix<double> parse_npy(const std::string& source, std::string_view bytes);

}  // namespace costate::program
