#pragma once

// How the commands read their data, and make sure of their outputs.

#include <costate/sharding/processes.hpp>

#include <string>
#include <vector>

#include "commands/arguments.hpp"
#include "data/table.hpp"

namespace costate::program {

/// Reads a table, and shows the user its remarks.
Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadArguments& arguments);

/// Fails now if `path` could not be written later, or if writing it would destroy an input.
/// Only the first process writes, so only its view of the files counts.
void require_writable(const Processes& processes, const std::string& path,
                      const std::vector<std::string>& inputs);

}  // namespace costate::program
