#pragma once

#include <costate/errors.hpp>
#include <costate/matrix.hpp>

#include <algorithm>
#include <initializer_list>
#include <vector>

namespace costate {

/// One list of times for all rows, `{0, 1, 2}`, or a list for each row, `{{0, 1}, {0.5, 2, 3}}`.
class Times {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Times(const std::vector<double>& shared) : Times(&shared, 1, true) {}
  Times(std::initializer_list<double> shared) : Times(std::vector<double>(shared)) {}
  Times(const std::vector<std::vector<double>>& each)
      : Times(each.data(), std::ssize(each), false) {}
  Times(std::initializer_list<std::vector<double>> each)
      : Times(each.begin(), std::ssize(each), false) {}
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] bool shared() const { return shared_; }
  /// The length of the longest list.
  [[nodiscard]] Index size() const { return values_.cols(); }
  /// The list of one row.
  [[nodiscard]] std::vector<double> of(Index row) const {
    detail::require(shared_ || (row >= 0 && row < values_.rows()), "Times::of: there is no row ",
                    row, ".");
    const double* const first = values_.data() + (shared_ ? 0 : row * size());
    return {first, first + last_of(row) + 1};
  }

  // The rest is for the library's own use.

  /// A row for each list, padded with zeros.
  [[nodiscard]] const Matrix<double>& values() const { return values_; }
  Matrix<double>& values() { return values_; }
  [[nodiscard]] const Matrix<int>& lasts() const { return lasts_; }
  [[nodiscard]] int last_of(Index row) const { return lasts_(shared_ ? 0 : row, 0); }
  [[nodiscard]] double at(Index row, Index j) const { return values_(shared_ ? 0 : row, j); }

 private:
  Times(const std::vector<double>* lists, Index count, bool shared)
      : shared_(shared), lasts_(count, 1) {
    Index longest = shared ? 0 : 1;
    for (Index i = 0; i < count; ++i) longest = std::max(longest, std::ssize(lists[i]));
    values_.setZero(count, longest);
    for (Index i = 0; i < count; ++i) {
      std::ranges::copy(lists[i], values_.data() + i * longest);
      lasts_(i, 0) = static_cast<int>(lists[i].size()) - 1;
    }
  }

  bool shared_;
  Matrix<double> values_;
  Matrix<int> lasts_;
};

}  // namespace costate
