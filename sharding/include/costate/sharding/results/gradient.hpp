#pragma once

#include <costate/registry/parameter_gradient.hpp>
#include <costate/status.hpp>

#include <string>
#include <vector>

namespace costate {
namespace detail {
template <class P, class Seed>
class GradientJob;
}  // namespace detail

/// The derivatives of a loss by everything that a solve depends on. `gradient[handle]` gives a
/// block's. A failed row has zeros in `y0` and `context`, and is left out of every sum.
template <class T>
class Gradient : public ParameterGradient<T> {
 public:
  Matrix<T> y0;
  Matrix<T> context;
  /// By times that all rows share. If rows have their own, it is empty and `row_times` is not.
  Vector<double> times;
  Matrix<double> row_times;
  /// By the numbers that were given to `System::jump_at`, in their order.
  Vector<double> jumps;
  /// By `Signal::samples`.
  std::vector<Matrix<T>> signal;
  /// By the times and the inputs of `System::change_at`, a row for each row of y0.
  Matrix<double> change_times;
  Matrix<T> change_inputs;
  std::vector<RowReport> reports;
  /// Those of the whole batch that `keep_good_rows` has left out.
  Index failed_rows = 0;
  /// The trained blocks that the dynamics never read. Empty unless `allow_unread` is set.
  std::vector<std::string> unread;

 private:
  template <class, class>
  friend class detail::GradientJob;
};

/// A loss, summed over rows and times, with its gradient.
template <class T>
struct LossGradient : Gradient<T> {
  double loss = 0;

  using ParameterGradient<T>::add;
  /// Adds `weight` times another `loss` and its gradient by the parameters, and nothing else.
  void add(const LossGradient& other, double weight = 1) {
    ParameterGradient<T>::add(other, weight);
    loss += weight * other.loss;
  }
};

}  // namespace costate
