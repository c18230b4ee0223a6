#include "commands/training_rows.hpp"

#include <costate/sharding/workers/agreement.hpp>

#include "commands/row_weights.hpp"

namespace costate::program {
namespace {

Vector<double> take_last_column(Matrix<double>& rows) {
  Vector<double> column = rows.col(rows.cols() - 1);
  rows.conservativeResize(Eigen::NoChange, rows.cols() - 1);
  return column;
}

}  // namespace

TrainingRows::TrainingRows(const TrainArguments& arguments, const History& history,
                           Matrix<double> data, Index most_held_out) {
  detail::Fingerprint all;
  all.add_all(data.reshaped<Eigen::RowMajor>());
  fingerprint = all.value();
  Split split = split_rows(arguments, history, std::move(data), fingerprint, most_held_out);
  training = std::move(split.training);
  held_out = std::move(split.validation);
  held_out_fingerprints = row_fingerprints(held_out);
  if (!arguments.weights) return;
  weights = take_last_column(training);
  const Vector<double> held_out_weights = take_last_column(held_out);
  held_out = by_weight(held_out, held_out_weights, held_out.rows());
}

Matrix<double> TrainingRows::some(Index most) const {
  return weights ? by_weight(training, *weights, std::min(most, training.rows()))
                 : random_rows(training, most, Random(0));
}

}  // namespace costate::program
