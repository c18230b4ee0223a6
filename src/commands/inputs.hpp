#pragma once

// The rows that commands evaluate a model on.

#include <costate/models/flows/flow_options.hpp>

#include <string>
#include <vector>

#include "commands/arguments.hpp"
#include "commands/checkpoint.hpp"
#include "commands/model_columns.hpp"

namespace costate::program {

/// In the model's order of columns, and with Hutchinson's vectors if a file gives those.
struct Inputs {
  Matrix<double> data;
  Matrix<double> noise;
  std::uint64_t seed = 0;  // Of the vectors, if they are drawn.
  /// As in a `Table`.
  std::vector<Index> dropped = {};
  /// Empty without --weights.
  Vector<double> weights = {};

  /// `rows` rows from `first` on, starting over if there are too few.
  [[nodiscard]] Inputs part(Index first, Index rows) const;
  /// The result points into this object.
  [[nodiscard]] FlowOptions with_noise(FlowOptions options) const;
};

Inputs read_inputs(const ScoreArguments& arguments, const ModelColumns& model,
                   const ImageConfig& image, const Notes& notes);

/// For a command that takes --weights, in case they are left out by oversight.
void remark_on_weights(const ScoreArguments& arguments, const Notes& notes);

template <class T>
Inputs read_inputs(const ScoreArguments& arguments, const FlowModel<T>& model) {
  return read_inputs(arguments, ModelColumns(model), model.flow.config().image, model.notes);
}

}  // namespace costate::program
