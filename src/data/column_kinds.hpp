#pragma once

// Knows the numbers in a table that are no measurements.

#include <costate/matrix.hpp>

#include <optional>
#include <string>

namespace costate::program {

/// "a date", "a row number or an identifier", or null. `name` may be empty.
const char* bookkeeping_kind(const std::string& name, const Vector<double>& values);

struct MissingCode {
  double value;
  Index rows;
};

/// A value such as -9999 at one end of the column, which stands apart from the rest.
std::optional<MissingCode> missing_code_in(const Vector<double>& values);

}  // namespace costate::program
