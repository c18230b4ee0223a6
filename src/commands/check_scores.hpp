#pragma once

// How a check during training scores some rows. Higher is better.

#include "commands/training_setup.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

/// Minus the loss of flow matching, for each of a few groups of the rows. A log density would take
/// a thousand times as long. The noise is the same at every check, so checks can be compared.
template <class T>
Vector<double> matching_scores(const Workers& workers, const Flow<T>& flow,
                               const Matrix<double>& rows) {
  const Index draws = flow.is_for_images() ? 1 : 512;
  Vector<double> scores(std::min<Index>(16, rows.rows()));
  for (Index group = 0; group < scores.size(); ++group) {
    const Index first = group * rows.rows() / scores.size();
    const Index count = (group + 1) * rows.rows() / scores.size() - first;
    const FlowOptions options{.noise_seed = static_cast<std::uint64_t>(group),
                              .objective = FlowObjective::matching};
    const Matrix<double> repeated =
        rows.middleRows(first, count).replicate((draws - 1) / count + 1, 1);
    scores[group] = -workers.loss_gradient(flow, repeated, options).loss;
  }
  return scores;
}

template <class T>
Vector<double> check_scores(const TrainArguments& arguments, const Workers& workers,
                            const Flow<T>& flow, const Matrix<double>& rows) {
  if (arguments.matches()) return matching_scores(workers, flow, rows);
  return workers.log_density(flow, rows, evaluation_options(arguments, flow.config()));
}

}  // namespace costate::program
