#pragma once

// A sum whose bits do not depend on the order or grouping of its terms (Demmel and Nguyen,
// "Parallel reproducible summation", 2015).
//
// The binary digits of every term are cut at the same places into bins of 40. The sum keeps, as
// integers, the totals of the highest bin that any term reaches and of those just below. What a
// term puts in a bin depends on that term alone, and integers add exactly, so order cannot matter.
// With two bins a term loses less than 2^-40 of the largest, and with three less than 2^-80.

#include <costate/simd/pack.hpp>

#include <cstddef>
#include <cstdint>

namespace costate::detail {

/// The bins that lose nothing which the terms' own precision resolves.
template <class T>
inline constexpr int bins_for = sizeof(T) == 4 ? 2 : 3;

/// A view of one sum.
struct BinnedSum {
  static constexpr int digits = 40;
  static constexpr std::int64_t max_terms = std::int64_t{1} << (63 - digits);
  /// Bin 0 counts units of 2^-1000; smaller digits reach only the bins below it.
  static constexpr int lowest_exponent = -1000;

  std::int32_t* leading;  // The number of the highest bin.
  std::int64_t* totals;   // From the highest bin down.
  int bins;               // 2 or 3.

  /// What total `bin` would be if `target`, which is no lower than the leading bin, were leading.
  [[nodiscard]] COSTATE_HD std::int64_t total_under(std::int32_t target, int bin) const {
    const int shift = target - *leading;
    return bin >= shift ? totals[bin - shift] : 0;
  }

  /// Makes `target` the leading bin.
  COSTATE_HD void raise(std::int32_t target) const {
    if (target == *leading) return;
    for (int i = bins - 1; i >= 0; --i) totals[i] = total_under(target, i);
    *leading = target;
  }

  COSTATE_HD COSTATE_INLINE void add(double term) const {
    make_room_for(term);
    add_below_leading(term);
  }

  /// For a term whose bin is known to be no higher than the leading one.
  COSTATE_HD COSTATE_INLINE void add_below_leading(double term) const {
    if (*leading == not_finite) return;
    const double second = add_whole_part(0, term * power_of_two(-exponent()));
    const double third = add_whole_part(1, second);
    if (bins > 2) add_whole_part(2, third);
  }

  [[nodiscard]] COSTATE_HD double value() const {
    if (*leading == not_finite) return not_a_number<double>();
    double sum = 0;
    for (int i = bins - 1; i >= 0; --i)
      sum = static_cast<double>(totals[i]) + sum * power_of_two(-digits);
    return sum * power_of_two(exponent());
  }

  /// The bin of a term's leading digit.
  COSTATE_HD static std::int32_t bin_of(double term) {
    const std::int64_t field = opaque(word_of(term)) & Bits<double>::exponent_mask;
    if (field == Bits<double>::exponent_mask) return not_finite;
    const int exponent = static_cast<int>(field >> Bits<double>::mantissa) - Bits<double>::bias;
    return static_cast<std::int32_t>(static_cast<unsigned>(larger(exponent - lowest_exponent, 0)) /
                                     digits);
  }

 private:
  friend struct BinnedSums;

  static constexpr std::int32_t not_finite = 1000;

  [[nodiscard]] COSTATE_HD int exponent() const { return lowest_exponent + *leading * digits; }

  COSTATE_HD COSTATE_INLINE void make_room_for(double term) const {
    const std::int32_t bin = bin_of(term);
    if (bin > *leading) raise(bin);
  }

  /// Returns the rest, in the units of the next bin.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the last bin drops it
  COSTATE_HD double add_whole_part(int bin, double value) const {
    const auto whole = static_cast<std::int64_t>(value);
    totals[bin] += whole;
    return (value - static_cast<double>(whole)) * power_of_two(digits);
  }
};

/// Sums side by side. Zeroed memory is a set of empty sums.
struct BinnedSums {
  std::int32_t* leading;
  std::int64_t* totals;
  int bins;

  COSTATE_HD BinnedSum operator[](std::size_t index) const {
    return {leading + index, totals + index * static_cast<std::size_t>(bins), bins};
  }

  /// Adds term i to sum i, on the CPU.
  template <class T>
  void add(const T* terms, std::size_t count) const {
    bins == 2 ? add_packs<2>(terms, count) : add_packs<3>(terms, count);
  }

 private:
  template <int Bins, class T>
  void add_packs(const T* terms, std::size_t count) const {
    using P = Pack<double>;
    constexpr std::size_t run = 64;
    const BinnedSums sums{leading, totals, Bins};
    for (std::size_t first = 0, raised = 0; first < count;) {
      if (first + P::width <= count && sums.add_within_bins<Bins>(first, P::read(terms + first))) {
        first += P::width;
      } else if (raised <= first) {
        // A first tile raises every sum. Reading a pack just after writing its parts would stall.
        for (raised = first; raised < smaller(first + run, count); ++raised)
          sums[raised].make_room_for(terms[raised]);
      } else {
        sums[first].add(terms[first]);
        ++first;
      }
    }
  }

  /// The usual case, in which no term raises its sum's leading bin. Otherwise it adds nothing.
  template <int Bins, class P>
  [[nodiscard]] COSTATE_INLINE bool add_within_bins(std::size_t first, P terms) const {
    using Words = typename P::Words;
    using Unsigned = typename VectorOf<std::uint64_t, P::width>::Type;
    constexpr int mantissa = Bits<double>::mantissa;
    typename VectorOf<std::int32_t, P::width>::Type narrow;
    memcpy(&narrow, leading + first, sizeof narrow);
    const Words field = Bits<double>::bias - BinnedSum::lowest_exponent -
                        __builtin_convertvector(narrow * BinnedSum::digits, Words);
    const P bin_size = power_of_two(BinnedSum::digits);
    const P scaled = terms * P::from_words((field & 0x7FF) << mantissa);
    const Words size = fabs(scaled).words();
    if (typename P::Mask{field < 0 || size >= bin_size.words()}.any()) return false;

    // The digits are cut from the mantissa, since few processors convert packs to 64-bit integers.
    const Unsigned digits = reinterpret_cast<Unsigned>(size) << (63 - mantissa) | 1ULL << 63;
    const Words negative = scaled.words() < 0;
    Words below = Bits<double>::bias + 63 - (size >> mantissa);
    std::int64_t* const sums = totals + first * Bins;
    COSTATE_UNROLLED
    for (int bin = 0; bin < Bins; ++bin, below -= BinnedSum::digits) {
      const Unsigned moved = below < 0 ? digits << (-below & 63) : digits >> (below & 63);
      const Words whole =
          reinterpret_cast<Words>(moved) & (below < 64) & ((1LL << BinnedSum::digits) - 1);
      const Words with_sign = (whole ^ negative) - negative;
      COSTATE_UNROLLED
      for (int i = 0; i < P::width; ++i) sums[i * Bins + bin] += with_sign[i];
    }
    return true;
  }
};

}  // namespace costate::detail
