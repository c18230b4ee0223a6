#pragma once

// The team of the layered path: a host thread that turns each operation into a kernel or a cuBLAS
// call. Steps are proposed and accepted on the device; the host only learns when a loop has ended.

#include <costate/cuda/layered/tile_stream.hpp>
#include <costate/cuda/runtime/block_sums.cuh>
#include <costate/tile/tile_rank.hpp>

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

/// A block covers 32 rows of 32 features.
template <class T, class Op>
__global__ __launch_bounds__(stream_threads) void each_tile_index(int features, int lanes,
                                                                  const __grid_constant__ Op op) {
  const auto across = static_cast<unsigned>(lanes / warp_size);
  const auto feature = static_cast<int>(blockIdx.x / across) * (stream_threads / vectors_across) +
                       thread_index() / vectors_across;
  const auto row =
      static_cast<int>(blockIdx.x % across) * warp_size + 4 * (thread_index() % vectors_across);
  if (feature < features) op(TileIndex<Vector4<T>>{feature, row});
}

template <class T, class Op>
__global__ __launch_bounds__(stream_threads,
                             1) void sum_over_features(Tile<T> sums, int features,
                                                       const __grid_constant__ Op op) {
  __shared__ Vector4<T> partial[stream_threads];
  sum_features_of_rows(partial[0].lanes, static_cast<int>(blockIdx.x) * warp_size, sums, features,
                       op);
}

template <class T>
__device__ T warp_sum(T term) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    term += __shfl_xor_sync(~0U, term, distance);
  return term;
}

/// A warp a feature.
template <class T>
__global__ __launch_bounds__(stream_threads) void sum_over_rows(MatrixView<T> sums, Tile<T> tile,
                                                                Tile<T> weights, int lanes) {
  const auto feature = static_cast<int>(index_in_grid() / warp_size);
  if (feature >= sums.rows) return;
  const int lane = thread_index() % warp_size;
  const T sum = warp_sum(weighted_row_sum(tile, feature, weights, lanes, lane, warp_size));
  if (lane == 0) sums(feature, 0) += sum;
}

template <class Op>
__global__ __launch_bounds__(stream_threads) void count_yes(int lanes, bool restart, int* count,
                                                            int* count_on_host,
                                                            const __grid_constant__ Op op) {
  bool any = false;
  for (int row = thread_index(); row < lanes; row += stream_threads) any = op(row) || any;
  any = __syncthreads_or(any ? 1 : 0) != 0;
  if (thread_index() == 0) *count_on_host = *count = (restart ? 0 : *count) + (any ? 1 : 0);
}

struct WeighParts {
  template <class T>
  COSTATE_HD void operator()(auto at, WithTangents<T> to, WithTangents<T> from,
                             Tile<T> weights) const {
    const auto weight = weights[at];
    for (int c = 0; c < from.count; ++c) to[c][at] = where(weight != 0, weight * from[c][at], 0);
  }
};

// Shared code may call only host-device functions, so the operations pass for such, though only the
// host runs them. Hiding their bodies from the device's pass, as CpuTeam does, would leave the
// kernels out of it. An op is called only inside a kernel, where nvcc still checks it.
class StreamTeam {
 public:
  static constexpr bool has_packs = false;

  /// With a TileRank, the team is in lock-step with others.
  StreamTeam(TileStream& stream, int lanes, TileRank* tile_rank)
      : stream_(&stream), lanes_(lanes), tile_rank_(tile_rank) {}

  [[nodiscard]] COSTATE_HD int lanes() const { return lanes_; }
  /// The same team over another number of lanes, such as the pixels of its images.
  [[nodiscard]] StreamTeam over(int lanes) const { return {*stream_, lanes, nullptr}; }

  /// For a caller's own launches, which then follow all of the team's.
  [[nodiscard]] cudaStream_t lend_stream() const {
    stream_->queue.flush();
    return stream_->queue.stream();
  }

  COSTATE_CALLS_HOST template <class T, class Op, class... Arguments>
  COSTATE_HD void for_each(int features, Op /*op*/, const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    const int blocks = blocks_for(std::int64_t{features} * vectors_across) * (lanes_ / warp_size);
    stream_->queue.launch(each_tile_index<T, Call>, blocks, features, lanes_, Call(arguments...));
  }

  COSTATE_CALLS_HOST template <class Op, class... Arguments>
  COSTATE_HD void for_each_index(int count, Op /*op*/, const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    stream_->queue.launch(each_index<Call>, blocks_for(count), count, Call(arguments...));
  }

  template <class Op, class... Arguments>
  COSTATE_HD void for_each_row(Op op, const Arguments&... arguments) const {
    for_each_index(lanes_, op, arguments...);
  }

  COSTATE_CALLS_HOST template <class T, class Op, class... Arguments>
  COSTATE_HD void sum_features(Tile<T> sums, int features, Op /*op*/,
                               const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    stream_->queue.launch(sum_over_features<T, Call>, lanes_ / warp_size, sums, features,
                          Call(arguments...));
  }

  COSTATE_CALLS_HOST template <class T>
  COSTATE_HD void add_row_sums(MatrixView<T> sums, Tile<T> tile, Tile<T> weights) const {
    stream_->queue.launch(sum_over_rows<T>, blocks_for(std::int64_t{sums.rows} * warp_size), sums,
                          tile, weights, lanes_);
  }

  COSTATE_CALLS_HOST template <class Op, class... Arguments>
  [[nodiscard]] COSTATE_HD bool any_row(Op /*op*/, const Arguments&... arguments) const {
    ask<Op>(single_question, /*restart=*/true, arguments...);
    const bool any = stream_->wait_for_yes_count(single_question) > 0;
    return tile_rank_ != nullptr ? tile_rank_->anywhere(any) : any;
  }

  template <class... Arguments>
  [[nodiscard]] COSTATE_HD bool maybe_any_row(const Arguments&... /*arguments*/) const {
    return true;
  }

  COSTATE_CALLS_HOST template <class Op, class States>
  [[nodiscard]] COSTATE_HD bool continues(int attempt, Op op, States states) const {
    if (tile_rank_ != nullptr) return any_row(op, states);
    ask<Op>(loop_question, attempt == 0, states);
    cut();
    PollSchedule& polls = stream_->polls;
    if (attempt == 0) polls.begin(states.identity());
    if (!polls.is_due(attempt)) return true;
    return polls.goes_on(attempt, stream_->wait_for_yes_count(loop_question));
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void cut() const {
    stream_->queue.flush();
  }

  COSTATE_HD static void expect(auto /*tile*/, int /*features*/) {}

  template <class Op, class... Arguments>
  COSTATE_HD void once(Op op, Arguments&... arguments) const {
    op(arguments...);
  }

  COSTATE_CALLS_HOST template <class = void>
  [[nodiscard]] COSTATE_HD double* reduce_buffer() const {
    return tile_rank_ != nullptr ? tile_rank_->reduce_buffer() : nullptr;
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void all_reduce(Reduction reduction, int count) const {
    all_reduce_on_host(reduction, count);
  }

  // To cuBLAS, a tile is its transpose: a column a feature.

  COSTATE_CALLS_HOST template <class T>
  COSTATE_HD void multiply(WithTangents<T> out, MatrixView<const T> weights,
                           WithTangents<T> in) const {
    const bool by_rows = weights.column_stride == 1 && weights.row_stride >= weights.columns;
    const Gemm::Factor a{in.data, in.columns(), false};
    const Gemm::Factor b{weights.data, by_rows ? weights.row_stride : weights.column_stride,
                         !by_rows};
    const Gemm::Result c{out.data, out.columns(), /*adds=*/false};
    const Gemm gemm{a, b, c, in.columns(), weights.rows, weights.columns, sizeof(T) == 4};
    stream_->queue.multiply(gemm);
  }

  /// Null `weights` are all 1, which spares a copy of `right`.
  COSTATE_CALLS_HOST template <class T>
  COSTATE_HD void add_outer_products(MatrixView<T> sums, WithTangents<T> left,
                                     WithTangents<T> right, Tile<T> weights) const {
    WithTangents<T> weighted = right;
    if (weights.data != nullptr) {
      weighted.data = stream_->staging.get<T>();
      for_each<T>(sums.columns, WeighParts{}, weighted, right, weights);
    }
    const Gemm::Factor a{weighted.data, right.columns(), true};
    const Gemm::Factor b{left.data, left.columns(), false};
    const Gemm::Result c{sums.data, sums.row_stride, /*adds=*/true};
    const Gemm gemm{a, b, c, sums.columns, sums.rows, left.columns(), sizeof(T) == 4};
    stream_->queue.multiply(gemm);
  }

 private:
  // COSTATE_CALLS_HOST does not cover a virtual call.
  void all_reduce_on_host(Reduction reduction, int count) const {
    stream_->catch_up();
    tile_rank_->all_reduce(reduction, count);
  }

  template <class Op, class... Arguments>
  void ask(Question question, bool restart, const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    stream_->queue.launch(count_yes<Call>, 1, lanes_, restart,
                          stream_->yes_count.get<int>() + question,
                          stream_->yes_count_on_host.get<int>() + question, Call(arguments...));
  }

  TileStream* stream_;
  int lanes_;
  TileRank* tile_rank_;
};

static_assert(NetworkTeam<StreamTeam>);

}  // namespace costate::detail
