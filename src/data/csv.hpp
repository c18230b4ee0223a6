#pragma once

#include <string>
#include <string_view>

#include "data/table.hpp"

namespace costate::program {

/// Parses RFC 4180 text whose separator is a comma, a tab or a semicolon. The first record is a
/// header unless it is all numbers. Only the chosen columns have to be numeric.
Table parse_csv(const std::string& source, std::string_view text, const ColumnChoice& choice);

/// `text` as one CSV field, in quotes if it needs them.
std::string csv_field(std::string_view text);

/// The shortest digits that read back as `value`.
std::string shortest(double value);

}  // namespace costate::program
