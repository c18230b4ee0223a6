#pragma once

#include <string>

#include "data/table.hpp"

namespace costate::program {

/// Reads a table, and shows the user its remarks.
Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadOptions& options);

}  // namespace costate::program
