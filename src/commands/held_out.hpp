#pragma once

// Which rows a run holds out. A resumed run holds out only those that the model has never seen.

#include <optional>

#include "commands/checkpoint.hpp"
#include "data/split.hpp"

namespace costate::program {

/// What a model's file tells of its training so far.
struct History {
  /// The fingerprints of the rows that have been held out all along.
  std::optional<Vector<double>> held_out;
  std::optional<RunState> unfinished;
};

/// Holds out up to `most` rows. `fingerprint` is that of all of `data`, in its order.
Split split_rows(const TrainArguments& arguments, const History& history, Matrix<double> data,
                 std::int64_t fingerprint, Index most);

}  // namespace costate::program
