#pragma once

#include "data/input.hpp"
#include "data/table.hpp"

namespace costate::program {

bool is_npy(Input& input);

/// Parses a NumPy array of floats or integers, in either byte order and either memory order.
Table parse_npy(Input& input);

}  // namespace costate::program
