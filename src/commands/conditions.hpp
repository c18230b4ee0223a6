#pragma once

#include <costate/matrix.hpp>

#include <string>
#include <vector>

#include "commands/arguments.hpp"

namespace costate::program {

/// A row of conditions for each row that `sample` is to draw. `model_columns` ends in their names,
/// unless it is empty. `usual_rows` stands in for a missing -n.
Matrix<double> conditions_to_sample(const SampleArguments& arguments,
                                    const std::vector<std::string>& model_columns, int count,
                                    Index usual_rows);

}  // namespace costate::program
