#pragma once

#include <costate/errors.hpp>
#include <costate/matrix.hpp>

#include <algorithm>
#include <span>
#include <vector>

namespace costate::detail {

/// So many copies in the place of each row.
template <class T>
Matrix<T> repeated_rows(const Matrix<T>& rows, Index copies) {
  Matrix<T> all(copies * rows.rows(), rows.cols());
  for (Index row = 0; row < all.rows(); ++row)
    std::copy_n(rows.data() + row / copies * rows.cols(), rows.cols(),
                all.data() + row * rows.cols());
  return all;
}

class TimeLists {
 public:
  TimeLists(std::span<const std::vector<double>> lists, bool shared)
      : shared_(shared), lasts_(lists.size(), 1) {
    Index longest = shared ? 0 : 1;
    for (const std::vector<double>& list : lists) longest = std::max(longest, std::ssize(list));
    values_.setZero(std::ssize(lists), longest);
    Index row = 0;
    for (const std::vector<double>& list : lists) {
      std::ranges::copy(list, values_.data() + row * longest);
      lasts_(row++, 0) = static_cast<int>(list.size()) - 1;
    }
  }

  [[nodiscard]] bool shared() const { return shared_; }
  /// The length of the longest list.
  [[nodiscard]] Index size() const { return values_.cols(); }
  [[nodiscard]] std::vector<double> of(Index row) const {
    require(shared_ || (row >= 0 && row < values_.rows()), "times: there is no row ", row, ".");
    const double* const first = values_.data() + (shared_ ? 0 : row * size());
    return {first, first + last_of(row) + 1};
  }

  /// A row for each list, padded with zeros.
  [[nodiscard]] const Matrix<double>& values() const { return values_; }
  Matrix<double>& values() { return values_; }
  [[nodiscard]] const Matrix<int>& lasts() const { return lasts_; }
  [[nodiscard]] int last_of(Index row) const { return lasts_(shared_ ? 0 : row, 0); }
  [[nodiscard]] double at(Index row, Index j) const { return values_(shared_ ? 0 : row, j); }

  /// Repeats each row's own list. With no copies, only the length of the longest is kept.
  void repeat_rows(Index copies) {
    if (shared_) return;
    values_ = repeated_rows(values_, copies);
    lasts_ = repeated_rows(lasts_, copies);
  }

 private:
  bool shared_;
  Matrix<double> values_;
  Matrix<int> lasts_;
};

}  // namespace costate::detail
