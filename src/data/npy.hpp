#pragma once

#include <string>
#include <string_view>

#include "data/table.hpp"

namespace costate::program {

bool is_npy(std::string_view bytes);

/// Parses a NumPy array of floats or integers, in either byte order and either memory order.
Table parse_npy(const std::string& source, std::string_view bytes);

}  // namespace costate::program
