#pragma once

// The lock-step schedule. Every tile has a thread, which blocks at each meeting; only a few run at
// a time. The calling thread chairs: once all tiles here have arrived, it joins their numbers with
// the other processes', by the same integer collectives as the gradient's. A process without tiles
// still chairs, and a tile that throws ends the meetings for all.

#include <costate/tile/tile_rank.hpp>
#include <costate/errors.hpp>
#include <costate/sharding/sums/shared_sums.hpp>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <vector>

namespace costate::detail {

class Meetings {
 public:
  static constexpr int most_tiles = 1024;

  static int checked_tiles(std::int64_t tiles) {
    require(tiles <= most_tiles, "Lock-step gives each tile a thread, and ", tiles,
            " are more than ", most_tiles, ". Raise tile_rows, or leave it at 0.");
    return static_cast<int>(tiles);
  }

  /// `others` is null for a single process.
  Meetings(int tiles, int at_a_time, ProcessGroup* others)
      : others_(others), present_(tiles), permits_(at_a_time) {}

  /// Runs `tile(seat)` on the calling thread.
  template <class Tile>
  void take_part(double* mailbox, const Tile& tile) {
    Member seat(*this, mailbox);
    acquire_permit();
    try {
      tile(seat);
    } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): another tile has the error
    } catch (...) {
      leave(/*failed=*/true);
      throw;
    }
    leave(/*failed=*/false);
  }

  /// Returns when all tiles of all processes are done. False if one of them threw.
  bool chair() {
    std::unique_lock lock(mutex_);
    try {
      while (hold_meeting(lock)) adjourn();
    } catch (...) {
      abandoned_ = true;
      adjourn();
      throw;
    }
    adjourn();
    return !abandoned_;
  }

 private:
  struct Abandoned {};

  class Member final : public Seat {
   public:
    Member(Meetings& meetings, double* mailbox) : Seat(mailbox), meetings_(meetings) {}
    void meet(Topic topic, int count) override {
      meetings_.attend(topic, mailbox(), static_cast<std::size_t>(count));
    }

   private:
    Meetings& meetings_;
  };

  // The places in the agenda, of which processes take the maximum.
  static constexpr std::size_t has_failed = 0;
  static constexpr std::size_t goes_on = 1;
  static constexpr std::size_t sum_count = 2;
  static constexpr std::size_t ranks = 3;

  void attend(Topic topic, double* values, std::size_t count) {
    release_permit();
    std::unique_lock lock(mutex_);
    if (topic == Topic::sums && agenda_[sum_count] == 0) open_sums(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (topic == Topic::sums) {
        sums_[i].add(values[i]);
      } else {
        agenda_.at(ranks + i) = std::max(agenda_.at(ranks + i), rank_of(values[i]));
      }
    }
    if (++waiting_ == present_) all_here_.notify_one();
    const std::uint64_t meeting = held_;
    adjourned_.wait(lock, [&] { return held_ != meeting; });
    const bool abandoned = abandoned_;
    if (!abandoned) std::copy_n(results_.begin(), count, values);
    lock.unlock();
    acquire_permit();
    if (abandoned)
      throw Abandoned();  // NOLINT(*-exception-baseclass): users' code must not catch it
  }

  void open_sums(std::size_t count) {
    agenda_[sum_count] = static_cast<std::int32_t>(count);
    sums_.reset({count, bins_for<double>});
  }

  void leave(bool failed) {
    release_permit();
    const std::scoped_lock lock(mutex_);
    if (failed) agenda_[has_failed] = 1;
    if (--present_ == waiting_) all_here_.notify_one();
  }

  bool hold_meeting(std::unique_lock<std::mutex>& lock) {
    all_here_.wait(lock, [&] { return waiting_ == present_; });
    agenda_[goes_on] = present_ > 0 ? 1 : 0;
    const bool has_sums = agenda_[sum_count] > 0;
    if (others_ != nullptr) others_->all_reduce_max(agenda_);
    abandoned_ = agenda_[has_failed] != 0;
    if (abandoned_ || agenda_[goes_on] == 0) return false;

    const auto count = static_cast<std::size_t>(agenda_[sum_count]);
    if (count > 0 && !has_sums) open_sums(count);
    if (count > 0 && others_ != nullptr) sums_.all_reduce(*others_);
    results_.resize(count > 0 ? count : Seat::most_largest);
    for (std::size_t i = 0; i < results_.size(); ++i)
      results_[i] = count > 0 ? sums_[i].value() : value_of_rank(agenda_.at(ranks + i));
    return true;
  }

  void adjourn() {
    agenda_.fill(0);
    waiting_ = 0;
    ++held_;
    adjourned_.notify_all();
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
  std::condition_variable adjourned_;
  int present_;
  int waiting_ = 0;
  std::uint64_t held_ = 0;
  bool abandoned_ = false;
  std::array<std::int32_t, ranks + Seat::most_largest> agenda_{};
  SharedSums sums_;
  std::vector<double> results_;

  std::mutex permit_mutex_;
  std::condition_variable permit_free_;
  int permits_;
};

}  // namespace costate::detail
