#pragma once

// One row's term of a matrix's gradient is an outer product, and adding it passes over the whole
// matrix for one multiplication an entry. So the factors of several terms are held back, and then
// added as one matrix product.

#include <costate/tile/aligned_values.hpp>
#include <costate/tile/cpu_team.hpp>

#include <algorithm>
#include <utility>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// to += factor values, at any alignment.
template <class T>
COSTATE_INLINE void add_scaled(T* to, T factor, const T* values, int count) {
  using P = Pack<T>;
  int i = 0;
  for (; i + P::width <= count; i += P::width)
    multiply_add(P(factor), P::read(values + i), P::read(to + i)).write(to + i);
  for (; i < count; ++i) to[i] += factor * values[i];
}

template <class T>
class HeldProducts {
  static constexpr int width = Pack<T>::width;
  static constexpr int most_terms = 48;
  static constexpr int rows_at_once = 24;

 public:
  /// The vector lanes run along the longer side of a matrix that is narrow.
  HeldProducts(int rows, int columns)
      : is_swapped_(columns < width && rows > columns),
        rows_(is_swapped_ ? columns : rows),
        columns_(is_swapped_ ? rows : columns),
        padded_(round_up(columns_, width)),
        lefts_(most_terms, rows_),
        rights_(most_terms, padded_),
        product_(rows_at_once, padded_) {}

  void discard() { terms_ = 0; }

  /// `sums` will gain weight left right^T. It must be the same until `release`.
  void hold(MatrixView<T> sums, T weight, const T* left, const T* right) {
    if (terms_ == most_terms) release();
    if (is_swapped_) std::swap(left, right);
    sums_ = is_swapped_ ? sums.transposed() : sums;
    write_scaled(lefts_.data() + terms_ * rows_, weight, left, rows_);
    write_scaled(as_tile(rights_).from(terms_).data, 1, right, columns_);
    ++terms_;
  }

  COSTATE_ONE_COPY void release() {
#ifndef __CUDA_ARCH__
    Lookahead nothing;
    for (int first = 0; terms_ > 0 && first < rows_; first += rows_at_once) {
      const int count = std::min(rows_at_once, rows_ - first);
      const Tile<T> product = as_tile(product_);
      multiply<T>(product, {lefts_.data() + first, count, terms_, 1, rows_}, as_tile(rights_),
                  padded_, nothing);
      for (int i = 0; i < count; ++i) {
        if (!is_swapped_) add_scaled(&sums_(first + i, 0), T(1), &product(i, 0), columns_);
        for (int j = 0; is_swapped_ && j < columns_; ++j) sums_(first + i, j) += product(i, j);
      }
    }
#endif
    terms_ = 0;
  }

 private:
  COSTATE_INLINE static void write_scaled(T* to, T factor, const T* values, int count) {
    int i = 0;
    for (; i + width <= count; i += width) (factor * Pack<T>::read(values + i)).write(to + i);
    for (; i < count; ++i) to[i] = factor * values[i];
  }

  Tile<T> as_tile(AlignedValues<T>& values) const { return {values.data(), padded_}; }

  bool is_swapped_;
  int rows_;
  int columns_;
  int padded_;
  AlignedValues<T> lefts_;
  AlignedValues<T> rights_;
  AlignedValues<T> product_;
  MatrixView<T> sums_{};
  int terms_ = 0;
};

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
