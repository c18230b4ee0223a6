#pragma once

#include <costate/tile/held_products.hpp>
#include <costate/tile/vector_multiplier.hpp>

#include <cstdint>
#include <vector>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// What a FeatureTeam keeps of the matrices among the parameters.
template <class T>
class RowProducts {
 public:
  /// What becomes of the terms of the gradient.
  enum class Sums : std::uint8_t { at_once, held, unwanted };

  Sums sums = Sums::at_once;

  void add(MatrixView<const T> matrix) {
    matrices_.push_back({VectorMultiplier<T>(matrix), VectorMultiplier<T>(matrix.transposed()),
                         HeldProducts<T>(matrix.rows, matrix.columns)});
    widest_ = std::max({widest_, matrix.rows, matrix.columns});
    result_ = {1, widest_};
  }

  /// Follows a change of these values.
  void refresh(const T* first, int count) {
    for (Entry& entry : matrices_) {
      const T* const source = entry.packed.source().data;
      if (source < first || source >= first + count) continue;
      entry.packed.refresh();
      entry.transposed.refresh();
    }
  }

  /// `matrix` must have been added, or its transpose. The result lasts until the next one.
  const T* product(MatrixView<const T> matrix, const T* x) {
    const Entry& entry = entry_at(matrix.data);
    const MatrixView<const T>& source = entry.packed.source();
    const bool is_same = source.rows == matrix.rows && source.row_stride == matrix.row_stride;
    (is_same ? entry.packed : entry.transposed).multiply(result_.data(), x);
    return result_.data();
  }

  /// Until `release`, `gradient` lacks the terms of the matrices. It is laid out like `values`.
  void start_holding(const T* values, const T* gradient) {
    sums = Sums::held;
    values_ = values;
    gradient_ = gradient;
    for (Entry& entry : matrices_) entry.held.discard();
  }

  COSTATE_ONE_COPY void hold(T* first, T weight, const T* left, const T* right) {
    Entry& entry = entry_at(values_ + (first - gradient_));
    const MatrixView<const T>& shape = entry.packed.source();
    entry.held.hold({first, shape.rows, shape.columns, shape.row_stride, 1}, weight, left, right);
  }

  void release() {
    for (Entry& entry : matrices_) entry.held.release();
    sums = Sums::at_once;
  }

 private:
  struct Entry {
    VectorMultiplier<T> packed;
    VectorMultiplier<T> transposed;
    HeldProducts<T> held;
  };

  Entry& entry_at(const T* source) {
    Entry* entry = matrices_.data();
    while (entry->packed.source().data != source) ++entry;
    return *entry;
  }

  std::vector<Entry> matrices_;
  int widest_ = 0;
  AlignedValues<T> result_;
  const T* values_ = nullptr;
  const T* gradient_ = nullptr;
};

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
