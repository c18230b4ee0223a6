#pragma once

// A batch of series as one table, with all that belongs to a series in one row:
//
//   y0 | context | times, last | knots, last | samples | targets
//
// Times and knots that all rows share are left out, and a target that is missing is NaN. A series
// is then uploaded, held and shuffled as any other row is.

#include <costate/nn/losses.hpp>
#include <costate/sharding/calls/problem.hpp>

#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace costate::detail {

/// The column at which each part begins.
struct SeriesColumns {
  static constexpr int shared = -1;

  int context = 0;
  int times = shared;
  int knots = shared;
  int samples = 0;
  int change_times = shared;
  int change_inputs = 0;
  int targets = 0;
  int targets_per_time = 0;
};

struct SeriesTable {
  Matrix<double> values;
  SeriesColumns columns;
};

/// The number of times that the targets cover: that of the longest list on any process, so that
/// each can pass its rows of one padded matrix.
inline int longest_list(const Processes& processes, const TimeLists& times) {
  std::array<std::int32_t, 1> longest{static_cast<std::int32_t>(times.size())};
  if (ProcessGroup* const group = group_of(processes)) group->all_reduce_max(longest);
  return longest[0];
}

/// Checks the targets of a series, and gives NaN for those that are masked or have no time.
inline Matrix<double> series_targets(const PairStorage& given, const TimeLists& times, int longest,
                                     Index rows, const char* operation) {
  require(given.first->rows() == rows, operation, ": y0 has ", rows, " rows, but the targets have ",
          given.first->rows(), ".");
  require(given.first->cols() % longest == 0, operation, ": the targets have ", given.first->cols(),
          " columns, which cannot be shared among ", longest,
          " times. Put those of each time side by side, the initial time's first.");
  std::vector<Index> widths;
  widths.reserve(static_cast<std::size_t>(rows));
  for (Index row = 0; row < rows; ++row)
    widths.push_back((times.last_of(row) + 1) * (given.first->cols() / longest));

  HostTargets targets = to_host(given, operation, widths);
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < targets.values.cols(); ++i) {
      double& value = targets.values(row, i);
      if (i >= widths[static_cast<std::size_t>(row)]) {
        value = not_a_number<double>();
      } else {
        require(targets.masked || is_finite(value), operation, ": the target in row ", row,
                ", column ", i, " is ", value,
                ". If it is missing, pass {targets, mask} with a 0 in the mask there.");
      }
    }
  }
  return std::move(targets.values);
}

/// Refuses targets that do not suit the loss at some time.
template <class Loss>
void check_series_targets(const Loss& loss, const Matrix<double>& targets, int state_size,
                          int time_count, const char* operation) {
  const Index width = targets.cols() / time_count;
  for (int j = 0; targets.rows() > 0 && j < time_count; ++j) {
    try {
      check_targets(loss, state_size, {targets.middleCols(j * width, width), /*masked=*/true});
    } catch (const UsageError& error) {
      refuse({operation, ": at time ", j, " of ", time_count, ": ", error.what(),
              " Every time has its columns, the initial one too."});
    }
  }
}

/// Puts the parts of a table side by side.
class TableBuilder {
 public:
  /// Returns the column at which the part begins.
  int add(Matrix<double> part) {
    require(part.cols() <= std::numeric_limits<int>::max() - columns_,
            "A series has too many values for one row. Cut it into shorter ones.");
    const int first = columns_;
    columns_ += static_cast<int>(part.cols());
    parts_.push_back(std::move(part));
    return first;
  }
  int add(const TimeLists& times) {
    if (times.shared()) return SeriesColumns::shared;
    const int first = add(times.values());
    add(times.lasts().cast<double>());
    return first;
  }

  [[nodiscard]] Matrix<double> table() const {
    Matrix<double> all(parts_[0].rows(), columns_);
    Index first = 0;
    for (const Matrix<double>& part : parts_) {
      if (part.size() > 0) all.middleCols(first, part.cols()) = part;
      first += part.cols();
    }
    return all;
  }

 private:
  std::vector<Matrix<double>> parts_;
  int columns_ = 0;
};

/// Checks a problem and its targets, and lays out their rows. `longest` is from `longest_list`.
template <class T, class F, class Loss>
SeriesTable tabulate(const Problem<T, F>& problem, const Loss& loss, const PairStorage& given,
                     int longest) {
  const ProblemJob<Problem<T, F>> checked(problem, problem.operation);
  Matrix<double> targets =
      series_targets(given, problem.times, longest, problem.rows(), problem.operation);
  check_series_targets(loss, targets, problem.state_size(), longest, problem.operation);

  TableBuilder builder;
  SeriesColumns columns;
  builder.add(problem.initial.y0.template cast<double>());
  columns.context = builder.add(problem.initial.context.template cast<double>());
  columns.times = builder.add(problem.times);
  if constexpr (traits_of<F>().piecewise) {
    if (const auto& signal = Access::declared(problem.dynamics).signal) {
      columns.knots = builder.add(Access::inner(signal->knots));
      columns.samples = builder.add(checked.schedule().samples);
    }
    if (const auto& changes = Access::declared(problem.dynamics).changes) {
      columns.change_times = builder.add(changes->times);
      columns.change_inputs = builder.add(checked.schedule().change_inputs);
    }
  }
  columns.targets_per_time = static_cast<int>(targets.cols() / longest);
  columns.targets = builder.add(std::move(targets));
  return {builder.table(), columns};
}

}  // namespace costate::detail
