#pragma once

// In lock-step, the teams of all tiles on all devices meet to exchange a few numbers. A seat is one
// team's place at those meetings.

#include <costate/math.hpp>

#include <cstdint>

namespace costate::detail {

enum class Topic : std::uint8_t { largest, sums };

/// The upper half of a number's bits, rounded up. It orders numbers that are not negative as they
/// order themselves, with NaN as infinity, and fits the integer maximum that devices can share.
COSTATE_HD inline std::int32_t rank_of(double value) {
  std::int64_t word = Bits<double>::exponent_mask;
  if (is_finite(value)) memcpy(&word, &value, sizeof word);
  return static_cast<std::int32_t>(((word & Bits<double>::magnitude_mask) + 0xFFFFFFFF) >> 32);
}

COSTATE_HD inline double value_of_rank(std::int32_t rank) {
  const std::int64_t word = std::int64_t{rank} << 32;
  double value;
  memcpy(&value, &word, sizeof value);
  return value;
}

class Seat {
 public:
  static constexpr int most_largest = 4;
  static constexpr int most_sums = 4096;

  explicit Seat(double* values) : mailbox_(values) {}
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;
  Seat(Seat&&) = delete;
  Seat& operator=(Seat&&) = delete;
  virtual ~Seat() = default;

  /// Room for `most_sums` numbers, which both the host and the team's operations can reach.
  [[nodiscard]] double* mailbox() const { return mailbox_; }
  /// Replaces the first `count` numbers in the mailbox by the largest, or the sums, of all teams'.
  virtual void meet(Topic topic, int count) = 0;

  bool anywhere(bool condition) {
    mailbox_[0] = condition ? 1 : 0;
    meet(Topic::largest, 1);
    return mailbox_[0] != 0;
  }

 private:
  double* mailbox_;
};

struct PostLargest {
  template <class Values>
  // NOLINTNEXTLINE(readability-non-const-parameter): it misses a write of a dependent type
  COSTATE_HD void operator()(int i, double* mailbox, int lanes, const Values& values) const {
    std::int32_t rank = 0;
    for (int row = 0; row < lanes; ++row) rank = larger(rank, rank_of(values.read(row, i)));
    mailbox[i] = value_of_rank(rank);
  }
};

struct CollectLargest {
  template <class Values>
  COSTATE_HD void operator()(int row, const double* mailbox, const Values& values) const {
    values.write(row, mailbox);
  }
};

/// In lock-step, finds the largest `values.read(row, i)` of the whole batch for each i below
/// `count`, and hands them to `values.write(row, largest)`. Otherwise it does nothing.
template <class SomeTeam, class Values>
COSTATE_HD void share_largest(SomeTeam team, int count, const Values& values) {
  double* const mailbox = team.mailbox();
  if (mailbox == nullptr) return;
  team.for_each_index(count, PostLargest{}, mailbox, team.lanes(), values);
  team.meet(Topic::largest, count);
  team.for_each_row(CollectLargest{}, mailbox, values);
}

}  // namespace costate::detail
