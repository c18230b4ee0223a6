#pragma once

#include <costate/matrix.hpp>
#include <costate/random.hpp>

#include <cstdint>

namespace costate::detail {

/// Endless passes over `rows` rows, each in a new order. A place in them is computed, not looked
/// up, so every device finds its own rows and a resumed run sees the ones it would have seen.
/// An order is a Feistel network, applied until it lands below `rows` (Black and Rogaway,
/// "Ciphers with arbitrary finite domains", 2002).
class Shuffle {
 public:
  Shuffle() = default;
  Shuffle(Index rows, Random random) : rows_(rows), random_(random) {
    while ((Index{1} << (2 * half_bits_)) < rows) ++half_bits_;
  }

  [[nodiscard]] COSTATE_HD Index rows() const { return rows_; }

  COSTATE_HD Index operator[](std::int64_t place) const {
    const Random pass = random_.stream(static_cast<std::uint64_t>(place / rows_));
    Index row = place % rows_;
    do {
      row = permute(row, pass);
    } while (row >= rows_);
    return row;
  }

  /// A number between 0 and 1. A pass has one in each of `rows` equal parts of that range.
  [[nodiscard]] COSTATE_HD double fraction(std::int64_t place) const {
    return (static_cast<double>((*this)[place]) + random_.uniform(place)) /
           static_cast<double>(rows_);
  }

 private:
  [[nodiscard]] COSTATE_HD Index permute(Index value, Random pass) const {
    constexpr int rounds = 6;
    const Index half = Index{1} << half_bits_;
    Index left = value >> half_bits_;
    Index right = value & (half - 1);
    for (int round = 0; round < rounds; ++round) {
      const auto offset =
          static_cast<Index>(pass.uniform(right, round) * static_cast<double>(half));
      const Index mixed = (left + offset) & (half - 1);
      left = right;
      right = mixed;
    }
    return left << half_bits_ | right;
  }

  Index rows_ = 0;
  Random random_{0};
  int half_bits_ = 2;
};

}  // namespace costate::detail
