#pragma once

#include "data/input.hpp"
#include "data/table.hpp"

namespace costate::program {

/// Reads a table of UTF-8 text, a line at a time. Only the chosen columns have to be numeric.
Table parse_csv(Input input, const ColumnChoice& choice, const ReadOptions& options);

}  // namespace costate::program
