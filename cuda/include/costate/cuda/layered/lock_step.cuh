#pragma once

// The all-reduces of lock-step, on the GPUs' own streams. Each GPU combines its tiles' numbers as
// integers, NCCL combines the GPUs', and every tile gets the result in place of its own numbers.
// The arithmetic is that of the Coordinator on CPUs, so the grouping of the tiles changes no bit.

#include <costate/cuda/runtime/gpu_engine.hpp>
#include <costate/cuda/runtime/join.cuh>

#include <limits>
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

/// The all-reduces of one call. It is a template so that only such a call compiles the kernels.
template <class = void>
class LockStepSums {
 public:
  /// Makes ready the current GPU, since nothing may be allocated or loaded between collectives.
  static void prepare(Gpu& gpu, int tiles) {
    place_in<PostedNumbers>(gpu.posted, tiles);
    while (gpu.marks.size() < 2 * most_queued) gpu.marks.push_back(make_event(gpu.device));
    preload(each_index<Call<CombineTiles>>);
    preload(each_index<Call<RaiseToAgreedBin>>);
    preload(each_index<Call<HandToTiles>>);
  }

  /// `tiles(index)` is the number that a GPU was prepared for.
  LockStepSums(std::span<Gpu> gpus, const auto& tiles, Collectives& collectives, double timeout)
      : gpus_(gpus), collectives_(collectives), timeout_(timeout) {
    posted_.reserve(gpus.size());
    for (std::size_t i = 0; i < gpus.size(); ++i)
      posted_.push_back(place_in<PostedNumbers>(gpus[i].posted, tiles(i)));
  }

  [[nodiscard]] double* reduce_buffer(std::size_t gpu, int tile) const {
    return posted_[gpu].of(tile);
  }

  /// Queues an all-reduce of `count` numbers on the GPUs' own streams.
  void enqueue(Reduction reduction, int count) {
    on_each_gpu<CombineTiles>(reduction, count);
    if (collectives_.ranks() > 1) {
      if (queued_ - finished_ == most_queued) await_oldest();
      const auto words = static_cast<std::size_t>(count);
      mark(2 * queued_);
      collectives_.all_reduce_max(words, [&](std::size_t i) { return posted_[i].keys; }, action);
      if (reduction == Reduction::sums) {
        on_each_gpu<RaiseToAgreedBin>(reduction, count);
        collectives_.all_reduce_sum(
            words * bins_for<double>, [&](std::size_t i) { return posted_[i].sums.totals; },
            action);
      }
      mark(2 * queued_++ + 1);
    }
    on_each_gpu<HandToTiles>(reduction, count);
  }

  void await() {
    while (finished_ < queued_) await_oldest();
  }

 private:
  static constexpr std::size_t most_queued = 64;
  static constexpr const char* action = "keep the GPUs in lock-step";

  template <class Op>
  using Call = Bound<Op, PostedNumbers, Reduction>;

  template <class Op>
  void on_each_gpu(Reduction reduction, int count) const {
    for (std::size_t i = 0; i < gpus_.size(); ++i) {
      const OnDevice on(gpus_[i].device);
      launch(each_index<Call<Op>>, blocks_for(count), gpus_[i].stream.get(), count,
             Call<Op>(posted_[i], reduction));
    }
  }

  void mark(std::size_t number) const {
    for (const Gpu& gpu : gpus_) {
      const OnDevice on(gpu.device);
      record(gpu.marks[number % gpu.marks.size()], gpu.stream.get());
    }
  }

  /// The GPUs' own work before it is bounded, so only the wait for others has a deadline.
  void await_oldest() {
    std::size_t number = 2 * finished_++;
    const auto is_reached = [&](std::size_t i) {
      return is_done(cudaEventQuery(gpus_[i].marks[number % gpus_[i].marks.size()].get()));
    };
    collectives_.wait(is_reached, std::numeric_limits<double>::max(), action);
    ++number;
    collectives_.wait(is_reached, timeout_, action);
  }

  std::span<Gpu> gpus_;
  Collectives& collectives_;
  double timeout_;
  std::vector<PostedNumbers> posted_;
  std::size_t queued_ = 0;
  std::size_t finished_ = 0;
};

}  // namespace costate::detail
