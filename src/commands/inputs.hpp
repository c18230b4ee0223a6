#pragma once

// The rows that score, check and bench evaluate a model on.

#include <costate/models/flows/flow_options.hpp>

#include <string>
#include <vector>

#include "commands/arguments.hpp"
#include "commands/checkpoint.hpp"

namespace costate::program {

/// In the model's order of columns, and with Hutchinson's vectors if a file gives those.
struct Inputs {
  Matrix<double> data;
  Matrix<double> noise;
  std::uint64_t seed = 0;  // Of the vectors, if they are drawn.
  /// As in a `Table`.
  std::vector<Index> dropped = {};

  /// `rows` rows from `first` on, starting over if there are too few.
  [[nodiscard]] Inputs part(Index first, Index rows) const;
  /// The result points into this object.
  [[nodiscard]] FlowOptions with_noise(FlowOptions options) const;
};

Inputs read_inputs(const ScoreArguments& arguments, const std::vector<std::string>& model_columns,
                   const FlowConfig& flow, const Notes& notes);

}  // namespace costate::program
