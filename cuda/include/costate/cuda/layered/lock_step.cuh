#pragma once

// The all-reduces of lock-step, on the GPUs' own streams. Each GPU combines its tiles' numbers as
// integers, NCCL combines the GPUs', and every tile gets the result in place of its own numbers.
// The arithmetic is that of the Coordinator on CPUs, so the grouping of the tiles changes no bit.

#include <costate/cuda/runtime/gpu_engine.hpp>
#include <costate/cuda/runtime/join.cuh>

#include <span>
#include <vector>

namespace costate::detail {

/// The numbers of one GPU's tiles.
struct PostedNumbers {
  static constexpr std::size_t most = TileRank::most_sums;

  int tiles;
  double* values;
  std::int32_t* keys;  // The leading bin of each sum, or the key of each largest number.
  BinnedSums sums;

  PostedNumbers(Arena& arena, int tile_count)
      : tiles(tile_count),
        values(arena.array<double>(most * static_cast<std::size_t>(tiles))),
        keys(arena.array<std::int32_t>(most)),
        sums{arena.array<std::int32_t>(most), arena.array<std::int64_t>(most * bins_for<double>),
             bins_for<double>} {}

  [[nodiscard]] COSTATE_HD double* of(int tile) const {
    return values + most * static_cast<std::size_t>(tile);
  }
};

struct CombineTiles {
  __device__ void operator()(int i, const PostedNumbers& posted, Reduction reduction) const {
    const BinnedSum sum = posted.sums[static_cast<std::size_t>(i)];
    *sum.leading = 0;
    for (int bin = 0; bin < sum.bins; ++bin) sum.totals[bin] = 0;
    std::int32_t key = 0;
    for (int tile = 0; tile < posted.tiles; ++tile) {
      key = larger(key, key_of(posted.of(tile)[i]));
      if (reduction == Reduction::sums) sum.add(posted.of(tile)[i]);
    }
    posted.keys[i] = reduction == Reduction::sums ? *sum.leading : key;
  }
};

struct RaiseToAgreedBin {
  __device__ void operator()(int i, const PostedNumbers& posted, Reduction /*reduction*/) const {
    posted.sums[static_cast<std::size_t>(i)].raise(posted.keys[i]);
  }
};

struct HandToTiles {
  __device__ void operator()(int i, const PostedNumbers& posted, Reduction reduction) const {
    const double value = reduction == Reduction::sums
                             ? posted.sums[static_cast<std::size_t>(i)].value()
                             : value_of_key(posted.keys[i]);
    for (int tile = 0; tile < posted.tiles; ++tile) posted.of(tile)[i] = value;
  }
};

/// Queues one all-reduce of `count` numbers, which each GPU has at its place in `posted`.
template <class = void>
void all_reduce_posted(std::span<Gpu> gpus, Collectives& collectives,
                       const std::vector<PostedNumbers>& posted, Reduction reduction, int count) {
  const auto on_each_gpu = [&]<class Op>(Op /*op*/) {
    using Call = Bound<Op, PostedNumbers, Reduction>;
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      const OnDevice on(gpus[i].device);
      launch(each_index<Call>, blocks_for(count), gpus[i].stream.get(), count,
             Call(posted[i], reduction));
    }
  };
  const auto words = static_cast<std::size_t>(count);
  on_each_gpu(CombineTiles{});
  if (collectives.ranks() > 1) {
    collectives.all_reduce_max(words, [&](std::size_t i) { return posted[i].keys; });
    if (reduction == Reduction::sums) {
      on_each_gpu(RaiseToAgreedBin{});
      collectives.all_reduce_sum(words * bins_for<double>,
                                 [&](std::size_t i) { return posted[i].sums.totals; });
    }
  }
  on_each_gpu(HandToTiles{});
}

/// Loads those kernels on the current GPU, which is not safe between the collectives.
template <class = void>
void preload_all_reduce() {
  preload(each_index<Bound<CombineTiles, PostedNumbers, Reduction>>);
  preload(each_index<Bound<RaiseToAgreedBin, PostedNumbers, Reduction>>);
  preload(each_index<Bound<HandToTiles, PostedNumbers, Reduction>>);
}

}  // namespace costate::detail
