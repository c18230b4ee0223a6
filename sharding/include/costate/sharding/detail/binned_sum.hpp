#pragma once

// A sum whose bits do not depend on the order or grouping of its terms (Demmel and Nguyen,
// "Parallel reproducible summation", 2015).
//
// The binary digits of every term are cut at the same places into bins of 40. The sum keeps, as
// integers, the total of the highest bin that any term reaches and of the bin below. What a term
// puts in a bin depends on that term alone, and integers add exactly, so order cannot matter.
// Each term loses less than 2^-40 of the largest; there is room for 2^23 terms.

#include <costate/math.hpp>

#include <cstdint>

namespace costate::detail {

struct Bins {
  static constexpr int digits = 40;
  static constexpr std::int64_t max_terms = std::int64_t{1} << (63 - digits);
  /// Bin 0 counts units of 2^-1000; smaller digits reach only the bin below it.
  static constexpr int lowest_exponent = -1000;
  static constexpr std::int32_t not_finite = 1000;

  COSTATE_HD static double power_of_two(int exponent) {
    const std::int64_t word = std::int64_t{exponent + Bits<double>::bias} << Bits<double>::mantissa;
    double power;
    memcpy(&power, &word, sizeof power);
    return power;
  }

  /// The bin of a term's leading digit.
  COSTATE_HD static std::int32_t of(double term) {
    std::int64_t word;
    memcpy(&word, &term, sizeof word);
    const std::int64_t field = opaque(word) & Bits<double>::exponent_mask;
    if (field == Bits<double>::exponent_mask) return not_finite;
    const int exponent = static_cast<int>(field >> Bits<double>::mantissa) - Bits<double>::bias;
    return larger(exponent - lowest_exponent, 0) / digits;
  }

  /// Makes `target`, which is no lower than `bin`, the leading bin of a sum.
  COSTATE_HD static void raise(std::int32_t& bin, std::int64_t& high, std::int64_t& low,
                               std::int32_t target) {
    if (target == bin) return;
    low = target == bin + 1 ? high : 0;
    high = 0;
    bin = target;
  }

  COSTATE_HD static void add(std::int32_t& bin, std::int64_t& high, std::int64_t& low,
                             double term) {
    raise(bin, high, low, larger(bin, of(term)));
    if (bin == not_finite) return;
    const double scaled = term * power_of_two(-(lowest_exponent + bin * digits));
    const auto whole = static_cast<std::int64_t>(scaled);
    high += whole;
    low += static_cast<std::int64_t>((scaled - static_cast<double>(whole)) * power_of_two(digits));
  }

  COSTATE_HD static double value(std::int32_t bin, std::int64_t high, std::int64_t low) {
    if (bin == not_finite) return not_a_number<double>();
    return (static_cast<double>(high) + static_cast<double>(low) * power_of_two(-digits)) *
           power_of_two(lowest_exponent + bin * digits);
  }
};

}  // namespace costate::detail
