#pragma once

// The lock-step schedule. Every tile has a thread, which blocks at each all-reduce; only a few run
// at a time. The calling thread coordinates: once all tiles here have arrived, it joins their
// numbers with the other processes', by the same integer collectives as the gradient's. A process
// without tiles still coordinates, and a tile that throws ends the all-reduces for all.
//
// Numbers on GPUs stay there. The threads then meet only to queue the all-reduce on the streams.

#include <costate/errors.hpp>
#include <costate/sharding/sums/shared_sums.hpp>
#include <costate/tile/tile_rank.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

namespace costate::detail {

/// All-reduces of numbers that lie on GPUs.
struct QueuedReductions {
  /// Queues one behind the work of all tiles, and ahead of whatever they queue next.
  std::function<void(Reduction, int count)> enqueue;
  /// Waits for all that are queued. If one cannot finish, this releases the streams, and throws.
  std::function<void()> await;
};

class Coordinator {
 public:
  static constexpr int most_tiles = 1024;

  static int checked_tiles(std::int64_t tiles) {
    require(tiles <= most_tiles, "Lock-step gives each tile a thread, and ", tiles,
            " are more than ", most_tiles, ". Raise tile_rows, or leave it at 0.");
    return static_cast<int>(tiles);
  }

  /// `others` is null for a single process, and `queued` on CPUs.
  Coordinator(int tiles, int at_a_time, ProcessGroup* others,
              const QueuedReductions* queued = nullptr)
      : others_(others), queued_(queued), present_(tiles), permits_(at_a_time) {}

  /// Runs `tile(tile_rank)` on the calling thread.
  template <class Tile>
  void take_part(double* reduce_buffer, const Tile& tile) {
    Member tile_rank(*this, reduce_buffer);
    acquire_permit();
    try {
      tile(tile_rank);
    } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): another tile has the error
    } catch (...) {
      leave(/*failed=*/true);
      throw;
    }
    leave(/*failed=*/false);
  }

  /// Returns when all tiles of all processes are done. False if one of them threw.
  bool run() {
    std::unique_lock lock(mutex_);
    try {
      while (reduce_once(lock)) release();
    } catch (...) {
      abandoned_ = true;
      release();
      throw;
    }
    release();
    if (queue_error_) std::rethrow_exception(queue_error_);
    return !abandoned_;
  }

 private:
  struct Abandoned {};

  class Member final : public TileRank {
   public:
    Member(Coordinator& coordinator, double* reduce_buffer)
        : TileRank(reduce_buffer), coordinator_(coordinator) {}
    void all_reduce(Reduction reduction, int count) override {
      if (coordinator_.queued_ != nullptr) return coordinator_.request(reduction, count);
      coordinator_.contribute(reduction, reduce_buffer(), static_cast<std::size_t>(count));
    }
    bool anywhere(bool condition) override {
      double value = condition ? 1 : 0;
      coordinator_.contribute(Reduction::largest, &value, 1);
      return value != 0;
    }

   private:
    Coordinator& coordinator_;
  };

  // The places in the header, of which processes take the maximum.
  static constexpr std::size_t has_failed = 0;
  static constexpr std::size_t goes_on = 1;
  static constexpr std::size_t sum_count = 2;
  static constexpr std::size_t queued_count = 3;
  static constexpr std::size_t queued_kind = 4;
  static constexpr std::size_t ranks = 5;

  void request(Reduction reduction, int count) {
    release_permit();
    std::unique_lock lock(mutex_);
    header_[queued_count] = count;
    header_[queued_kind] = static_cast<std::int32_t>(reduction);
    meet(lock, nullptr, 0);
  }

  void contribute(Reduction reduction, double* values, std::size_t count) {
    release_permit();
    std::unique_lock lock(mutex_);
    if (reduction == Reduction::sums && header_[sum_count] == 0) open_sums(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (reduction == Reduction::sums) {
        sums_[i].add(values[i]);
      } else {
        header_.at(ranks + i) = std::max(header_.at(ranks + i), key_of(values[i]));
      }
    }
    meet(lock, values, count);
  }

  /// Waits for the other tiles, and then takes so many results.
  void meet(std::unique_lock<std::mutex>& lock, double* values, std::size_t count) {
    if (++waiting_ == present_) all_here_.notify_one();
    const std::uint64_t number = held_;
    released_.wait(lock, [&] { return held_ != number; });
    const bool abandoned = abandoned_;
    if (!abandoned) std::copy_n(results_.begin(), count, values);
    lock.unlock();
    acquire_permit();
    if (abandoned)
      throw Abandoned();  // NOLINT(*-exception-baseclass): users' code must not catch it
  }

  void open_sums(std::size_t count) {
    header_[sum_count] = static_cast<std::int32_t>(count);
    sums_.reset({count, bins_for<double>});
  }

  void leave(bool failed) {
    release_permit();
    const std::scoped_lock lock(mutex_);
    if (failed) header_[has_failed] = 1;
    if (--present_ == waiting_) all_here_.notify_one();
  }

  // NOLINTNEXTLINE(misc-no-recursion): at most once
  bool reduce_once(std::unique_lock<std::mutex>& lock) {
    const auto are_here = [&] { return waiting_ == present_; };
    // A tile may be waiting for its stream, which a lost GPU would hold up for ever.
    constexpr std::chrono::milliseconds patience(20);
    if (queued_ != nullptr && (present_ == 0 || !all_here_.wait_for(lock, patience, are_here)))
      use_queue(queued_->await);
    all_here_.wait(lock, are_here);
    if (queue_error_) header_[has_failed] = 1;
    header_[goes_on] = present_ > 0 ? 1 : 0;
    const bool has_sums = header_[sum_count] > 0;
    if (others_ != nullptr) others_->all_reduce_max(header_);
    abandoned_ = header_[has_failed] != 0;
    if (abandoned_ || header_[goes_on] == 0) return false;

    if (header_[queued_count] > 0) {
      use_queue([&] {
        queued_->enqueue(static_cast<Reduction>(header_[queued_kind]), header_[queued_count]);
      });
      if (!queue_error_) return true;
      // The tiles' streams are out of order now, so they must not go on.
      header_.fill(0);
      return reduce_once(lock);
    }
    const auto count = static_cast<std::size_t>(header_[sum_count]);
    if (count > 0 && !has_sums) open_sums(count);
    if (count > 0 && others_ != nullptr) sums_.all_reduce(*others_);
    results_.resize(count > 0 ? count : TileRank::most_largest);
    for (std::size_t i = 0; i < results_.size(); ++i)
      results_[i] = count > 0 ? sums_[i].value() : value_of_key(header_.at(ranks + i));
    return true;
  }

  /// An error waits for the next header, which the other processes expect.
  void use_queue(const std::function<void()>& call) {
    try {
      if (!queue_error_) call();
    } catch (...) {
      queue_error_ = std::current_exception();
    }
  }

  void release() {
    header_.fill(0);
    waiting_ = 0;
    ++held_;
    released_.notify_all();
  }

  void acquire_permit() {
    std::unique_lock lock(permit_mutex_);
    permit_free_.wait(lock, [&] { return permits_ > 0; });
    --permits_;
  }
  void release_permit() {
    const std::scoped_lock lock(permit_mutex_);
    ++permits_;
    permit_free_.notify_one();
  }

  ProcessGroup* others_;
  const QueuedReductions* queued_;
  std::exception_ptr queue_error_;
  std::mutex mutex_;
  std::condition_variable all_here_;
  std::condition_variable released_;
  int present_;
  int waiting_ = 0;
  std::uint64_t held_ = 0;
  bool abandoned_ = false;
  std::array<std::int32_t, ranks + TileRank::most_largest> header_{};
  SharedSums sums_;
  std::vector<double> results_;

  std::mutex permit_mutex_;
  std::condition_variable permit_free_;
  int permits_;
};

}  // namespace costate::detail
