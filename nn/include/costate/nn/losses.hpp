#pragma once

// Losses of one row of a model's output, or of one state of a series.

#include <costate/dynamics/fields/row_arguments.hpp>
#include <costate/errors.hpp>
#include <costate/sharding/arguments/targets.hpp>

namespace costate {
namespace detail {

/// One row of the output, its targets, and the place for the loss's derivative, which holds zeros.
template <class T>
struct LossRow {
  Tile<T> outputs;
  Tile<T> bars;
  int row;
  int size;
  const double* target;
  int targets;
  bool masked = false;  // NaN then stands for a target that is missing.
  int observed = 0;     // The targets that are not, of which a mean is taken.

  [[nodiscard]] COSTATE_HD bool has(int i) const { return !masked || is_finite(target[i]); }
  [[nodiscard]] COSTATE_HD int count_observed() const {
    int count = 0;
    for (int i = 0; i < targets; ++i) count += has(i) ? 1 : 0;
    return count;
  }
  [[nodiscard]] COSTATE_HD double y(int i) const { return outputs(i, row); }
  COSTATE_HD void set_bar(int i, double value) const { bars(i, row) = static_cast<T>(value); }
};

inline void require_targets(const char* loss, Index given, Index wanted) {
  require(given == wanted, loss, ": it needs ", wanted, " columns of targets here, but there are ",
          given, ".");
}

/// The sum of weight (y - target)^2.
template <class T>
COSTATE_HD double weighted_squares(const LossRow<T>& row, double weight) {
  double sum = 0;
  for (int i = 0; i < row.size; ++i) {
    if (!row.has(i)) continue;
    const double error = row.y(i) - row.target[i];
    sum += weight * error * error;
    row.set_bar(i, 2 * weight * error);
  }
  return sum;
}

}  // namespace detail

/// The mean of (y - target)^2 over the observed targets of a row: in a series, those of all times.
class MeanSquaredError {
  friend detail::Access;

  static void check(int outputs, const detail::HostTargets& targets) {
    detail::require_targets("MeanSquaredError", targets.values.cols(), outputs);
  }
  template <class T>
  COSTATE_HD static double seed(const detail::LossRow<T>& row) {
    return weighted_squares(row, 1.0 / row.observed);
  }
};

/// Minus the log of the softmax of y at the target, which is one column of classes from 0.
class CrossEntropy {
  friend detail::Access;

  static void check(int outputs, const detail::HostTargets& targets) {
    detail::require_targets("CrossEntropy", targets.values.cols(), 1);
    for (Index row = 0; row < targets.values.rows(); ++row) {
      const double label = targets.values(row, 0);
      if (targets.masked && !detail::is_finite(label)) continue;
      detail::require(label >= 0 && label < outputs && label == floor(label),
                      "CrossEntropy: the class of row ", row, " is ", label,
                      ", but it must be a whole number from 0 to ", outputs - 1, ".");
    }
  }
  template <class T>
  COSTATE_HD static double seed(const detail::LossRow<T>& row) {
    const auto label = static_cast<int>(row.target[0]);
    double top = row.y(0);
    for (int i = 1; i < row.size; ++i) top = detail::larger(top, row.y(i));
    double sum = 0;
    for (int i = 0; i < row.size; ++i) sum += exp(row.y(i) - top);
    for (int i = 0; i < row.size; ++i)
      row.set_bar(i, exp(row.y(i) - top) / sum - (i == label ? 1 : 0));
    return log(sum) + (top - row.y(label));
  }
};

/// Minus the log density of the targets, if they are normal around y with this deviation.
struct GaussianLikelihood {
  double deviation = 1;

 private:
  friend detail::Access;

  void check(int outputs, const detail::HostTargets& targets) const {
    detail::require(detail::is_finite(deviation) && deviation > 0,
                    "GaussianLikelihood: the deviation is ", deviation, "; it must be positive.");
    detail::require_targets("GaussianLikelihood", targets.values.cols(), outputs);
  }
  template <class T>
  [[nodiscard]] COSTATE_HD double seed(const detail::LossRow<T>& row) const {
    return weighted_squares(row, 0.5 / (deviation * deviation)) +
           row.count_observed() * (log(deviation) + 0.5 * detail::log_two_pi);
  }
};

/// The Kullback-Leibler divergence of a normal from the standard one. y holds the means, and then
/// the logs of the deviations. It takes no targets.
class GaussianKl {
  friend detail::Access;

  static void check(int outputs, const detail::HostTargets& targets) {
    detail::require(outputs % 2 == 0, "GaussianKl: ", outputs,
                    " outputs cannot be means and log deviations.");
    detail::require_targets("GaussianKl", targets.values.cols(), 0);
  }
  template <class T>
  COSTATE_HD static double seed(const detail::LossRow<T>& row) {
    const int half = row.size / 2;
    double sum = 0;
    for (int i = 0; i < half; ++i) {
      const double excess = expm1(2 * row.y(half + i));  // The variance less 1.
      sum += 0.5 * (row.y(i) * row.y(i) + excess) - row.y(half + i);
      row.set_bar(i, row.y(i));
      row.set_bar(half + i, excess);
    }
    return sum;
  }
};

/// (|g| - norm)^2, where g is the gradient, by a row of the input, of the sum of all the batch's
/// outputs (Gulrajani et al., "Improved training of Wasserstein GANs", 2017). It takes no targets.
struct GradientPenalty {
  double norm = 1;

 private:
  friend detail::Access;

  void check(int /*outputs*/, const detail::HostTargets& targets) const {
    detail::require(detail::is_finite(norm) && norm >= 0, "GradientPenalty: the norm is ", norm,
                    "; it cannot be negative.");
    detail::require_targets("GradientPenalty", targets.values.cols(), 0);
  }
  /// Here the row is g.
  template <class T>
  [[nodiscard]] COSTATE_HD double seed(const detail::LossRow<T>& row) const {
    const double length = sqrt(row_dot(row.outputs, row.outputs, row.size, row.row));
    // Where g is 0, no direction is better than another.
    const double slope = length > 0 ? 2 * (length - norm) / length : 0;
    for (int i = 0; i < row.size; ++i) row.set_bar(i, slope * row.y(i));
    return (length - norm) * (length - norm);
  }
};

namespace detail {

/// y . target, whose derivative is the target.
struct GivenCotangent {
  static void check(int outputs, const HostTargets& targets) {
    require(targets.values.cols() == outputs, "backward: the cotangent has ", targets.values.cols(),
            " columns, but the output has ", outputs, ".");
  }
  template <class T>
  COSTATE_HD static double seed(const LossRow<T>& row) {
    double sum = 0;
    for (int i = 0; i < row.size; ++i) {
      sum += row.y(i) * row.target[i];
      row.set_bar(i, row.target[i]);
    }
    return sum;
  }
};

/// A missing target reads as 0. As the mask, it gives 1 for the others.
struct TargetValues {
  const double* values;
  int count;
  bool masked;
  bool as_mask;
  Status* fault;

  [[nodiscard]] COSTATE_HD int size() const { return count; }
  COSTATE_HD double operator[](int i) const {
    if (!check_index(i, count, fault) || (masked && !is_finite(values[i]))) return 0;
    return as_mask ? 1 : values[i];
  }
};

template <class Loss>
concept TakesMask =
    std::is_invocable_v<const Loss&, const AnyValues&, const TargetValues&, const TargetValues&>;

/// Refuses targets that do not suit the loss. Each of their rows goes with so many `outputs`.
template <class Loss>
void check_targets(const Loss& loss, [[maybe_unused]] int outputs, const HostTargets& targets) {
  if constexpr (requires { Access::check(loss, outputs, targets); }) {
    Access::check(loss, outputs, targets);
  } else if constexpr (!TakesMask<Loss>) {
    for (Index row = 0; targets.masked && row < targets.values.rows(); ++row) {
      const auto observed = std::ranges::count_if(targets.values.row(row), is_finite<double>);
      require(
          observed == 0 || observed == targets.values.cols(),
          "The mask leaves out some of the targets that the loss is given together, but the loss "
          "does not take it. Write the loss as (y, target, mask).");
    }
  }
}

/// Returns a row's loss, and writes its derivative. A user's functor `(y, target)` or
/// `(y, target, mask)` is differentiated with dual numbers.
template <class T, class Loss>
COSTATE_HD double seed_row(const Loss& loss, const LossRow<T>& row,
                           [[maybe_unused]] Status& fault) {
  if (row.masked && row.targets > 0 && row.count_observed() == 0) return 0;
  if constexpr (requires { Access::seed(loss, row); }) {
    return Access::seed(loss, row);
  } else {
    using N = Dual<double>;
    const TargetValues target{row.target, row.targets, row.masked, false, &fault};
    N value = 0;
    for (int first = 0; first < row.size; first += N::directions) {
      const RowValues<N, T, TileIndex<T>, false> y{
          row.outputs, {0, row.row}, row.size, -first, &fault};
      if constexpr (TakesMask<Loss>) {
        const TargetValues mask{row.target, row.targets, row.masked, true, &fault};
        value = call_user(loss, y, target, mask);
      } else {
        value = call_user(loss, y, target);
      }
      for (int k = 0; k < N::directions && first + k < row.size; ++k)
        row.set_bar(first + k, value.slope[k]);
    }
    return value.value;
  }
}

}  // namespace detail
}  // namespace costate
