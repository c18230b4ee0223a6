#pragma once

// The gradients of a few tiles, kept on the CPU until all are there. Knowing the largest term of
// each sum in advance makes a binned sum several times cheaper, and gives the same bits.

#include <costate/matrix.hpp>
#include <costate/sharding/sums/binned_sum.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace costate::detail {

class TileTerms {
 public:
  /// So many whole parts of a bin still add exactly in a double.
  static constexpr Index most_tiles = Index{1} << (52 - BinnedSum::digits);

  /// Allocates only when it needs more room than ever. With `count` 0, nothing is kept.
  void reset(Index tiles, std::size_t count, int bins) {
    tiles_ = static_cast<std::size_t>(tiles);
    count_ = count;
    stride_ = round_up(count, std::size_t{P::width});
    single_ = bins == bins_for<float>;
    floats_.resize(std::max(floats_.size(), single_ ? tiles_ * stride_ : 0));
    doubles_.resize(std::max(doubles_.size(), single_ ? 0 : tiles_ * stride_));
  }

  [[nodiscard]] std::size_t count() const { return count_; }

  /// Where a tile puts its terms, or null if none are kept.
  void* of(Index tile) {
    if (count_ == 0) return nullptr;
    const std::size_t first = static_cast<std::size_t>(tile) * stride_;
    return single_ ? static_cast<void*>(&floats_[first]) : &doubles_[first];
  }

  /// Writes one of `slices` parts of the sums.
  void sum(std::size_t slice, std::size_t slices, double* totals) const {
    const std::size_t packs = stride_ / P::width;
    for (std::size_t pack = packs * slice / slices; pack < packs * (slice + 1) / slices; ++pack) {
      const std::size_t first = pack * P::width;
      const P sums = single_ ? sums_of(&floats_[first]) : sums_of(&doubles_[first]);
      if (first + P::width <= count_) {
        sums.write(totals + first);
      } else {
        for (std::size_t i = first; i < count_; ++i) totals[i] = sums.lanes[i - first];
      }
    }
  }

 private:
  using P = Pack<double>;
  using Words = P::Words;
  using Layout = Bits<double>;

  /// Rounds toward zero, below 2^52.
  COSTATE_INLINE static P whole_part(P value) {
    using Unsigned = VectorOf<std::uint64_t, P::width>::Type;
    const Unsigned field = reinterpret_cast<Unsigned>(fabs(value).words()) >> Layout::mantissa;
    const Unsigned fraction = (Layout::bias + Layout::mantissa - field) & 63;
    const Unsigned kept = reinterpret_cast<Unsigned>(value.words()) >> fraction << fraction;
    return P::blend(fabs(value) < 1, P(0), P::from_words(reinterpret_cast<Words>(kept)));
  }

  template <class T>
  COSTATE_INLINE P sums_of(const T* terms) const {
    Words largest{};
    for (std::size_t tile = 0; tile < tiles_; ++tile) {
      const Words size = fabs(P::read(terms + tile * stride_)).words();
      largest = size > largest ? size : largest;
    }
    const P above_lowest = to_binary(P::from_words(largest)).exponent - BinnedSum::lowest_exponent;
    const P leading = whole_part((fmax(above_lowest, P(0)) + 0.5) * (1.0 / BinnedSum::digits));
    const P exponent = leading * BinnedSum::digits + BinnedSum::lowest_exponent;
    const P scale = power_below(Layout::bias - exponent).value;

    P totals[bins_for<T>] = {};
    for (std::size_t tile = 0; tile < tiles_; ++tile) {
      P rest = P::read(terms + tile * stride_) * scale;
      COSTATE_UNROLLED
      for (int bin = 0; bin < bins_for<T>; ++bin) {
        const P whole = whole_part(rest);
        totals[bin] += whole;
        rest = (rest - whole) * power_of_two(BinnedSum::digits);
      }
    }
    P sum = 0;
    COSTATE_UNROLLED
    for (int bin = bins_for<T> - 1; bin >= 0; --bin)
      sum = totals[bin] + sum * power_of_two(-BinnedSum::digits);
    return P::blend(is_finite(P::from_words(largest)),
                    sum * power_below(Layout::bias + exponent).value, P(not_a_number<double>()));
  }

  std::size_t tiles_ = 0;
  std::size_t count_ = 0;
  std::size_t stride_ = 0;
  bool single_ = true;
  std::vector<float> floats_;
  std::vector<double> doubles_;
};

}  // namespace costate::detail
