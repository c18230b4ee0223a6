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

// Each step has a thread for each sum, and one more for the mark of failure. They are templates so
// that several files can include them.

template <class = void>
__global__ __launch_bounds__(stream_threads) void find_leading_bins(Accumulators accumulators,
                                                                    JoinedSums joined,
                                                                    Verdict* verdict) {
  const auto i = static_cast<std::size_t>(index_in_grid());
  if (i < joined.count) {
    std::int32_t highest = 0;
    for (int team = 0; team < accumulators.teams; ++team)
      highest = larger(highest, accumulators[team].sums.leading[i]);
    joined.sums.leading[i] = highest;
  } else if (i == joined.count) {
    Failure first{};
    for (int team = 0; team < accumulators.teams; ++team)
      first.keep_first(accumulators.failures[team]);
    joined.failed() = first.occurred ? 1 : 0;
    verdict->first_here = first;
  }
}

template <class = void>
__global__ __launch_bounds__(stream_threads) void add_totals(Accumulators accumulators,
                                                             JoinedSums joined, Verdict* verdict) {
  const auto i = static_cast<std::size_t>(index_in_grid());
  if (i == joined.count) verdict->failed_anywhere = joined.failed() != 0;
  if (i >= joined.count) return;
  const BinnedSum all = joined.sums[i];
  for (int bin = 0; bin < all.bins; ++bin) {
    std::int64_t total = 0;
    for (int team = 0; team < accumulators.teams; ++team)
      total += accumulators[team].sums[i].total_under(*all.leading, bin);
    all.totals[bin] = total;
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
