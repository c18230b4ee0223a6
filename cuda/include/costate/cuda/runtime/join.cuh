#pragma once

// Joining the accumulators of all teams on all GPUs, with an integer all-reduce between each two of
// these steps: agree on the leading bins, add the totals, read the values.

#include <costate/cuda/layered/stream_team.cuh>
#include <costate/cuda/runtime/device_sums.hpp>
#include <costate/cuda/runtime/usable_gpus.hpp>

namespace costate::detail {

/// Loads a kernel now. Its first launch would do so, and could deadlock behind a collective.
template <class... Parameters>
void preload(void (*kernel)(Parameters...)) {
  load_kernel(reinterpret_cast<const void*>(kernel));
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), int blocks, cudaStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {static_cast<void*>(&arguments)...};
  launch_now(reinterpret_cast<const void*>(kernel), blocks, pointers, stream);
}

/// A block takes up to a warp's worth of sums, and deals their parts to its threads. One more
/// block sees to the mark of failure.
struct JoinPlace {
  int column;
  int slice;
  int slices;
  std::size_t sum;

  COSTATE_HD static int columns(std::size_t count) { return count > 4 ? warp_size : 4; }
  static int blocks(std::size_t count) {
    return static_cast<int>((count + warp_size - 1) / warp_size) + 1;
  }
  __device__ static bool is_for_failure() { return blockIdx.x + 1 == gridDim.x; }

  __device__ explicit JoinPlace(std::size_t count)
      : column(thread_index() % columns(count)),
        slice(thread_index() / columns(count)),
        slices(stream_threads / columns(count)),
        sum(std::size_t{blockIdx.x} * warp_size + static_cast<std::size_t>(column)) {}

  /// Visits this thread's part of what the sum is made of: terms of tiles, or sums of teams.
  template <class OnTerm, class OnSum>
  __device__ void for_each_share(const Accumulators& from, OnTerm on_term, OnSum on_sum) const {
    if (sum < from.kept) {
      for (Index tile = slice, tiles = from.tiling.tiles(); tile < tiles; tile += slices)
        on_term(from.term(tile, sum));
    } else if (sum - from.kept < from.count) {
      for (int team = slice; team < from.teams; team += slices)
        on_sum(from[team].sums[sum - from.kept]);
    }
  }

  /// The thread of slice 0 gets `combine` over the shares of all slices.
  template <class Value, class Combine>
  __device__ Value over_slices(Value own, Combine combine) const {
    __shared__ Value shares[stream_threads];
    __syncthreads();  // An earlier call may still be reading them.
    shares[thread_index()] = own;
    __syncthreads();
    for (int other = 1; slice == 0 && other < slices; ++other)
      own = combine(own, shares[other * (stream_threads / slices) + column]);
    return own;
  }
};

inline __device__ void find_first_failure(Accumulators accumulators, JoinedSums joined,
                                          Verdict* verdict) {
  __shared__ unsigned long long first_row;  // NOLINT(google-runtime-int): as atomicMin has it
  if (thread_index() == 0) first_row = ~0ULL;
  __syncthreads();
  Failure own{};
  for (int team = thread_index(); team < accumulators.teams; team += stream_threads)
    own.keep_first(accumulators.failures[team]);
  const auto row = static_cast<decltype(first_row)>(own.row);
  if (own.occurred) atomicMin(&first_row, row);
  __syncthreads();
  if (first_row == ~0ULL ? thread_index() == 0 : own.occurred && row == first_row) {
    joined.failed() = own.occurred ? 1 : 0;
    verdict->first_here = own;
  }
}

// The steps are templates so that several files can include them.

template <class = void>
__global__ __launch_bounds__(stream_threads) void find_leading_bins(Accumulators accumulators,
                                                                    JoinedSums joined,
                                                                    Verdict* verdict) {
  if (JoinPlace::is_for_failure()) return find_first_failure(accumulators, joined, verdict);
  const JoinPlace place(joined.count);
  const bool exists = place.sum < joined.count;
  std::int32_t highest = 0;
  place.for_each_share(
      accumulators, [&](double term) { highest = larger(highest, BinnedSum::bin_of(term)); },
      [&](BinnedSum sum) { highest = larger(highest, *sum.leading); });
  highest = place.over_slices(highest, [](auto a, auto b) { return larger(a, b); });
  if (exists && place.slice == 0) joined.sums.leading[place.sum] = highest;
}

template <class = void>
__global__ __launch_bounds__(stream_threads) void add_totals(Accumulators accumulators,
                                                             JoinedSums joined, Verdict* verdict) {
  if (JoinPlace::is_for_failure()) {
    if (thread_index() == 0) verdict->failed_anywhere = joined.failed() != 0;
    return;
  }
  const JoinPlace place(joined.count);
  const bool exists = place.sum < joined.count;
  const BinnedSum all = joined.sums[place.sum];
  constexpr int most_bins = bins_for<double>;
  std::int32_t leading = exists ? *all.leading : 0;
  std::int64_t totals[most_bins] = {};
  place.for_each_share(
      accumulators,
      [&](double term) { BinnedSum{&leading, totals, all.bins}.add_below_leading(term); },
      [&](BinnedSum sum) {
#pragma unroll
        for (int bin = 0; bin < most_bins; ++bin)
          totals[bin] += bin < all.bins ? sum.total_under(leading, bin) : 0;
      });
#pragma unroll
  for (int bin = 0; bin < most_bins; ++bin) {
    if (bin == all.bins) break;
    const std::int64_t total = place.over_slices(totals[bin], [](auto a, auto b) { return a + b; });
    if (exists && place.slice == 0) all.totals[bin] = total;
  }
}

template <class = void>
__global__ __launch_bounds__(stream_threads) void read_values(Accumulators /*accumulators*/,
                                                              JoinedSums joined,
                                                              Verdict* /*verdict*/) {
  const auto i = static_cast<std::size_t>(index_in_grid());
  if (i < joined.count) joined.values[i] = joined.sums[i].value();
}

}  // namespace costate::detail
