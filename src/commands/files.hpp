#pragma once

#include <optional>
#include <string>

#include "data/table.hpp"
#include "runtime/launch.hpp"

namespace costate::program {

/// Reads a table, and shows the user its remarks.
Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadOptions& options);

/// Writes CSV to standard output or to `path`, or an array if that ends in .npy.
void write_rows(const std::optional<std::string>& path, const Table& table, const Launch& launch);

}  // namespace costate::program
