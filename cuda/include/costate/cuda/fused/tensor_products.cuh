#pragma once

// The products of a block on tensor cores, in TF32. They stage their operands as the others do.
// Only float has them, and only from sm_80 on; elsewhere they have stand-ins that never run.

#include <costate/cuda/fused/block_products.cuh>

#include <mma.h>

namespace costate::detail {

template <class T>
__device__ bool uses_tensor_cores() {
  return sizeof(T) == 4 && block_facts().squares_at > 0;
}

template <bool Transposed, class T>
__device__ void multiply_on_tensor_cores(T* /*out*/, const T* /*in*/, int /*columns*/,
                                         int /*matrix_at*/) {}

template <class T>
class TensorOuterTile : public OuterTile<T, 8> {
 public:
  using OuterTile<T, 8>::OuterTile;
};

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800

/// A warp's factor: 16 x 8 on the left, or 8 x 16 on the right.
template <class Side, class Order>
struct TensorFactor : nvcuda::wmma::fragment<Side, tensor_side, tensor_side, tensor_depth,
                                             nvcuda::wmma::precision::tf32, Order> {
  /// The instruction itself would cut off the extra digits, which is biased.
  __device__ TensorFactor(const float* values, int stride) {
    nvcuda::wmma::load_matrix_sync(*this, values, static_cast<unsigned>(stride));
#pragma unroll
    for (float& value : this->x) value = nvcuda::wmma::__float_to_tf32(value);
  }
};

/// A warp's 16 x 16 sums.
class TensorSquare {
 public:
  __device__ TensorSquare() { nvcuda::wmma::fill_fragment(sums_, 0.0F); }

  __device__ void add(const auto& left, const auto& right) {
    nvcuda::wmma::mma_sync(sums_, left, right, sums_);
  }

  /// Which thread holds which sum is not known, and an edge of the square may have to be dropped,
  /// so they leave through shared memory: `visitor(row, column, piece)`, where a piece is a float
  /// or a Vector4.
  template <class Piece, class Visitor>
  __device__ void visit(Visitor visitor) const {
    constexpr int width = std::is_same_v<Piece, float> ? 1 : 4;
    float* const square =
        shared_at<float>(block_facts().squares_at) + WarpPlace{}.warp * tensor_side * tensor_side;
    nvcuda::wmma::store_matrix_sync(square, sums_, tensor_side, nvcuda::wmma::mem_row_major);
    __syncwarp();
#pragma unroll 1
    for (int i = thread_index() % warp_size * width; i < tensor_side * tensor_side;
         i += warp_size * width)
      visitor(i / tensor_side, i % tensor_side, *reinterpret_cast<const Piece*>(square + i));
    __syncwarp();
  }

 private:
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, tensor_side, tensor_side, tensor_depth, float>
      sums_;
};

/// One warp's 16 features of W x, or of its transpose times x, in up to `width` staged columns.
/// Terms beyond the matrix meet zeros in x, and features beyond it are dropped.
template <bool Transposed>
class TensorProductTile {
 public:
  __device__ TensorProductTile(int feature, int width) : feature_(feature), width_(width) {}

  __device__ void accumulate(const float* matrix, int stride, const float* x, int depth) {
    namespace wmma = nvcuda::wmma;
    using Order = std::conditional_t<Transposed, wmma::col_major, wmma::row_major>;
#pragma unroll 1
    for (int k = 0; k < depth; k += tensor_depth, x += tensor_depth * tensor_stride) {
      const int place = Transposed ? k * stride + feature_ : feature_ * stride + k;
      const TensorFactor<wmma::matrix_a, Order> weights(matrix + place, stride);
#pragma unroll
      for (int j = 0; j < across; ++j) {
        if (j * tensor_side >= width_) break;
        squares_[j].add(weights, TensorFactor<wmma::matrix_b, wmma::row_major>(x + j * tensor_side,
                                                                               tensor_stride));
      }
    }
  }

  __device__ void store(float* out, int stride, int features) const {
#pragma unroll
    for (int j = 0; j < across; ++j) {
      if (j * tensor_side >= width_) break;
      float* const corner = out + feature_ * stride + j * tensor_side;
      squares_[j].template visit<Vector4<float>>([&](int row, int column, Vector4<float> values) {
        if (feature_ + row < features) vector4_at(corner + row * stride + column) = values;
      });
    }
  }

 private:
  static constexpr int across = staged_columns / tensor_side;

  int feature_;
  int width_;
  TensorSquare squares_[across];
};

template <bool Transposed>
__device__ __noinline__ void multiply_on_tensor_cores(float* out, const float* in, int columns,
                                                      int matrix_at) {
  const PackedMatrix matrix = *shared_at<PackedMatrix>(matrix_at);
  const int features = Transposed ? matrix.source.columns : matrix.source.rows;
  const int inputs = Transposed ? matrix.source.rows : matrix.source.columns;
  const int depth = round_up(inputs, tensor_depth);
  for (int first = 0; first < columns; first += staged_columns) {
    stage_columns<tensor_stride>(in + first, columns, inputs, depth, columns - first);
    __syncthreads();
    for (int feature = WarpPlace{}.warp * tensor_side; feature < features;
         feature += WarpPlace::warps * tensor_side) {
      TensorProductTile<Transposed> product(feature, columns - first);
      product.accumulate(shared_at<float>(matrix.at), matrix.stride, shared_at<float>(0), depth);
      product.store(out + first, columns, features);
    }
    __syncthreads();
  }
}

/// One warp's 16 x 64 elements of the product of one staged panel by another's transpose.
template <>
class TensorOuterTile<float> {
 public:
  __device__ TensorOuterTile(int a_features, int b_features)
      : rows_(a_features - first_row()), columns_(b_features) {}

  [[nodiscard]] __device__ bool is_needed() const { return rows_ > 0; }

  __device__ void accumulate(const float* a, const float* b) {
    namespace wmma = nvcuda::wmma;
#pragma unroll 1
    for (int k = 0; k < warp_size; k += tensor_depth) {
      const TensorFactor<wmma::matrix_a, wmma::row_major> left(a + first_row() * panel_stride + k,
                                                               panel_stride);
#pragma unroll
      for (int j = 0; j < across; ++j) {
        squares_[j].add(left, TensorFactor<wmma::matrix_b, wmma::col_major>(
                                  b + j * tensor_side * panel_stride + k, panel_stride));
      }
    }
  }

  __device__ void add_to(MatrixView<float> sums) const {
    // Only narrow products are ever transposed.
    float* const first = sums.data + first_row() * sums.row_stride;
#pragma unroll
    for (int j = 0; j < across; ++j) {
      squares_[j].visit<float>([&](int row, int column, float value) {
        column += j * tensor_side;
        if (row < rows_ && column < columns_) first[row * sums.row_stride + column] += value;
      });
    }
  }

 private:
  static constexpr int across = panel_rows / tensor_side;

  __device__ static int first_row() { return WarpPlace{}.warp * tensor_side; }

  int rows_;
  int columns_;
  TensorSquare squares_[across];
};

#endif

}  // namespace costate::detail
