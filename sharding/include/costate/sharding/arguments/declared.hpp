#pragma once

#include <costate/registry/param.hpp>
#include <costate/sharding/arguments/signal.hpp>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace costate::detail {

/// The arguments of `System::change_at`.
struct ScheduledChanges {
  TimeLists times;
  Matrix<double> inputs;
  int count;  // Of the inputs of one change.

  ScheduledChanges(TimeLists lists, Matrix<double> given, int each)
      : times(std::move(lists)), inputs(std::move(given)), count(each) {
    const char* const operation = "System::change_at";
    require(count == 0 || (inputs.cols() >= times.size() * count && inputs.cols() % count == 0),
            operation, ": the inputs have ", inputs.cols(), " columns, but need ", count,
            " for each of ", times.size(), " times, side by side.");
    for (Index row = 0; row < times.values().rows(); ++row) {
      for (int k = 0; k <= times.last_of(row); ++k) {
        require(is_finite(times.at(row, k)), operation, ": time ", k, " of list ", row,
                " is not finite.");
        require(k == 0 || times.at(row, k) >= times.at(row, k - 1), operation, ": list ", row,
                " must ascend, but ", times.at(row, k), " follows ",
                times.at(row, std::max(k - 1, 0)), ".");
      }
    }
  }

  /// The changes that a row has room for.
  [[nodiscard]] Index room() const { return count > 0 ? inputs.cols() / count : times.size(); }
};

/// What a System declares, apart from its functors.
struct Declared {
  std::vector<double> jumps;
  std::vector<Param> jump_blocks;
  std::optional<Signal> signal;
  std::optional<ScheduledChanges> changes;
  bool changes_at_start = false;

  [[nodiscard]] int channels() const {
    return signal && !signal->samples.empty() ? static_cast<int>(signal->samples[0].cols()) : 0;
  }
  [[nodiscard]] int inputs() const { return changes ? changes->count : 0; }

  /// Puts so many copies in the place of each row.
  void repeat_rows(Index copies) {
    if (signal) {
      Access::inner(signal->knots).repeat_rows(copies);
      for (Matrix<double>& sample : signal->samples) sample = repeated_rows(sample, copies);
    }
    if (changes) {
      changes->times.repeat_rows(copies);
      changes->inputs = repeated_rows(changes->inputs, copies);
    }
  }
};

}  // namespace costate::detail
