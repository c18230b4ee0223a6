#pragma once

// Sums over the rows of a tile, which is what parameters' gradients are. The rows lie along the
// vector lanes, so either a factor is transposed first, or the lanes are added up last.

#include <costate/tile/cpu_products.hpp>

#include <algorithm>
#include <utility>

COSTATE_HOST_PRAGMAS_BEGIN

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// Exchanges the odd groups of `Span` lanes in `a` with the even groups in `b`.
template <int Span, class T, int... Lane>
COSTATE_INLINE void exchange(Pack<T>& a, Pack<T>& b, std::integer_sequence<int, Lane...> /*all*/) {
  constexpr int width = Pack<T>::width;
  const auto x = a.lanes;
  const auto y = b.lanes;
#ifdef __clang__
  a.lanes = __builtin_shufflevector(x, y, ((Lane & Span) != 0 ? Lane - Span + width : Lane)...);
  b.lanes = __builtin_shufflevector(x, y, ((Lane & Span) != 0 ? Lane + width : Lane + Span)...);
#else  // GCC has that form too, but nvcc cannot pass a pack of indices through to it.
  using Indices = typename Pack<T>::Words;
  a.lanes = __builtin_shuffle(x, y, Indices{((Lane & Span) != 0 ? Lane - Span + width : Lane)...});
  b.lanes = __builtin_shuffle(x, y, Indices{((Lane & Span) != 0 ? Lane + width : Lane + Span)...});
#endif
}

/// Transposes a square of packs by exchanging its off-diagonal blocks at every scale.
template <class T, int Span = Pack<T>::width / 2>
COSTATE_INLINE void transpose(Pack<T>* square) {
  constexpr int width = Pack<T>::width;
#pragma GCC unroll 16
  for (int i = 0; i < width; ++i) {
    if ((i & Span) == 0) {
      exchange<Span>(square[i], square[i | Span], std::make_integer_sequence<int, width>{});
    }
  }
  if constexpr (Span > 1) transpose<T, Span / 2>(square);
}

/// Lane i of the result is the sum of the lanes of `square[i]`, for a power of two of them.
template <int Count, class T, int Span = Pack<T>::width / 2>
COSTATE_INLINE Pack<T> add_lanes(Pack<T>* square) {
  constexpr int pairs = std::min(Span, Count);
#pragma GCC unroll 8
  for (int i = 0; i < pairs; ++i) {
    Pack<T> other = square[Span < Count ? i + Span : i];
    exchange<Span>(square[i], other, std::make_integer_sequence<int, Pack<T>::width>{});
    square[i] += other;
  }
  if constexpr (Span > 1) return add_lanes<Count, T, Span / 2>(square);
  return square[0];
}

/// Rows of at least a pack's width, at any alignment.
template <class T>
struct AddToMatrix {
  T* data;
  std::ptrdiff_t stride;
  int last;  // The column of the last pack, which may overlap the one before it.

  [[nodiscard]] COSTATE_INLINE Pack<T> start(int row, int column) const {
    __builtin_prefetch(place(row, column), 1);
    return 0;
  }
  COSTATE_INLINE void operator()(int row, int column, Pack<T> value) const {
    (Pack<T>::read(place(row, column)) + value).write(place(row, column));
  }

 private:
  [[nodiscard]] COSTATE_INLINE T* place(int row, int column) const {
    return data + row * stride + std::min(column, last);
  }
};

/// The terms of a sum over parts and rows: weight(row) factors(row) wide(feature). Without
/// `factors`, they are 1.
template <class T>
struct DotProducts {
  using P = Pack<T>;

  WithTangents<T> wide;
  std::ptrdiff_t stride;
  const T* factors;
  Tile<T> weights;

  /// Adds the sum of feature i to sums(i, 0).
  void add_to(MatrixView<T> sums) const {
    constexpr int few = 2;
    int feature = 0;
    // A few features are not worth a whole square, unless they can overlap the one before.
    for (; sums.rows >= P::width && sums.rows - feature > few; feature += P::width) {
      const int first = std::min(feature, sums.rows - P::width);
      add_some<P::width>(sums, first, feature - first);
    }
    for (; feature + few <= sums.rows; feature += few) add_some<few>(sums, feature, 0);
    if (feature < sums.rows) add_some<1>(sums, feature, 0);
  }

 private:
  /// Adds the sums of `Count` features from `first` on, but for `done` of them.
  template <int Count>
  COSTATE_INLINE void add_some(MatrixView<T> sums, int first, int done) const {
    P square[Count];
#pragma GCC unroll 16
    for (P& sum : square) sum = 0;
    for (int k = 0, row = 0; k < wide.columns(); k += P::width) {
      const P weight = weights[TileIndex<P>{0, row}];
      const P factor = factors == nullptr ? weight : weight * P::read(factors + k);
      const T* values = wide.data + first * stride + k;
#pragma GCC unroll 16
      for (int i = 0; i < Count; ++i, values += stride)
        square[i] = where(weight != 0, multiply_add(factor, P::read(values), square[i]), square[i]);
      row = row + P::width < wide.lanes ? row + P::width : 0;
    }
    const P totals = add_lanes<Count>(square);
    T* const target = &sums(first, 0);
    if (Count == P::width && done == 0 && sums.row_stride == 1)
      return (P::read(target) + totals).write(target);
    for (int i = done; i < Count; ++i) target[i * sums.row_stride] += totals.lanes[i];
  }
};

/// Writes the transpose of a pack's width of weighted features, over `terms` columns from `first`.
/// The first `repeated` features become zeros.
template <class T>
void write_transpose(Tile<T> to, WithTangents<T> from, Tile<T> weights, int first, int terms,
                     int repeated) {
  using P = Pack<T>;
  P order;
  for (int i = 0; i < P::width; ++i) order.lanes[i] = static_cast<T>(i);
  const auto fresh = order >= repeated;
  for (int k = 0, row = first % from.lanes; k < terms; k += P::width) {
    const P weight = weights[TileIndex<P>{0, row}];
    P square[P::width];
#pragma GCC unroll 16
    for (int i = 0; i < P::width; ++i)
      square[i] = where(weight != 0, weight * from[0][TileIndex<P>{i, first + k}], 0);
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < P::width; ++i) to[TileIndex<P>{k + i, 0}] = where(fresh, square[i], 0);
    row = row + P::width < from.lanes ? row + P::width : 0;
  }
}

template <class T>
void add_outer_products(MatrixView<T> sums, WithTangents<T> left, WithTangents<T> right,
                        Tile<T> weights, Lookahead& lookahead) {
  constexpr int width = Pack<T>::width;
  const std::ptrdiff_t left_stride = left.columns();
  const std::ptrdiff_t right_stride = right.columns();
  if (std::min(2 * sums.rows, sums.columns + 1) <= width || sums.column_stride != 1) {
    const bool swapped = sums.rows < sums.columns;
    if (swapped) sums = sums.transposed();
    const WithTangents<T> wide{swapped ? right.data : left.data, right.count, right.lanes};
    for (int j = 0; j < sums.columns; ++j) {
      DotProducts<T>{wide, swapped ? right_stride : left_stride,
                     swapped ? left.data + j * left_stride : right.data + j * right_stride, weights}
          .add_to({&sums(0, j), sums.rows, 1, sums.row_stride, 1});
    }
    return;
  }

  constexpr int panel = block_packs * width;
  constexpr int depth = 128;
  alignas(Pack<T>) T buffer[depth * panel];
  for (int first = 0; first < right.columns(); first += depth) {
    const int terms = std::min(depth, right.columns() - first);
    const MatrixView<const T> factors{left.data + first, sums.rows, terms, left.columns(), 1};
    for (int column = 0; column < sums.columns; column += panel) {
      const int columns = round_up(std::min(panel, sums.columns - column), width);
      const int last = sums.columns - width - column;
      for (int j = 0; j < columns; j += width) {
        const int feature = std::min(j, last);
        write_transpose<T>(
            {buffer + j, panel},
            {right.data + (column + feature) * right_stride, right.count, right.lanes}, weights,
            first, terms, j - feature);
      }
      const AddToMatrix<T> sink{&sums(0, column), sums.row_stride, last};
      Multiplication<T, AddToMatrix<T>>{factors, {buffer, panel}, columns, sink, &lookahead}.run();
    }
  }
}

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI

COSTATE_HOST_PRAGMAS_END
