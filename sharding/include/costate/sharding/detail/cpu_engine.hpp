#pragma once

// Deals the tiles of a batch to threads and joins their sums.

#include <costate/detail/arena.hpp>
#include <costate/sharding/detail/shared_sums.hpp>
#include <costate/sharding/detail/thread_group.hpp>
#include <costate/sharding/detail/tiling.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <new>
#include <span>
#include <utility>
#include <vector>

namespace costate::detail {

/// Memory that grows to the largest request. Pages that a solve never touches cost nothing.
class Workspace {
 public:
  std::byte* reserve(std::size_t bytes) {
    if (bytes > capacity_) {
      capacity_ = 0;
      memory_.reset();
      memory_.reset(static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow)));
      if (!memory_) {
        throw Error(message("Cpu: could not reserve ", bytes >> 20,
                            " MiB for a thread. Lower memory_per_row or tile_rows."));
      }
      capacity_ = bytes;
    }
    return memory_.get();
  }

 private:
  static constexpr std::align_val_t alignment{Arena::alignment};
  struct Release {
    void operator()(std::byte* memory) const { ::operator delete(memory, alignment); }
  };

  std::unique_ptr<std::byte, Release> memory_;
  std::size_t capacity_ = 0;
};

/// The work to be done on each tile of a batch.
class TileJob {
 public:
  TileJob() = default;
  TileJob(const TileJob&) = delete;
  TileJob& operator=(const TileJob&) = delete;
  TileJob(TileJob&&) = delete;
  TileJob& operator=(TileJob&&) = delete;
  virtual ~TileJob() = default;

  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
  [[nodiscard]] virtual SumShape sum_shape() const = 0;
  /// Called from several threads at once, each with its own workspace and sums.
  virtual void run(RowRange rows, std::byte* workspace, SharedSums& sums) const = 0;
  /// Called once, if no tile threw, with the sums over all tiles.
  virtual void finish(const double* totals) = 0;
};

class CpuEngine {
 public:
  explicit CpuEngine(int threads) : group_(threads), workers_(static_cast<std::size_t>(threads)) {}

  [[nodiscard]] int threads() const { return group_.size(); }
  /// The time that the last job spent joining its sums, once all its tiles were done.
  [[nodiscard]] double all_reduce_seconds() const { return all_reduce_seconds_; }

  /// Runs `job` on every tile. If tiles throw, rethrows what the first of them did: tiles are
  /// dealt in order, so every tile before a failed one has been run.
  void run(TileJob& job, const Tiling& tiling) {
    require(!busy_.exchange(true),
            "Cpu: these devices are in the middle of another solve. Give each calling thread, and "
            "each nested solve, a Cpu of its own.");
    const std::unique_ptr<std::atomic<bool>, Clear> release(&busy_);

    const std::size_t bytes = job.workspace_bytes();
    // One tile is not worth waking anybody for.
    const bool alone = tiling.tiles() <= 1 || threads() == 1;
    const std::span<Worker> workers(workers_.data(), alone ? 1 : workers_.size());
    for (Worker& worker : workers) {
      worker.memory = worker.workspace.reserve(bytes);
      worker.sums.reset(job.sum_shape());
      worker.error = nullptr;
    }
    totals_.resize(job.sum_shape().count);
    next_tile_ = 0;

    if (alone) {
      work(workers[0], job, tiling);
    } else {
      group_.run([&](int rank, Communicator& communicator) {
        Worker& worker = workers[static_cast<std::size_t>(rank)];
        work(worker, job, tiling);
        worker.sums.all_reduce(communicator);
      });
    }
    const Worker& last_done = *std::ranges::max_element(workers, {}, &Worker::done_at);
    all_reduce_seconds_ = std::chrono::duration<double>(Time::now() - last_done.done_at).count();

    if (workers[0].sums.failed()) rethrow_first(workers);
    for (std::size_t i = 0; i < totals_.size(); ++i) totals_[i] = workers[0].sums[i].value();
    job.finish(totals_.data());
  }

 private:
  using Time = std::chrono::steady_clock;

  struct Clear {
    void operator()(std::atomic<bool>* flag) const { *flag = false; }
  };

  struct Worker {
    Workspace workspace;
    std::byte* memory = nullptr;
    SharedSums sums;
    std::exception_ptr error;
    Index failed_tile = 0;
    Time::time_point done_at;
  };

  void work(Worker& worker, const TileJob& job, const Tiling& tiling) {
    for (Index tile = next_tile_++; tile < tiling.tiles(); tile = next_tile_++) {
      try {
        job.run(tiling[tile], worker.memory, worker.sums);
      } catch (...) {
        worker.error = std::current_exception();
        worker.failed_tile = tile;
        worker.sums.fail();
        next_tile_ = tiling.tiles();
      }
    }
    worker.done_at = Time::now();
  }

  [[noreturn]] static void rethrow_first(std::span<Worker> workers) {
    const auto order = [](const Worker& worker) {
      return std::pair(worker.error == nullptr, worker.failed_tile);
    };
    std::rethrow_exception(std::ranges::min_element(workers, {}, order)->error);
  }

  ThreadGroup group_;
  std::vector<Worker> workers_;
  std::vector<double> totals_;
  std::atomic<Index> next_tile_{0};
  std::atomic<bool> busy_{false};
  double all_reduce_seconds_ = 0;
};

}  // namespace costate::detail
