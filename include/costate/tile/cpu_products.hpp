#pragma once

// The matrix products of a tile. Their operands are small or already packed, so a general routine
// would spend much of its time repacking them; bench/products.cpp compares them with Eigen's. Every
// output sums its terms in index order, so a row's result does not depend on its place in the tile.

#include <costate/simd/pack.hpp>
#include <costate/tile/tile.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

COSTATE_HOST_PRAGMAS_BEGIN

namespace costate::detail::inline COSTATE_VECTOR_ABI {

// A block of outputs fills three quarters of the vector registers, and its operands the rest.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int block_sums = 24;
inline constexpr int block_packs = 4;
#else
inline constexpr int block_sums = 12;
inline constexpr int block_packs = 2;
#endif
template <int Packs>
inline constexpr int block_rows = std::min(8, block_sums / Packs);

inline constexpr std::size_t cache_line = 64;
/// A matrix larger than this will not stay in the second-level cache beside its operands.
inline constexpr std::size_t large_matrix_bytes = std::size_t{256} << 10;

/// Addresses to fetch, one for each term of a product. They need not be valid.
struct Fetches {
  std::uintptr_t next;
  std::size_t stride;

  COSTATE_INLINE void issue() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer, it could not pass an array's end
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    next += stride;
  }
};

/// Memory that will be wanted soon. A product leaves the bus idle, so it fetches some on the way.
class Lookahead {
 public:
  void expect(const void* start, std::size_t bytes) {
    next_ = reinterpret_cast<std::uintptr_t>(start);
    end_ = next_ + bytes;
  }

  /// With nothing left, it names the same line over and over: its own.
  COSTATE_INLINE Fetches take(int terms) {
    if (next_ >= end_) return {reinterpret_cast<std::uintptr_t>(this), 0};
    const Fetches fetches{next_, cache_line};
    next_ += cache_line * static_cast<std::size_t>(terms);
    return fetches;
  }

 private:
  std::uintptr_t next_ = 0;
  std::uintptr_t end_ = 0;
};

template <class T>
bool is_large(MatrixView<T> matrix) {
  return sizeof(T) * static_cast<std::size_t>(matrix.rows) *
             static_cast<std::size_t>(matrix.columns) >
         large_matrix_bytes;
}

/// A product a b, and where it goes: `sink.start(row, column)` is what the sum of a pack of outputs
/// starts from, and `sink(row, column, sum)` takes it.
template <class T, class Sink>
struct Multiplication {
  MatrixView<const T> a;
  Tile<T> b;
  int columns;  // A multiple of the pack width.
  Sink sink;
  Lookahead* lookahead;
  bool large = false;  // Whether a is, or is part of, a large matrix.

  void run() const {
    // Six packs go better as two threes than as four and two.
    if constexpr (block_packs > 3) {
      if (columns % (3 * width) == 0) return panels<3>(0);
    }
    panels<block_packs>(0);
  }

 private:
  static constexpr int width = Pack<T>::width;

  template <int Packs>
  void panels(int begin) const {
    const int end = columns - (columns - begin) % (Packs * width);
    // A large matrix should pass once; beside a small one, a panel of b stays in the first cache.
    const int together = large ? end - begin : Packs * width;
    for (int column = begin; column < end; column += together)
      strips<block_rows<Packs>, Packs>(0, column, column + together);
    if constexpr (Packs > 1) {
      if (end < columns) panels<Packs - 1>(end);
    }
  }

  template <int Rows, int Packs>
  __attribute__((noinline)) void strips(int row, int begin, int end) const {
    // Two rows have too few sums to hide their waits, so eight go better as two fours.
    for (; row + Rows <= a.rows && (Rows != 6 || a.rows - row != 8); row += Rows) {
      for (int column = begin; column < end; column += Packs * width) {
        block<Rows, Packs>(
            row, column,
            large && column == begin ? rows_after(row, Rows) : lookahead->take(a.columns));
      }
    }
    if constexpr (Rows > 1) {
      if (row < a.rows) strips<(Rows > 4 ? 4 : Rows / 2), Packs>(row, begin, end);
    }
  }

  /// The part of `a` that the next blocks will read.
  [[nodiscard]] Fetches rows_after(int row, int count) const {
    const auto start = reinterpret_cast<std::uintptr_t>(&a(row, 0));
    if (a.row_stride == 1)
      return {start + 2 * cache_line, sizeof(T) * static_cast<std::size_t>(a.column_stride)};
    const std::size_t stride = sizeof(T) * static_cast<std::size_t>(count);
    return {start + stride * static_cast<std::size_t>(a.row_stride), stride};
  }

  template <int Rows, int Packs>
  COSTATE_INLINE void block(int row, int column, Fetches fetches) const {
    using P = Pack<T>;
    const Sink to = sink;
    P sums[Rows][Packs];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Packs; ++i)
      sums[i / Packs][i % Packs] = to.start(row + i / Packs, column + i % Packs * width);
    const T* factors = &a(row, 0);
    const T* terms = &b(0, column);
    const std::ptrdiff_t row_stride = a.row_stride;
    for (int k = a.columns; k > 0; --k, factors += a.column_stride, terms += b.stride) {
      fetches.issue();
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const P factor = factors[i * row_stride];
#pragma GCC unroll 4
        for (int j = 0; j < Packs; ++j)
          sums[i][j] = multiply_add(factor, reinterpret_cast<const P*>(terms)[j], sums[i][j]);
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Packs; ++i)
      to(row + i / Packs, column + i % Packs * width, sums[i / Packs][i % Packs]);
  }
};

template <class T>
struct StoreInTile {
  Tile<T> to;
  bool continues = false;  // The sums go on from what is there.

  [[nodiscard]] COSTATE_INLINE Pack<T> start(int row, int column) const {
    return continues ? to[TileIndex<Pack<T>>{row, column}] : Pack<T>(0);
  }
  COSTATE_INLINE void operator()(int row, int column, Pack<T> value) const {
    to[TileIndex<Pack<T>>{row, column}] = value;
  }
};

/// out = a b.
template <class T>
void multiply(Tile<T> out, MatrixView<const T> a, Tile<T> b, int columns, Lookahead& lookahead) {
  // Each term of a transpose is on a page of its own, so a large one is taken a few at a time.
  const int depth = is_large(a) && a.column_stride != 1 ? 64 : a.columns;
  for (int k = 0; k < a.columns; k += depth) {
    const MatrixView<const T> part{&a(0, k), a.rows, std::min(depth, a.columns - k), a.row_stride,
                                   a.column_stride};
    Multiplication<T, StoreInTile<T>>{part,         b.from(k),  columns,
                                      {out, k > 0}, &lookahead, is_large(a)}
        .run();
  }
}

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI

COSTATE_HOST_PRAGMAS_END
