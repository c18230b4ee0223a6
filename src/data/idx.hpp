#pragma once

#include "data/input.hpp"
#include "data/table.hpp"

namespace costate::program {

bool is_idx(Input& input);

/// Parses the format of MNIST, once `is_idx` has found it.
Table parse_idx(Input& input);

}  // namespace costate::program
