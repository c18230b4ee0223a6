#pragma once

// The lock-step schedule. Every tile has a thread, which blocks at each all-reduce; only a few run
// at a time. The calling thread coordinates: once all tiles here have arrived, it joins their
// numbers with the other processes', by the same integer collectives as the gradient's. A process
// without tiles still coordinates, and a tile that throws ends the all-reduces for all.

#include <costate/errors.hpp>
#include <costate/sharding/sums/shared_sums.hpp>
#include <costate/tile/tile_rank.hpp>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <vector>

namespace costate::detail {

class Coordinator {
 public:
  static constexpr int most_tiles = 1024;

  static int checked_tiles(std::int64_t tiles) {
    require(tiles <= most_tiles, "Lock-step gives each tile a thread, and ", tiles,
            " are more than ", most_tiles, ". Raise tile_rows, or leave it at 0.");
    return static_cast<int>(tiles);
  }

  /// `others` is null for a single process.
  Coordinator(int tiles, int at_a_time, ProcessGroup* others)
      : others_(others), present_(tiles), permits_(at_a_time) {}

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
    return !abandoned_;
  }

 private:
  struct Abandoned {};

  class Member final : public TileRank {
   public:
    Member(Coordinator& coordinator, double* reduce_buffer)
        : TileRank(reduce_buffer), coordinator_(coordinator) {}
    void all_reduce(Reduction reduction, int count) override {
      coordinator_.contribute(reduction, reduce_buffer(), static_cast<std::size_t>(count));
    }

   private:
    Coordinator& coordinator_;
  };

  // The places in the header, of which processes take the maximum.
  static constexpr std::size_t has_failed = 0;
  static constexpr std::size_t goes_on = 1;
  static constexpr std::size_t sum_count = 2;
  static constexpr std::size_t ranks = 3;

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

  bool reduce_once(std::unique_lock<std::mutex>& lock) {
    all_here_.wait(lock, [&] { return waiting_ == present_; });
    header_[goes_on] = present_ > 0 ? 1 : 0;
    const bool has_sums = header_[sum_count] > 0;
    if (others_ != nullptr) others_->all_reduce_max(header_);
    abandoned_ = header_[has_failed] != 0;
    if (abandoned_ || header_[goes_on] == 0) return false;

    const auto count = static_cast<std::size_t>(header_[sum_count]);
    if (count > 0 && !has_sums) open_sums(count);
    if (count > 0 && others_ != nullptr) sums_.all_reduce(*others_);
    results_.resize(count > 0 ? count : TileRank::most_largest);
    for (std::size_t i = 0; i < results_.size(); ++i)
      results_[i] = count > 0 ? sums_[i].value() : value_of_key(header_.at(ranks + i));
    return true;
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
