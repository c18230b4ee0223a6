#pragma once

// How the commands read their data, and make sure of their outputs.

#include <costate/sharding/processes.hpp>

#include <optional>
#include <string>
#include <vector>

#include "commands/arguments.hpp"
#include "data/table.hpp"

namespace costate::program {

/// Reads a table, and shows the user its remarks.
Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadArguments& arguments);

/// Fails now if an output could not be written later, or would destroy an input or another output.
/// Only the first process writes, so only its view of the files counts. If one of them is standard
/// output, what the command prints goes to standard error from here on.
void claim_outputs(const Processes& processes,
                   const std::vector<std::optional<std::string>>& outputs,
                   const std::vector<std::string>& inputs);

}  // namespace costate::program
