#pragma once

#include <costate/errors.hpp>

#include <climits>
#include <utility>
#include <vector>

namespace costate {

/// The entries of the Jacobian df/dy that can differ from zero. Entry (i, j) is the derivative of
/// dy[i] by y[j]. By default they are found for a functor, and other dynamics are dense.
class Sparsity {
 public:
  Sparsity() = default;

  static Sparsity dense() { return banded(INT_MAX, INT_MAX); }

  /// The entries with i - lower <= j <= i + upper.
  static Sparsity banded(int lower, int upper) {
    detail::require(lower >= 0 && upper >= 0, "Sparsity::banded: lower is ", lower,
                    " and upper is ", upper,
                    "; they count the diagonals beside the main one, so neither can be negative.");
    Sparsity result;
    result.costate_inner_ = {lower, upper};
    return result;
  }

  /// The diagonal, and these entries in any order.
  static Sparsity of(const std::vector<std::pair<int, int>>& entries) {
    Sparsity result = banded(0, 0);
    for (const auto& [i, j] : entries)
      result.costate_inner_.insert(result.costate_inner_.end(), {i, j});
    return result;
  }

 private:
  friend detail::Access;

  // The two widths of a band, and then i and j of each further entry. Empty if none is given.
  std::vector<int> costate_inner_;
};

}  // namespace costate
