#pragma once

#include <costate/dynamics/solve/logged_solve.hpp>
#include <costate/errors.hpp>
#include <costate/matrix.hpp>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace costate {

/// The solution of one row, as the steps that were accepted.
template <class T>
class Trajectory {
 public:
  /// The first time, and the end of each step.
  [[nodiscard]] const std::vector<double>& times() const& { return times_; }
  [[nodiscard]] std::vector<double> times() const&& { return times_; }

  /// The state at any time from the first of `times()` to the last. Where an event or a scheduled
  /// change moves it, this is the state after that.
  [[nodiscard]] Vector<T> y(double t) const {
    const auto [low, high] = std::minmax(times_.front(), times_.back());
    detail::require(detail::is_finite(t) && t >= low && t <= high, "Trajectory::y: t is ", t,
                    ", but the steps go from ", times_.front(), " to ", times_.back(), ".");
    if (t == times_.back()) return last_;

    const bool ascends = times_.back() > times_.front();
    const auto next = std::ranges::partition_point(
        times_, [&](double start) { return ascends ? start <= t : start >= t; });
    const auto step = static_cast<std::size_t>(next - times_.begin() - 1);
    const double theta = (t - times_[step]) / (ends_[step] - times_[step]);
    Vector<T> state(std::ssize(columns_) / std::ssize(ends_));
    const Column* column = &columns_[step * static_cast<std::size_t>(state.size())];
    for (T& value : state) {
      value = static_cast<T>(column->first + column->terms.value(theta));
      ++column;
    }
    return state;
  }

 private:
  friend detail::Access;
  using Column = detail::StepRecords::Column;

  /// Takes so many `steps` from `records`. `last` is the state at `end`.
  Trajectory(const double* records, int steps, int size, double end, Vector<T> last)
      : columns_(static_cast<std::size_t>(steps) * static_cast<std::size_t>(size)),
        last_(std::move(last)) {
    Column* columns = columns_.data();
    for (int k = 0; k < steps; ++k, columns += size) {
      const double* const step = records + detail::StepRecords::place(k, size);
      times_.push_back(step[0]);
      ends_.push_back(step[1]);
      std::memcpy(columns, step + 2, sizeof(Column) * static_cast<std::size_t>(size));
    }
    times_.push_back(end);
  }

  std::vector<double> times_;
  std::vector<double> ends_;  // Of the steps as they were taken, before any event cut them short.
  std::vector<Column> columns_;
  Vector<T> last_;
};

}  // namespace costate
