#pragma once

#include <costate/math.hpp>
#include <costate/sharding/arguments/rows.hpp>

#include <span>

namespace costate {
namespace detail {

struct PairStorage {
  const Rows* first;
  const Rows* second;  // Null if there is none.
};

/// Rows, or two sets of them in braces. Like those, make it only as an argument.
class RowsPair {
 public:
  // NOLINTBEGIN(*-explicit-*)
  template <class Derived>
  RowsPair(const Eigen::DenseBase<Derived>& values)
      : held_(std::in_place, values), costate_inner_{&*held_, nullptr} {}
  RowsPair(const Rows& values) : costate_inner_{&values, nullptr} {}
  // NOLINTEND(*-explicit-*)
  RowsPair(const Rows& first, const Rows& second) : costate_inner_{&first, &second} {}

 private:
  friend Access;

  std::optional<Rows> held_;
  PairStorage costate_inner_;
};

}  // namespace detail

/// What a loss compares with: `targets`, or `{targets, mask}`. The mask has the same shape, with 1
/// where a value was observed and 0 where it is missing. A missing value may be anything.
class Targets : public detail::RowsPair {
 public:
  using RowsPair::RowsPair;
};

namespace detail {

struct HostTargets {
  Matrix<double> values;  // If `masked`, NaN stands for a missing value, and for nothing else.
  bool masked = false;
};

/// If there are `widths`, each row is looked at only so far.
inline HostTargets to_host(const PairStorage& targets, const char* operation,
                           std::span<const Index> widths = {}) {
  HostTargets result{to_host<double>(*targets.first), targets.second != nullptr};
  if (!result.masked) return result;
  Matrix<double>& values = result.values;
  const Matrix<double> mask = to_host<double>(*targets.second);
  require(mask.rows() == values.rows() && mask.cols() == values.cols(), operation,
          ": the targets are ", values.rows(), " x ", values.cols(), ", but their mask is ",
          mask.rows(), " x ", mask.cols(), ".");
  for (Index row = 0; row < values.rows(); ++row) {
    const Index width = widths.empty() ? values.cols() : widths[static_cast<std::size_t>(row)];
    for (Index i = 0; i < width; ++i) {
      require(is_finite(mask(row, i)) && (mask(row, i) == 0 || mask(row, i) == 1), operation,
              ": the mask is ", mask(row, i), " in row ", row, ", column ", i,
              "; it must be 0 or 1.");
      require(mask(row, i) == 0 || is_finite(values(row, i)), operation, ": the target in row ",
              row, ", column ", i, " is ", values(row, i),
              ", but the mask says that it was observed.");
      if (mask(row, i) == 0) values(row, i) = not_a_number<double>();
    }
  }
  return result;
}

}  // namespace detail
}  // namespace costate
