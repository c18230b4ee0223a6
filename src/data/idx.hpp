#pragma once

#include <string>
#include <string_view>

#include "data/table.hpp"

namespace costate::program {

bool is_idx(std::string_view bytes);

/// Parses the format of MNIST.
Table parse_idx(const std::string& source, std::string_view bytes);

}  // namespace costate::program
