#pragma once

// The kernels that carry out one operation of a team each.

#include <costate/cuda/layered/queue.hpp>
#include <costate/cuda/runtime/block_sums.cuh>

#include <cstdint>

namespace costate::detail {

inline int blocks_for(std::int64_t threads) {
  return static_cast<int>((threads + stream_threads - 1) / stream_threads);
}

inline __device__ std::int64_t index_in_grid() {
  return std::int64_t{blockIdx.x} * stream_threads + threadIdx.x;
}

/// An operation with its arguments, as one parameter of a kernel.
template <class Op, class... Arguments>
struct Bound {
  __device__ auto operator()(auto at, const auto&... all) const { return Op{}(at, all...); }
};

template <class Op, class First, class... Rest>
struct Bound<Op, First, Rest...> {
  First first;
  Bound<Op, Rest...> rest;

  explicit Bound(const First& head, const Rest&... tail) : first(head), rest(tail...) {}
  __device__ auto operator()(auto at, const auto&... earlier) const {
    return rest(at, earlier..., first);
  }
};

template <class Op>
__global__ __launch_bounds__(stream_threads, 1) void each_index(int count,
                                                                const __grid_constant__ Op op) {
  if (index_in_grid() < count) op(static_cast<int>(index_in_grid()));
}

/// A block covers 32 rows of this many features.
inline constexpr int features_of_block = stream_threads / vectors_across;

inline int blocks_for_tile(int features, int lanes) {
  return blocks_for(std::int64_t{features} * vectors_across) * (lanes / warp_size);
}

template <class T>
__device__ TileIndex<Vector4<T>> index_in_tile(unsigned block, int lanes) {
  const auto across = static_cast<unsigned>(lanes / warp_size);
  return {static_cast<int>(block / across) * features_of_block + thread_index() / vectors_across,
          static_cast<int>(block % across) * warp_size + 4 * (thread_index() % vectors_across)};
}

template <class T, class Op>
__global__ __launch_bounds__(stream_threads) void each_tile_index(int features, int lanes,
                                                                  const __grid_constant__ Op op) {
  const auto at = index_in_tile<T>(blockIdx.x, lanes);
  if (at.feature < features) op(at);
}

template <class T, class Op>
__global__ __launch_bounds__(stream_threads,
                             1) void sum_over_features(Tile<T> sums, int features,
                                                       const __grid_constant__ Op op) {
  __shared__ Vector4<T> partial[stream_threads];
  sum_features_of_rows(partial[0].lanes, {static_cast<int>(blockIdx.x) * warp_size}, sums, features,
                       op);
}

template <class T, class Combine>
__device__ T over_warp(T own, Combine combine) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    own = combine(own, __shfl_xor_sync(~0U, own, distance));
  return own;
}

template <class Op>
__global__ __launch_bounds__(stream_threads) void count_yes(int lanes, bool restart, int* count,
                                                            int* count_on_host,
                                                            const __grid_constant__ Op op) {
  const bool any = __syncthreads_or(any_own_row(lanes, stream_threads, op) ? 1 : 0) != 0;
  if (thread_index() == 0) *count_on_host = *count = (restart ? 0 : *count) + (any ? 1 : 0);
}

}  // namespace costate::detail
