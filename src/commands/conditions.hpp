#pragma once

#include "commands/arguments.hpp"
#include "commands/model_columns.hpp"

namespace costate::program {

/// A row of the flow's conditions for each row that `sample` is to draw. `usual_rows` stands in for
/// a missing -n, unless a file gives the conditions.
Matrix<double> conditions_to_sample(const SampleArguments& arguments, const ModelColumns& model,
                                    Index usual_rows);

}  // namespace costate::program
