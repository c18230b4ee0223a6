#pragma once

// The rows of a run, by their uses.

#include <optional>

#include "commands/held_out.hpp"

namespace costate::program {

struct TrainingRows {
  /// With --weights, the last column of `data` holds those. Up to `most_held_out` rows are held
  /// out.
  TrainingRows(const TrainArguments& arguments, const History& history, Matrix<double> data,
               Index most_held_out);

  /// Up to `most` training rows in a random order, each as often as its weight calls for.
  [[nodiscard]] Matrix<double> some(Index most) const;

  std::int64_t fingerprint;  // Of all of the data, in its order.
  Matrix<double> training;
  std::optional<Vector<double>> weights;  // Of those.
  /// Each is here as often as its weight calls for, so a plain mean over them is the weighted one.
  Matrix<double> held_out;
  Vector<double> held_out_fingerprints;
};

}  // namespace costate::program
