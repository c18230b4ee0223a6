#pragma once

#include <string>

#include "data/input.hpp"

namespace costate::program {

/// The text after a byte-order mark, from UTF-16 or UTF-32 if the mark says so.
Input in_utf8(Input input);

/// `name` if it is UTF-8, and otherwise what it spells in Windows-1252, as Excel writes CSV.
std::string name_in_utf8(const std::string& name);

}  // namespace costate::program
