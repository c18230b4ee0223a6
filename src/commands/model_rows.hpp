#pragma once

// What `score` and `sample` compute, for a model that is loaded already.

#include "commands/arguments.hpp"
#include "data/table.hpp"
#include "runtime/model_files.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

struct Scores {
  /// For each row of the data, its log density and then any gradient. NaN if it was dropped.
  Table rows;
  double mean;
};

template <class T>
Scores score_rows(const DensityArguments& arguments, const Workers& workers,
                  const FlowModel<T>& model);

/// Rows of the features and then the conditions, as the flow has them.
template <class T>
Matrix<double> sample_rows(const SampleArguments& arguments, const Workers& workers,
                           const FlowModel<T>& model);

}  // namespace costate::program
