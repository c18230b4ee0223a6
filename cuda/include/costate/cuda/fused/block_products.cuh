#pragma once

// The matrix products of a block, from shared memory into registers.
//
// A warp is 4 groups of 8 threads. Each thread holds a tile of Rows x 4 results, and loads its
// operands as vectors of four: 12 loads for 128 multiply-adds. The groups read different rows of a
// matrix, and the threads of a group different vectors of four, so that no two words of a load
// share a bank.

#include <costate/cuda/runtime/shared_memory.cuh>

namespace costate::detail {

struct WarpPlace {
  static constexpr int warps = block_threads / warp_size;
  static constexpr int groups = warp_size / vectors_across;

  int warp = thread_index() / warp_size;
  int group = thread_index() / vectors_across % groups;
  int across = thread_index() % vectors_across;
};

/// One warp's 4 Rows x 32 results of W x, or of its transpose times x. Those beyond the last
/// feature are computed from the padding, and dropped.
template <class T, int Rows, bool Transposed>
class ProductTile {
 public:
  static constexpr int features = WarpPlace::groups * Rows;

  __device__ explicit ProductTile(int first_feature)
      : first_(first_feature + WarpPlace{}.group * (by_vectors ? 4 : 1)) {
    for (Vector4<T>& sum : sums_) sum = 0;
  }

  /// `x` is this thread's Vector4 in the first of `depth` staged rows.
  __device__ void accumulate(const T* matrix, int stride, const T* x, int depth) {
    const T* weights = matrix + first_ * (Transposed ? 1 : stride);
#pragma unroll(Transposed ? 2 : 1)
    for (int k = 0; k < depth; k += 4) {
      if constexpr (Transposed) {
        for (int j = 0; j < 4; ++j, weights += stride)
          add_row(weights, vector4_at(x + j * staged_columns));
      } else {
        add_columns(weights, stride, x);
        weights += 4;
      }
      x += 4 * staged_columns;
    }
  }

  __device__ void store(T* out, int stride, int count) const {
    out += first_ * stride;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (offset(i) < count - first_) vector4_at(out + offset(i) * stride) = sums_[i];
    }
  }

 private:
  /// The features of a transpose lie side by side, so a thread takes them four at a time.
  static constexpr bool by_vectors = Transposed && Rows > 1;

  /// How far feature `i` of this thread is from its first.
  __device__ static constexpr int offset(int i) {
    return by_vectors ? WarpPlace::groups * (i - i % 4) + i % 4 : WarpPlace::groups * i;
  }

  __device__ void add_row(const T* row, Vector4<T> input) {
#pragma unroll
    for (int i = 0; i < Rows; i += 4) {
      const Vector4<T> w = by_vectors ? vector4_at(row + offset(i)) : Vector4<T>(*row);
#pragma unroll
      for (int j = 0; j < smaller(Rows, 4); ++j)
        sums_[i + j] = multiply_add(w.lanes[j], input, sums_[i + j]);
    }
  }

  __device__ void add_columns(const T* weights, int stride, const T* x) {
    Vector4<T> inputs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) inputs[j] = vector4_at(x + j * staged_columns);
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const Vector4<T> w = vector4_at(weights + offset(i) * stride);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums_[i] = multiply_add(w.lanes[j], inputs[j], sums_[i]);
    }
  }

  int first_;
  Vector4<T> sums_[Rows];
};

/// Copies `width` columns of `in` to the start of shared memory, and zeros up to row `depth`.
template <int Stride = staged_columns, class T>
__device__ void stage_columns(const T* in, int stride, int rows, int depth, int width) {
  constexpr int vectors = staged_columns / 4;
  constexpr int step = block_threads / vectors;
  constexpr int batch = 4;  // Loads in flight together.
  const int column = 4 * (thread_index() % vectors);
  if (column >= width) return;
  int row = thread_index() / vectors;
  const T* from = in + row * stride + column;
  T* to = shared_at<T>(0) + row * Stride + column;
#pragma unroll 1
  for (; row + (batch - 1) * step < rows; row += batch * step) {
    Vector4<T> values[batch];
    for (int i = 0; i < batch; ++i, from += step * stride) values[i] = vector4_at(from);
    for (int i = 0; i < batch; ++i, to += step * Stride) vector4_at(to) = values[i];
  }
#pragma unroll 1
  for (; row < depth; row += step, from += step * stride, to += step * Stride)
    vector4_at(to) = row < rows ? vector4_at(from) : Vector4<T>(0);
}

template <class T, int Rows, bool Transposed>
__device__ __noinline__ void multiply_in_block(T* out, const T* in, int columns, int matrix_at) {
  using Product = ProductTile<T, Rows, Transposed>;
  const PackedMatrix matrix = *shared_at<PackedMatrix>(matrix_at);
  const int features = Transposed ? matrix.source.columns : matrix.source.rows;
  const int inputs = Transposed ? matrix.source.rows : matrix.source.columns;
  const int depth = round_up(inputs, 4);
  const WarpPlace place;
  const int column = place.warp % 2 * warp_size + 4 * place.across;
  for (int first = 0; first < columns; first += staged_columns) {
    stage_columns(in + first, columns, inputs, depth, columns - first);
    __syncthreads();
    for (int feature = place.warp / 2 * Product::features;
         feature < features && first + column < columns;
         feature += WarpPlace::warps / 2 * Product::features) {
      Product product(feature);
      product.accumulate(shared_at<T>(matrix.at), matrix.stride, shared_at<T>(0) + column, depth);
      product.store(out + first + column, columns, features);
    }
    __syncthreads();
  }
}

/// One side of a sum of outer products.
template <class T>
struct Factor {
  const T* data;
  int features;
  bool weighted;

  [[nodiscard]] __device__ Factor from(int feature, int stride) const {
    return {data + feature * stride, features - feature, weighted};
  }

  /// Copies a warp's worth of columns of the first `panel_rows` features to `to`.
  __device__ void stage(T* to, int stride, int column, Vector4<T> weight) const {
    constexpr int step = block_threads / vectors_across;
    const int first = thread_index() / vectors_across;
    Vector4<T> values[panel_rows / step];
#pragma unroll
    for (int i = 0; i < panel_rows / step; ++i) {
      if (first + i * step < features)
        values[i] = vector4_at(data + (first + i * step) * stride + column);
    }
#pragma unroll
    for (int i = 0; i < panel_rows / step; ++i) {
      if (first + i * step >= features) continue;
      if (weighted) values[i] = where(weight != 0, weight * values[i], 0);
      vector4_at(to + (first + i * step) * panel_stride + column % warp_size) = values[i];
    }
  }
};

/// One warp's 4 Rows x 32 elements of the product of one staged panel by another's transpose.
template <class T, int Rows>
class OuterTile {
 public:
  __device__ OuterTile(int a_features, int b_features)
      : a_features_(a_features), b_features_(b_features) {}

  [[nodiscard]] __device__ bool is_needed() const {
    return place_.warp / 2 * WarpPlace::groups * Rows < a_features_ &&
           place_.warp % 2 * warp_size < b_features_;
  }

  /// Rows beyond a panel's features hold whatever was there, and their results are dropped.
  __device__ void accumulate(const T* a, const T* b) {
    a += a_feature(0) * panel_stride;
    b += b_feature(0) * panel_stride;
#pragma unroll 2
    for (int column = 0; column < warp_size; column += 4) {
      Vector4<T> right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j)
        right[j] = vector4_at(b + vectors_across * j * panel_stride + column);
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const Vector4<T> left = vector4_at(a + WarpPlace::groups * i * panel_stride + column);
#pragma unroll
        for (int k = 0; k < 16; ++k)
          sums_[i][k % 4] = fma(left.lanes[k / 4], right[k % 4].lanes[k / 4], sums_[i][k % 4]);
      }
    }
  }

  __device__ void add_to(MatrixView<T> sums) {
    // All loads come first, so that they wait for memory together.
    visit(sums, [](T& own, const T& total) { own += total; });
    visit(sums, [](const T& own, T& total) { total = own; });
  }

 private:
  [[nodiscard]] __device__ int a_feature(int i) const {
    return WarpPlace::groups * (place_.warp / 2 * Rows + i) + place_.group;
  }
  [[nodiscard]] __device__ int b_feature(int j) const {
    return place_.warp % 2 * warp_size + vectors_across * j + place_.across;
  }

  template <class Visitor>
  __device__ void visit(MatrixView<T> sums, Visitor visitor) {
    // Only narrow products are ever transposed, and a constant stride saves a register a result.
    const int column_stride = Rows == 1 ? sums.column_stride : 1;
    T* const first = &sums(a_feature(0), b_feature(0));
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (a_feature(i) >= a_features_) break;
      T* const row = first + WarpPlace::groups * i * sums.row_stride;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (b_feature(j) < b_features_)
          visitor(sums_[i][j], row[vectors_across * j * column_stride]);
      }
    }
  }

  WarpPlace place_;
  int a_features_;
  int b_features_;
  T sums_[Rows][4] = {};
};

/// `Result` is what a warp holds of the sums, such as an OuterTile.
template <class T, class Result>
__device__ __noinline__ void add_panel_products(MatrixView<T> sums, Factor<T> a, Factor<T> b,
                                                const T* weights, int lanes, int columns) {
  T* const staged_a = shared_at<T>(0);
  T* const staged_b = staged_a + panel_rows * panel_stride;
  Result tile(a.features, b.features);
  const int offset = 4 * WarpPlace{}.across;
#pragma unroll 1
  for (int column = offset, row = offset; column < columns; column += warp_size) {
    const Vector4<T> weight = vector4_at(weights + row);
    row = row + warp_size < lanes ? row + warp_size : offset;
    a.stage(staged_a, columns, column, weight);
    b.stage(staged_b, columns, column, weight);
    __syncthreads();
    if (tile.is_needed()) tile.accumulate(staged_a, staged_b);
    __syncthreads();
  }
  if (tile.is_needed()) tile.add_to(sums);
}

/// For an OuterTile of one row, `a` must be narrow.
template <class T, class Result>
__device__ __noinline__ void add_outer_products_in_block(MatrixView<T> sums, Factor<T> a,
                                                         Factor<T> b, const T* weights, int lanes,
                                                         int columns) {
#pragma unroll 1
  for (int i = 0; i < a.features; i += panel_rows) {
#pragma unroll 1
    for (int j = 0; j < b.features; j += panel_rows) {
      MatrixView<T> part = sums;
      part.data = &sums(i, j);
      add_panel_products<T, Result>(part, a.from(i, columns), b.from(j, columns), weights, lanes,
                                    columns);
    }
  }
  __syncthreads();
}

}  // namespace costate::detail
