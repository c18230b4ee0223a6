#pragma once

// In lock-step, the teams of all tiles on all devices all-reduce a few numbers. Each team takes
// part through a TileRank, as a process does through its rank in MPI.

#include <costate/math.hpp>

#include <cstdint>

namespace costate::detail {

enum class Reduction : std::uint8_t { largest, sums };

/// The upper half of a number's bits, rounded up. It orders numbers that are not negative as they
/// order themselves, with NaN as infinity, and fits the integer maximum that devices can share.
COSTATE_HD inline std::int32_t key_of(double value) {
  const std::int64_t word = is_finite(value) ? word_of(value) : +Bits<double>::exponent_mask;
  return static_cast<std::int32_t>(((word & Bits<double>::magnitude_mask) + 0xFFFFFFFF) >> 32);
}

COSTATE_HD inline double value_of_key(std::int32_t key) {
  return from_word<double>(std::int64_t{key} << 32);
}

class TileRank {
 public:
  static constexpr int most_largest = 4;
  static constexpr int most_sums = 4096;

  explicit TileRank(double* values) : reduce_buffer_(values) {}
  TileRank(const TileRank&) = delete;
  TileRank& operator=(const TileRank&) = delete;
  virtual ~TileRank() = default;

  /// Room for `most_sums` numbers, which the team's operations can reach.
  [[nodiscard]] double* reduce_buffer() const { return reduce_buffer_; }
  /// Replaces the first `count` numbers in the buffer by the largest, or the sums, of all teams'.
  /// On a GPU, this is only queued.
  virtual void all_reduce(Reduction reduction, int count) = 0;
  /// Whether the condition holds in any team.
  virtual bool anywhere(bool condition) = 0;

 private:
  double* reduce_buffer_;
};

struct PostLargest {
  template <class Values>
  // NOLINTNEXTLINE(readability-non-const-parameter): it misses a write of a dependent type
  COSTATE_HD void operator()(int i, double* reduce_buffer, int lanes, const Values& values) const {
    std::int32_t key = 0;
    for (int row = 0; row < lanes; ++row) key = larger(key, key_of(values.read(row, i)));
    reduce_buffer[i] = value_of_key(key);
  }
};

struct CollectLargest {
  template <class Values>
  COSTATE_HD void operator()(int row, const double* reduce_buffer, const Values& values) const {
    values.write(row, reduce_buffer);
  }
};

/// In lock-step, finds the largest `values.read(row, i)` of the whole batch for each i below
/// `count`, and hands them to `values.write(row, largest)`. Otherwise it does nothing.
template <class SomeTeam, class Values>
COSTATE_HD void share_largest(SomeTeam team, int count, const Values& values) {
  double* const reduce_buffer = team.reduce_buffer();
  if (reduce_buffer == nullptr) return;
  team.for_each_index(count, PostLargest{}, reduce_buffer, team.lanes(), values);
  team.all_reduce(Reduction::largest, count);
  team.for_each_row(CollectLargest{}, reduce_buffer, values);
}

}  // namespace costate::detail
