#pragma once

// The teams of the fused path: the threads of one block. Every thread runs the driver, whose
// objects they share, and every operation ends at a barrier.

#include <costate/cuda/fused/tensor_products.cuh>

namespace costate::detail {

/// threadIdx.x, with the fact hidden that it never changes. Otherwise all that is derived from it
/// is worked out ahead of the driver's loops, and held in registers across every call in them.
inline __device__ unsigned fresh_thread_index() {
  unsigned index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

struct WholeBlock {
  __device__ static int size() { return block_size(); }
  __device__ static void meet() { __syncthreads(); }
  __device__ static bool any(bool own) { return __syncthreads_or(own ? 1 : 0) != 0; }
};

struct FirstWarp {
  __device__ static int size() { return warp_size; }
  __device__ static void meet() { __syncwarp(); }
  __device__ static bool any(bool own) {
    __syncwarp();  // A vote does not order memory.
    return __any_sync(~0U, own ? 1 : 0) != 0;
  }
};

/// A thread a row.
template <class Threads>
class RowTeamOf {
 public:
  static constexpr bool has_packs = false;

  [[nodiscard]] __device__ static int lanes() { return block_facts().lanes; }

  template <class T, class Op, class... Arguments>
  __device__ void for_each(int features, Op op, const Arguments&... arguments) const {
    for (int row = thread_index(); row < lanes(); row += Threads::size()) {
      for (int feature = 0; feature < features; ++feature)
        op(TileIndex<T>{feature, row}, arguments...);
    }
    Threads::meet();
  }

  template <class Op, class... Arguments>
  __device__ void for_each_index(int count, Op op, const Arguments&... arguments) const {
#pragma unroll 1
    for (int i = static_cast<int>(fresh_thread_index()); i < count; i += Threads::size())
      op(i, arguments...);
    Threads::meet();
  }

  template <class Op, class... Arguments>
  __device__ void for_each_row(Op op, const Arguments&... arguments) const {
    for_each_index(lanes(), op, arguments...);
  }

  template <class Op, class... Arguments>
  [[nodiscard]] __device__ bool any_row(Op op, const Arguments&... arguments) const {
    return Threads::any(any_own_row(lanes(), Threads::size(), op, arguments...));
  }
  template <class... Arguments>
  [[nodiscard]] __device__ bool maybe_any_row(const Arguments&... arguments) const {
    return any_row(arguments...);
  }
  template <class... Arguments>
  [[nodiscard]] __device__ bool continues(int /*attempt*/, const Arguments&... arguments) const {
    return any_row(arguments...);
  }
  __device__ static void cut() {}
  __device__ static void expect(auto /*tile*/, int /*features*/) {}

  template <class Op, class... Arguments>
  __device__ __noinline__ void once(Op op, Arguments&... arguments) const {
    Threads::meet();  // Others may still be reading what is about to change.
    if (thread_index() == 0) op(arguments...);
    Threads::meet();
  }

  template <class T, class Op, class... Arguments>
  __device__ void sum_features(Tile<T> sums, int features, Op op,
                               const Arguments&... arguments) const {
    for (int row = thread_index(); row < lanes(); row += Threads::size()) {
      T sum = 0;
      for (int feature = 0; feature < features; ++feature)
        sum += op(TileIndex<T>{feature, row}, arguments...);
      sums(0, row) = sum;
    }
    Threads::meet();
  }

  template <class T>
  __device__ __noinline__ void add_row_sums(MatrixView<T> sums, Tile<T> tile,
                                            Tile<T> weights) const {
#pragma unroll 1
    for (int feature = thread_index(); feature < sums.rows; feature += Threads::size())
      sums(feature, 0) += weighted_row_sum(tile, feature, weights, lanes());
    Threads::meet();
  }
};

using RowTeam = RowTeamOf<WholeBlock>;

/// `block_threads` threads on a network whose matrices are in shared memory. A thread takes four
/// rows of a feature at a time.
template <class T>
class BlockTeam : public RowTeam {
 public:
  template <class U, class Op, class... Arguments>
  __device__ void for_each(int features, Op op, Arguments... arguments) const {
    const unsigned thread = fresh_thread_index();
    const int rows = lanes();
#pragma unroll 1
    for (auto feature = static_cast<int>(thread / vectors_across); feature < features;
         feature += block_threads / vectors_across) {
#pragma unroll 1
      for (auto row = static_cast<int>(4 * (thread % vectors_across)); row < rows; row += warp_size)
        op(TileIndex<Vector4<U>>{feature, row}, arguments...);
    }
    __syncthreads();
  }

  template <class U, class Op, class... Arguments>
  __device__ __noinline__ void sum_features(Tile<U> sums, int features, Op op,
                                            const Arguments&... arguments) const {
#pragma unroll 1
    for (int row = 0; row < lanes(); row += warp_size)
      sum_features_of_rows(shared_at<U>(0), {row}, sums, features, op, arguments...);
  }

  template <class U>
  __device__ void multiply(WithTangents<U> out, MatrixView<const U> weights,
                           WithTangents<U> in) const {
    int at = block_facts().table_at;
    const auto offset =
        static_cast<int>(weights.data - static_cast<const U*>(block_facts().values));
    while (shared_at<PackedMatrix>(at)->source.offset != offset) at += sizeof(PackedMatrix);
    const bool transposed =
        weights.column_stride != 1 || weights.rows != shared_at<PackedMatrix>(at)->source.rows;
    if (transposed) {
      multiply_packed<true>(out, weights, in, at);
    } else {
      multiply_packed<false>(out, weights, in, at);
    }
  }

  template <class U>
  __device__ void add_outer_products(MatrixView<U> sums, WithTangents<U> left,
                                     WithTangents<U> right, Tile<U> weights) const {
    const Factor<U> a{left.data, sums.rows, /*weighted=*/false};
    const Factor<U> b{right.data, sums.columns, /*weighted=*/true};
    const bool swapped = a.features > narrow_features && b.features <= narrow_features;
    if (swapped || a.features <= narrow_features) {
      add_outer_products_in_block<U, OuterTile<U, 1>>(swapped ? sums.transposed() : sums,
                                                      swapped ? b : a, swapped ? a : b,
                                                      weights.data, left.lanes, left.columns());
    } else if (uses_tensor_cores<U>()) {
      add_outer_products_in_block<U, TensorOuterTile<U>>(sums, a, b, weights.data, left.lanes,
                                                         left.columns());
    } else {
      add_outer_products_in_block<U, OuterTile<U, 8>>(sums, a, b, weights.data, left.lanes,
                                                      left.columns());
    }
  }

 private:
  template <bool Transposed>
  __device__ static void multiply_packed(WithTangents<T> out, MatrixView<const T> weights,
                                         WithTangents<T> in, int at) {
    if (weights.rows <= narrow_features) {
      multiply_in_block<T, 1, Transposed>(out.data, in.data, in.columns(), at);
    } else if (uses_tensor_cores<T>() && weights.columns > narrow_features) {
      multiply_on_tensor_cores<Transposed>(out.data, in.data, in.columns(), at);
    } else {
      multiply_in_block<T, 8, Transposed>(out.data, in.data, in.columns(), at);
    }
  }
};

static_assert(Team<RowTeam> && NetworkTeam<BlockTeam<float>>);

}  // namespace costate::detail
