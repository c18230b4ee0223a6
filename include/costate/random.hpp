#pragma once

// Random numbers as a pure function of their address, so that a row draws the same noise
// whichever worker holds it. The generator is Philox4x32-10: Salmon, Moraes, Dror and Shaw,
// "Parallel random numbers: as easy as 1, 2, 3" (2011).

#include <costate/math.hpp>

#include <cstdint>

namespace costate {
namespace detail {

struct PhiloxBlock {
  std::uint32_t word[4];
};

COSTATE_HD constexpr PhiloxBlock philox(PhiloxBlock block, std::uint64_t key) {
  auto key_low = static_cast<std::uint32_t>(key);
  auto key_high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * block.word[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * block.word[2];
    block = {{static_cast<std::uint32_t>(second >> 32) ^ block.word[1] ^ key_low,
              static_cast<std::uint32_t>(second),
              static_cast<std::uint32_t>(first >> 32) ^ block.word[3] ^ key_high,
              static_cast<std::uint32_t>(first)}};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return block;
}

}  // namespace detail

/// A table of random numbers, addressed by row and column. It has no state to advance.
class Random {
 public:
  COSTATE_HD constexpr explicit Random(std::uint64_t seed) : key_(seed) {}

  /// An unrelated table, for one purpose or one training step.
  [[nodiscard]] COSTATE_HD constexpr Random stream(std::uint64_t index) const {
    return Random(join(block(index, 0, /*domain=*/1), 0));
  }

  /// Uniform on the open interval (0, 1).
  [[nodiscard]] COSTATE_HD constexpr double uniform(std::int64_t row, int column = 0) const {
    return unit(join(draw(row, column), 0));
  }

  /// Standard normal, by the Box-Muller transform.
  [[nodiscard]] COSTATE_HD double normal(std::int64_t row, int column = 0) const {
    const detail::PhiloxBlock bits = draw(row, column);
    return sqrt(-2 * log(unit(join(bits, 0)))) * cos(6.28318530717958647693 * unit(join(bits, 2)));
  }

  /// Four uniform numbers of 32 bits for the price of one `uniform`, in its place in the table.
  template <class Take>
  COSTATE_HD constexpr void four_uniforms(std::int64_t row, int column, Take take) const {
    const detail::PhiloxBlock bits = draw(row, column);
    for (int i = 0; i < 4; ++i) take(i, (bits.word[i] + 0.5) * 0x1p-32);
  }

  /// -1 or +1.
  [[nodiscard]] COSTATE_HD constexpr int sign(std::int64_t row, int column = 0) const {
    return (draw(row, column).word[0] & 1U) != 0 ? 1 : -1;
  }

 private:
  [[nodiscard]] COSTATE_HD constexpr detail::PhiloxBlock block(std::uint64_t index,
                                                               std::uint32_t column,
                                                               std::uint32_t domain) const {
    return detail::philox({{static_cast<std::uint32_t>(index),
                            static_cast<std::uint32_t>(index >> 32), column, domain}},
                          key_);
  }
  [[nodiscard]] COSTATE_HD constexpr detail::PhiloxBlock draw(std::int64_t row, int column) const {
    return block(static_cast<std::uint64_t>(row), static_cast<std::uint32_t>(column), 0);
  }
  COSTATE_HD static constexpr std::uint64_t join(const detail::PhiloxBlock& bits, int first) {
    return std::uint64_t{bits.word[first]} << 32 | bits.word[first + 1];
  }
  COSTATE_HD static constexpr double unit(std::uint64_t bits) {
    return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
  }

  std::uint64_t key_;
};

}  // namespace costate
