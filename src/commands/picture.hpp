#pragma once

#include <string>

#include "commands/images.hpp"
#include "plot/training_plot.hpp"
#include "runtime/model_files.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

/// The PNG that `train --plot` writes, of a model and some of the rows that it was trained on.
template <class T>
std::string picture_of(const Workers& workers, const FlowModel<T>& model,
                       const Matrix<double>& rows, const LossCurves& curves, std::uint64_t seed) {
  const Flow<T>& flow = model.flow;
  // A picture is worth having even if a point far from the data fails.
  const Options loose{.rtol = 1e-4, .atol = 1e-4, .max_steps = 1000, .keep_good_rows = true};
  if (flow.is_for_images())
    return plot_samples(workers.sample(flow, Matrix<double>(64, 0), seed, loose),
                        flow.config().image);
  const Matrix<double> data = rows.leftCols(flow.features());
  // Samples take the conditions of the data's rows in turn, so the two can be compared.
  Matrix<double> given(20'000, flow.conditions());
  for (Index row = 0; row < given.rows(); ++row)
    given.row(row) = rows.row(row % data.rows()).tail(flow.conditions());
  TrainingResults results{data, model.columns, workers.sample(flow, given, seed, loose), nullptr,
                          curves};
  if (flow.conditions() == 0) {
    results.log_density = [&](const Matrix<double>& points) {
      return workers.log_density(flow, points, {.solver = loose});
    };
  }
  return plot_training(results);
}

}  // namespace costate::program
