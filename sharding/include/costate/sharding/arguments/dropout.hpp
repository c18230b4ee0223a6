#pragma once

#include <costate/sharding/arguments/dynamics.hpp>
#include <costate/sharding/arguments/rows.hpp>

namespace costate {
namespace detail {

inline Dropout checked_dropout(double rate, Random random, int units, const char* operation) {
  require(is_finite(rate) && rate >= 0 && rate < 1, operation, ": the rate is ", rate,
          "; it must be at least 0 and below 1.");
  return {random, rate, units};
}

}  // namespace detail

/// Masks for a functor to take as its context: 0 with probability `rate`, and otherwise
/// 1 / (1 - rate). A row's depend on `random` and on its place in the whole batch.
template <class T>
Matrix<T> dropout_masks(RowShare rows, int columns, double rate, Random random) {
  detail::require(rows.count >= 0 && columns >= 0, "dropout_masks: there cannot be ", rows.count,
                  " rows of ", columns, " columns.");
  const detail::Dropout dropout = detail::checked_dropout(rate, random, columns, "dropout_masks");
  Matrix<T> masks(rows.count, columns);
  for (Index row = 0; row < rows.count; ++row) {
    for (int i = 0; i < columns; ++i)
      masks(row, i) = static_cast<T>(dropout.mask(rows.first + row, i));
  }
  return masks;
}

}  // namespace costate
