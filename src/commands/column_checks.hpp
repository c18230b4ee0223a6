#pragma once

#include "commands/arguments.hpp"
#include "data/table.hpp"

namespace costate::program {

/// Leaves out or refuses the columns that would spoil a fit: constants, row numbers, dates, and
/// those with a code for missing values. All but a constant may be chosen with --columns, or by
/// being among the columns of a `resumed` model.
void vet_columns(const TrainArguments& arguments, Table& table,
                 const std::optional<std::vector<std::string>>& resumed);

}  // namespace costate::program
