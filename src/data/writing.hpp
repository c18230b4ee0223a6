#pragma once

// A table as the bytes of a file. NaN stands for a row that is missing.

#include <string>

#include "data/table.hpp"

namespace costate::program {

/// With a header if the columns have names.
std::string to_csv(const Table& table);

/// A float64 array of rows x columns, in which a label is its number, or else its place among
/// those of its column.
std::string to_npy(const Table& table);

}  // namespace costate::program
