#pragma once

#include <costate/sharding/calls/pull_back.hpp>
#include <costate/sharding/calls/trajectories.hpp>
#include <costate/sharding/cpu.hpp>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

namespace costate {

/// The states of a batch at its times.
template <class T>
class States {
 public:
  // A named object gives views of what it holds. A temporary gives copies, which outlive it.

  /// The states at time `j`, a row a sample. A row is NaN if it failed, or if it has no such time.
  [[nodiscard]] auto y(Index j) const& {
    const Index count = states_.cols() / final_.cols();
    detail::require(j >= 0 && j < count, "y: there is no time ", j, "; there are ", count, ".");
    return states_.middleCols(j * final_.cols(), final_.cols());
  }
  [[nodiscard]] Matrix<T> y(Index j) const&& { return y(j); }
  /// The state of each row at its last time.
  [[nodiscard]] const Matrix<T>& final_y() const& { return final_; }
  [[nodiscard]] Matrix<T> final_y() const&& { return final_; }
  /// The states of all times side by side, the initial one first. `filler` stands at the times that
  /// a row does not have.
  [[nodiscard]] Matrix<T> all_y(T filler = detail::not_a_number<T>()) const {
    Matrix<T> all = states_;
    for (Index row = 0; row < all.rows(); ++row) {
      const Index width = widths_[static_cast<std::size_t>(row)];
      std::fill_n(all.data() + row * all.cols() + width, all.cols() - width, filler);
    }
    return all;
  }

 protected:
  friend detail::Access;

  States(Matrix<T> states, const detail::TimeLists& times, Index columns)
      : states_(std::move(states)),
        final_(states_.rows(), columns),
        widths_(static_cast<std::size_t>(states_.rows())) {
    for (Index row = 0; row < final_.rows(); ++row) {
      widths_[static_cast<std::size_t>(row)] = (times.last_of(row) + 1) * columns;
      for (Index i = 0; i < columns; ++i)
        final_(row, i) = states_(row, times.last_of(row) * columns + i);
    }
  }

  [[nodiscard]] const Matrix<T>& all() const { return states_; }

 private:
  Matrix<T> states_;
  Matrix<T> final_;
  std::vector<Index> widths_;  // The columns of the times that each row has.
};

/// A solved batch. It holds its own copy of the dynamics and of the inputs.
template <class T, class F, class Devices = Cpu>
class Path : public States<T> {
 public:
  /// The times that were asked for; a row matters only if rows have their own.
  [[nodiscard]] std::vector<double> times(Index row = 0) const { return problem_.times.of(row); }
  [[nodiscard]] const std::vector<RowReport>& reports() const& { return reports_; }
  [[nodiscard]] std::vector<RowReport> reports() const&& { return reports_; }

  /// The times of each row's events, from the first on, and then NaN.
  [[nodiscard]] const Matrix<double>& event_times() const& { return event_times_; }
  [[nodiscard]] Matrix<double> event_times() const&& { return event_times_; }
  /// Which of the System's events each of them was, and then -1.
  [[nodiscard]] const Matrix<int>& event_kinds() const& { return event_kinds_; }
  [[nodiscard]] Matrix<int> event_kinds() const&& { return event_kinds_; }

  /// The accepted steps of each row, with the state at any time among them. They come from solving
  /// again, so a path holds no more than its outputs. A row that failed has them up to there.
  [[nodiscard]] std::vector<Trajectory<T>> trajectories() const {
    return detail::trajectories_of(devices_, problem_, reports_, this->final_y());
  }

  /// The gradient of a loss whose derivative by `y(j)` is `dloss_dy[j]`. Derivatives by times and
  /// events that a row does not have are ignored. Each tile is solved forward again on the way, so
  /// a path holds no more than its outputs.
  [[nodiscard]] Gradient<T> backward(const std::vector<Matrix<T>>& dloss_dy,
                                     const Matrix<double>& dloss_devent_times = {}) const {
    return pull_back(dloss_devent_times, [&](Matrix<T>& seeds) {
      detail::require(std::ssize(dloss_dy) == problem_.time_count(), "backward: the path has ",
                      problem_.time_count(), " times, the first included, but dloss_dy has ",
                      dloss_dy.size(), ".");
      const Index size = problem_.state_size();
      for (Index j = 0; j < problem_.time_count(); ++j)
        seeds.middleCols(j * size, size) = checked(dloss_dy[static_cast<std::size_t>(j)], j);
    });
  }

  /// The same, from the derivative by `final_y()` or by `all_y()`, whichever has its shape.
  template <class Derived>
  [[nodiscard]] Gradient<T> backward(const Eigen::DenseBase<Derived>& dloss_dy,
                                     const Matrix<double>& dloss_devent_times = {}) const {
    return pull_back(dloss_devent_times, [&](Matrix<T>& seeds) {
      const Matrix<T> given = dloss_dy.derived().template cast<T>();
      if (given.rows() == seeds.rows() && given.cols() == seeds.cols()) {
        seeds = given;
        return;
      }
      const Index size = problem_.state_size();
      detail::require(given.rows() == seeds.rows() && given.cols() == size,
                      "backward: the states are ", seeds.rows(), " x ", size, ", but dloss_dy is ",
                      given.rows(), " x ", given.cols(), ". For all_y(), it needs ", seeds.cols(),
                      " columns.");
      for (Index row = 0; row < seeds.rows(); ++row)
        std::copy_n(&given(row, 0), size, &seeds(row, problem_.times.last_of(row) * size));
    });
  }

 private:
  friend detail::Access;

  Path(Devices devices, detail::Problem<T, F> problem, detail::Solution<T> solution)
      : States<T>(std::move(solution.states), problem.times, problem.state_size()),
        devices_(std::move(devices)),
        problem_(std::move(problem)),
        reports_(std::move(solution.reports)),
        event_times_(std::move(solution.event_times)),
        event_kinds_(std::move(solution.event_kinds)) {}

  [[nodiscard]] const Matrix<T>& checked(const Matrix<T>& dloss_dy, Index j) const {
    detail::require(dloss_dy.rows() == problem_.rows() && dloss_dy.cols() == problem_.state_size(),
                    "backward: the states are ", problem_.rows(), " x ", problem_.state_size(),
                    ", but dloss_dy is ", dloss_dy.rows(), " x ", dloss_dy.cols(), " at time ", j,
                    ".");
    return dloss_dy;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass named ones
  }

  [[nodiscard]] const Processes& processes() const { return engine_of(devices_).processes(); }

  /// `fill(seeds)` checks the caller's derivatives, and writes them over zeros.
  [[nodiscard]] Gradient<T> pull_back(Matrix<double> by_events,
                                      const std::function<void(Matrix<T>&)>& fill) const {
    Matrix<T> seeds = Matrix<T>::Zero(problem_.rows(), this->all().cols());
    if (by_events.size() == 0) by_events.resize(problem_.rows(), 0);
    detail::together(processes(), [&] {
      fill(seeds);
      const auto stopped = std::ranges::find(reports_, Status::stopped, &RowReport::status);
      detail::require(
          stopped == reports_.end(), "backward: the callback stopped row ",
          stopped - reports_.begin(),
          " at the end of a step, whose time has no derivative. Use System::stop_when.");
      detail::require(
          by_events.size() == 0 ||
              (by_events.rows() == event_times_.rows() && by_events.cols() == event_times_.cols()),
          "backward: event_times() is ", event_times_.rows(), " x ", event_times_.cols(),
          ", but dloss_devent_times is ", by_events.rows(), " x ", by_events.cols(), ".");
      problem_.parameters.require_unchanged("backward");
    });
    return detail::pull_back(devices_, problem_, detail::storage_of(this->all()),
                             detail::storage_of(seeds), by_events);
  }

  Devices devices_;
  detail::Problem<T, F> problem_;
  std::vector<RowReport> reports_;
  Matrix<double> event_times_;
  Matrix<int> event_kinds_;
};

}  // namespace costate
