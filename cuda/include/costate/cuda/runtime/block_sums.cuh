#pragma once

// Sums over the features and over the rows of a tile, each in an order that is fixed.

#include <costate/cuda/runtime/plan.hpp>
#include <costate/cuda/runtime/vector4.cuh>
#include <costate/tile/team.hpp>

namespace costate::detail {

inline __device__ int thread_index() { return static_cast<int>(threadIdx.x); }
inline __device__ int block_size() { return static_cast<int>(blockDim.x); }

/// Eight neighbouring threads cover a warp's worth of rows in one feature: 128 bytes of floats.
inline constexpr int vectors_across = warp_size / 4;

/// The rows that a block works on: so many vectors of four from `first` on.
struct BlockRows {
  int first;
  int vectors = vectors_across;

  /// This thread's first row, and its place among the threads that have the same rows.
  [[nodiscard]] __device__ int row() const {
    return first + 4 * static_cast<int>(threadIdx.x % static_cast<unsigned>(vectors));
  }
  [[nodiscard]] __device__ int slice() const {
    return static_cast<int>(threadIdx.x / static_cast<unsigned>(vectors));
  }
};

/// The block sums `op` over the features of its rows, in an order that does not depend on their
/// number. `partial` has a Vector4 for each thread.
template <class T, class Op, class... Arguments>
__device__ void sum_features_of_rows(T* partial, BlockRows rows, Tile<T> sums, int features,
                                     const Op& op, const Arguments&... arguments) {
  const int slices = smaller(block_size() / vectors_across, features);
  if (rows.slice() < slices) {
    const int row = rows.row();
    Vector4<T> sum = 0;
#pragma unroll 2
    for (int feature = rows.slice(); feature < features; feature += slices)
      sum += op(TileIndex<Vector4<T>>{feature, row}, arguments...);
    vector4_at(partial + 4 * thread_index()) = sum;
  }
  __syncthreads();
  if (thread_index() < 4 * rows.vectors) {
    T total = 0;
    for (int i = 0; i < slices; ++i) total += partial[i * 4 * rows.vectors + thread_index()];
    sums(0, rows.first + thread_index()) = total;
  }
  __syncthreads();
}

/// Whether op(row, arguments...) holds for one of this thread's rows, which lie `stride` apart.
template <class Op, class... Arguments>
__device__ bool any_own_row(int lanes, int stride, const Op& op, const Arguments&... arguments) {
  bool any = false;
#pragma unroll 1
  for (int row = thread_index(); row < lanes; row += stride) any = op(row, arguments...) || any;
  return any;
}

/// One thread's part of a weighted sum over rows: every `step`-th Vector4 from `first` on.
template <class T>
__device__ T weighted_row_sum(Tile<T> tile, int feature, Tile<T> weights, int lanes, int first = 0,
                              int step = 1) {
  Vector4<T> sum = 0;
#pragma unroll 4
  for (int row = 4 * first; row < lanes; row += 4 * step) {
    const TileIndex<Vector4<T>> at{feature, row};
    const Vector4<T> weight = weights[at];
    const Vector4<T> value = tile[at];
    sum = multiply_add(weight, where(weight != 0, value, 0), sum);
  }
  return sum.sum();
}

}  // namespace costate::detail
