#pragma once

// Deals the tiles of a batch to threads and joins their sums.

#include <costate/registry/solve_mark.hpp>
#include <costate/sharding/calls/job.hpp>
#include <costate/sharding/calls/stiff_link.hpp>
#include <costate/sharding/sums/tile_terms.hpp>
#include <costate/sharding/tiles/host_memory.hpp>
#include <costate/sharding/workers/coordinator.hpp>
#include <costate/sharding/workers/exclusive.hpp>
#include <costate/sharding/workers/thread_group.hpp>
#include <costate/tile/cpu_team.hpp>

#include <algorithm>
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
        throw DeviceError(message("Cpu: could not reserve ", bytes >> 20,
                                  " MiB for a thread. Lower memory_per_row or tile_rows."));
      }
      capacity_ = bytes;
    }
#ifdef COSTATE_RED_ZONES
    // As NaN, what a call reads without having written it shows in the result.
    const std::size_t spoiled = std::min(bytes, std::size_t{4} << 20);
    ASAN_UNPOISON_MEMORY_REGION(memory_.get(), spoiled);
    std::fill_n(memory_.get(), spoiled, std::byte{0xFF});
#endif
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

class CpuEngine {
 public:
  using HostTeam = CpuTeam;

  CpuEngine(int threads, Processes processes)
      : processes_(std::move(processes)),
        group_(threads),
        workers_(static_cast<std::size_t>(threads)) {}

  [[nodiscard]] int threads() const { return group_.size(); }
  [[nodiscard]] const Processes& processes() const { return processes_; }
  /// The time that the last job spent joining its sums, once its tiles here were done.
  [[nodiscard]] double all_reduce_seconds() const { return all_reduce_seconds_; }
  /// Those of the last job's dense layers on this process, idle lanes included.
  [[nodiscard]] std::int64_t multiply_adds() const { return multiply_adds_; }
  static int tile_rows(const Workload& workload, Index rows) {
    // Every tile attends every all-reduce, so there are at most 64.
    const Index least = workload.traits.lock_step ? round_up(rows, Index{64} * 16) / 64 : 0;
    // More rows share a tile's fixed costs, and leave fewer lanes idle, once there are enough tiles
    // to keep threads busy: 8 after a first doubling, and 16 after a second.
    // An exact trace carries a part for each column, and 64 such rows are slower than 32. So are
    // 64 rows with a matrix each.
    const int most = workload.parts > 2 || workload.traits.stiff ? 32 : 64;
    int size = workload.cpu_tile_rows;
    for (Index tiles = 8; !workload.traits.streamed && size < most && rows >= 2 * tiles * size;
         tiles *= 2)
      size *= 2;
    return std::max(size, static_cast<int>(least));
  }

  template <class Job, class SomeTeam = CpuTeam>
  Totals run(Job& job, const Tiling& tiling);

 private:
  using Time = std::chrono::steady_clock;

  /// A job with its type hidden.
  struct Tiles {
    struct Needs {
      std::size_t workspace_bytes;
      SumCounts sums;
      int bins;
    };

    const char* operation = nullptr;
    decltype(Layout::registry) registry = {};
    bool trains = false;
    int lanes = 0;

    Tiles() = default;
    Tiles(const Tiles&) = delete;
    Tiles& operator=(const Tiles&) = delete;
    virtual ~Tiles() = default;

    virtual Needs bind(HostMemory memory) = 0;
    /// Called from several threads at once. Returns the multiply-adds of the tile's dense layers.
    virtual std::int64_t run(RowRange rows, Arena arena, const Accumulator& sums,
                             TileRank* rank) const = 0;
  };

  struct Worker {
    Workspace workspace;
    std::byte* memory = nullptr;
    SharedSums sums;
    std::exception_ptr error;
    Index failed_tile = 0;
    Time::time_point done_at;
  };

  template <bool LockStep>
  Totals run_erased(Tiles& tiles, const Tiling& tiling) {
    Exclusive::Entry entry = exclusive_.enter("Cpu");
    require(!SolveMark::is_on(tiles.registry) || !tiles.trains, tiles.operation,
            ": it was given the captured Parameters of the solve that it runs in, whose gradient "
            "would miss that use of the trained blocks. Give it Parameters of its own.");
    std::span<Worker> workers;
    together(processes_, [&] {
      const Tiles::Needs needs = tiles.bind({tiling.first, tiling.tile_rows, tiles.lanes});
      workers = engage(tiling, LockStep);
      const bool keeps = !LockStep && keeps_terms(tiling.tiles(), needs.sums.gradient);
      terms_.reset(tiling.tiles(), static_cast<std::size_t>(keeps ? needs.sums.gradient : 0),
                   needs.bins);
      prepare(workers, needs.workspace_bytes, {needs.sums.total() - terms_.count(), needs.bins});
    });
    if constexpr (LockStep) {
      return {deal_in_lock_step(workers, tiles, tiling), std::move(entry)};
    } else {
      return {deal(workers, tiles, tiling), std::move(entry)};
    }
  }

  /// The terms of so few tiles take about as much memory as every thread's sums would.
  [[nodiscard]] bool keeps_terms(Index tiles, int gradient) const {
    return group_of(processes_) == nullptr && gradient >= 256 && tiles > 0 &&
           tiles <= std::min(Index{8} * threads(), TileTerms::most_tiles);
  }

  void run_one(const Tiles& tiles, const Tiling& tiling, Index tile, Worker& worker,
               TileRank* rank) {
    const SolveMark mark(tiles.registry);
    Failure failure{};
    multiply_adds_ += tiles.run(tiling[tile], Arena(worker.memory, tiles.lanes),
                                {worker.sums.view(), &failure, terms_.of(tile)}, rank);
    failure.throw_if_occurred(tiles.operation);
  }

  /// The first worker of a lock-step schedule only coordinates.
  std::span<Worker> engage(const Tiling& tiling, bool lock_step) {
    // One tile is not worth waking anybody for.
    int count = tiling.tiles() <= 1 ? 1 : group_.size();
    if (lock_step) {
      count = Coordinator::checked_tiles(tiling.tiles()) + 1;
      if (!tile_threads_ || tile_threads_->size() != count)
        tile_threads_ = std::make_unique<ThreadGroup>(count);
    }
    workers_.resize(std::max(workers_.size(), static_cast<std::size_t>(count)));
    return std::span(workers_).first(static_cast<std::size_t>(count));
  }

  void prepare(std::span<Worker> workers, std::size_t bytes, SumShape shape) {
    for (Worker& worker : workers) {
      worker.memory = worker.workspace.reserve(bytes);
      worker.sums.reset(shape);
      worker.error = nullptr;
    }
    totals_.resize(terms_.count() + shape.count);
    next_tile_ = 0;
    multiply_adds_ = 0;
  }

  /// If tiles throw, rethrows what the first of them did: tiles are dealt in order, so every tile
  /// before a failed one has been run.
  const double* deal(std::span<Worker> workers, const Tiles& tiles, const Tiling& tiling) {
    if (workers.size() == 1) {
      work(workers[0], tiles, tiling);
      terms_.sum(0, 1, totals_.data());
    } else {
      group_.run([&](int rank, Communicator& communicator) {
        Worker& worker = workers[static_cast<std::size_t>(rank)];
        work(worker, tiles, tiling);
        worker.sums.all_reduce(communicator);  // After this, every tile is done.
        terms_.sum(static_cast<std::size_t>(rank), workers.size(), totals_.data());
      });
    }
    return join(workers);
  }

  const double* deal_in_lock_step(std::span<Worker> workers, const Tiles& tiles,
                                  const Tiling& tiling) {
    Coordinator coordinator(tile_threads_->size() - 1, threads(), group_of(processes_));
    tile_threads_->run([&](int rank, Communicator& communicator) {
      Worker& worker = workers[static_cast<std::size_t>(rank)];
      const auto tile = [&](TileRank& tile_rank) {
        run_one(tiles, tiling, rank - 1, worker, &tile_rank);
      };
      attempt(worker, rank - 1, [&] {
        if (rank == 0) return static_cast<void>(coordinator.run());
        std::array<double, TileRank::most_sums> reduce_buffer;
        coordinator.take_part(reduce_buffer.data(), tile);
      });
      worker.done_at = Time::now();
      worker.sums.all_reduce(communicator);
    });
    if (workers[0].error) std::rethrow_exception(workers[0].error);  // The processes are lost.
    return join(workers);
  }

  const double* join(std::span<Worker> workers) {
    SharedSums& sums = workers[0].sums;
    if (ProcessGroup* const others = group_of(processes_)) sums.all_reduce(*others);
    const Worker& last_done = *std::ranges::max_element(workers, {}, &Worker::done_at);
    all_reduce_seconds_ = std::chrono::duration<double>(Time::now() - last_done.done_at).count();

    if (sums.failed()) together(processes_, [&] { rethrow_first(workers); });
    for (std::size_t i = terms_.count(); i < totals_.size(); ++i)
      totals_[i] = sums[i - terms_.count()].value();
    return totals_.data();
  }

  void work(Worker& worker, const Tiles& tiles, const Tiling& tiling) {
    for (Index tile = next_tile_++; tile < tiling.tiles(); tile = next_tile_++)
      attempt(worker, tile, [&] { run_one(tiles, tiling, tile, worker, nullptr); });
    worker.done_at = Time::now();
  }

  template <class Action>
  void attempt(Worker& worker, Index tile, const Action& action) {
    try {
      action();
    } catch (...) {
      worker.error = std::current_exception();
      worker.failed_tile = tile;
      worker.sums.fail();
      next_tile_ = BinnedSum::max_terms;  // Beyond any batch's tiles.
    }
  }

  static void rethrow_first(std::span<Worker> workers) {
    const auto order = [](const Worker& worker) {
      return std::pair(worker.error == nullptr, worker.failed_tile);
    };
    const Worker& first = *std::ranges::min_element(workers, {}, order);
    if (first.error) std::rethrow_exception(first.error);
  }

  Processes processes_;
  ThreadGroup group_;
  std::unique_ptr<ThreadGroup> tile_threads_;  // For lock-step.
  std::vector<Worker> workers_;
  TileTerms terms_;
  std::vector<double> totals_;
  std::atomic<Index> next_tile_{0};
  std::atomic<std::int64_t> multiply_adds_{0};
  Exclusive exclusive_;
  double all_reduce_seconds_ = 0;
};

// Out of line, so that `extern template` can keep a program to one instantiation. All that does not
// depend on the job is in `run_erased`.
template <class Job, class SomeTeam>
Totals CpuEngine::run(Job& job, const Tiling& tiling) {
  if constexpr (may_turn_stiff<Job>) {
    if (job.call.options.method.stiff != nullptr)
      return StiffLink<Totals, CpuEngine, Job>::run(*this, job, tiling);
  }
  using T = typename Job::Scalar;
  using Task = typename Job::Task;
  using Driven = decltype(driven_by_host<SomeTeam>(std::declval<const Task&>()));

  struct Bound final : Tiles {
    Job* job = nullptr;
    std::optional<Task> task;
    std::optional<Driven> driven;  // It may refer to `task`.

    Needs bind(HostMemory memory) override {
      const Driven& own = driven.emplace(driven_by_host<SomeTeam>(task.emplace(job->bind(memory))));
      return {footprint(own, lanes).main, own.sums, bins_for<T>};
    }
    std::int64_t run(RowRange rows, Arena arena, const Accumulator& sums,
                     TileRank* rank) const override {
      ProductState products;
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `bind` has run
      auto& work = *lay_out<typename Driven::Work>(arena, *driven);
      run_tile(SomeTeam(lanes, products, rank), work, rows, sums);
      return products.multiply_adds;
    }
  } tiles;
  tiles.job = &job;
  tiles.operation = job.call.operation;
  tiles.registry = job.call.parameters.layout->registry;
  tiles.trains = std::ranges::count(job.call.parameters.trainable, 1) > 0;
  // The fixed-size path takes two packs of doubles at once.
  tiles.lanes = SomeTeam::template lanes_for<std::conditional_t<Job::traits.fixed_size, float, T>>(
      tiling.tile_rows);
  return run_erased<Job::traits.lock_step>(tiles, tiling);
}

}  // namespace costate::detail
