#pragma once

#include <string>

#include "commands/arguments.hpp"
#include "data/table.hpp"

namespace costate::program {

/// Leaves out or refuses the columns that have no density, and warns of those whose density is
/// hard to learn.
void vet_columns(const TrainArguments& arguments, Table& table);

}  // namespace costate::program
