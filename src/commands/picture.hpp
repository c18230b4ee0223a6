#pragma once

#include <string>

#include "commands/images.hpp"
#include "plot/training_plot.hpp"
#include "runtime/model_files.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

/// A picture is worth having even if a point far from the data fails.
inline Options picture_solver() {
  return {.rtol = 1e-4, .atol = 1e-4, .max_steps = 1000, .keep_good_rows = true};
}

/// Samples that take the conditions of `rows` in turn, so that the two can be compared.
template <class T>
Matrix<double> samples_like(const Workers& workers, const Flow<T>& flow, const Matrix<double>& rows,
                            std::uint64_t seed) {
  Matrix<double> given(20'000, flow.conditions());
  for (Index row = 0; flow.conditions() > 0 && row < given.rows(); ++row)
    given.row(row) = rows.row(row % rows.rows()).tail(flow.conditions());
  return workers.sample(flow, given, seed, picture_solver());
}

template <class T>
std::string picture_of_images(const Workers& workers, const Flow<T>& flow, std::uint64_t seed) {
  return plot_samples(workers.sample(flow, Matrix<double>(64, 0), seed, picture_solver()),
                      flow.config().image);
}

/// The PNG that `train --plot` writes, of a model and some of the rows that it was trained on.
template <class T>
std::string picture_of(const Workers& workers, const FlowModel<T>& model,
                       const Matrix<double>& rows, const LossCurves& curves, std::uint64_t seed) {
  const Flow<T>& flow = model.flow;
  if (flow.is_for_images()) return picture_of_images(workers, flow, seed);
  const Matrix<double> data = rows.leftCols(flow.features());
  TrainingResults results{data, model.columns, samples_like(workers, flow, rows, seed), nullptr,
                          curves};
  if (flow.conditions() == 0) {
    results.log_density = [&](const Matrix<double>& points) {
      return workers.log_density(flow, points, {.solver = picture_solver()});
    };
  }
  return plot_training(results);
}

}  // namespace costate::program
