#pragma once

#include <string>
#include <vector>

#include "data/input.hpp"
#include "data/table.hpp"

namespace costate::program {

bool is_zip(Input& input);

/// Reads the only array of a NumPy archive, or puts those that are `wanted` side by side. The
/// columns of several arrays are named after them: `a`, or `a1`, `a2` and so on.
Table parse_npz(Input& input, const std::vector<std::string>& wanted);

}  // namespace costate::program
