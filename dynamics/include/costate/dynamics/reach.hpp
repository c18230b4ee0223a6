#pragma once

#include <costate/tile/tile.hpp>

namespace costate::detail {

/// The parameters that a functor is differentiated by: all but those of a network beside it, and
/// long runs of values that are not trained. An index counts only these, and an offset all.
struct Reach {
  struct Gap {
    int at = 0;
    int size = 0;

    [[nodiscard]] COSTATE_HD bool holds(int offset) const {
      return static_cast<unsigned>(offset - at) < static_cast<unsigned>(size);
    }
  };

  static constexpr int most_gaps = 3;
  static constexpr int least_gap = 16;
  /// The index of a value that is left out.
  static constexpr int beyond = 1 << 29;

  int size = 0;
  Gap network;
  Gap gaps[most_gaps];  // In ascending order, the network's among them. Empty ones come first.

  /// There must be room for another gap.
  void leave_out(Gap gap) {
    if (gap.size == 0) return;
    size -= gap.size;
    int place = 0;
    for (; place + 1 < most_gaps && (gaps[place + 1].size == 0 || gaps[place + 1].at < gap.at);
         ++place)
      gaps[place] = gaps[place + 1];
    gaps[place] = gap;
  }

  [[nodiscard]] COSTATE_HD int index_of(int offset) const {
    if (gaps[most_gaps - 1].size == 0) return offset;
    int index = offset;
    for (const Gap gap : gaps) {
      if (gap.holds(offset)) return beyond;
      if (offset >= gap.at) index -= gap.size;
    }
    return index;
  }
  [[nodiscard]] COSTATE_HD int offset_of(int index) const {
    for (const Gap gap : gaps) index += index >= gap.at ? gap.size : 0;
    return index;
  }

  /// gradient += the sum over rows of weight x `bars`, which has a feature for each value in reach.
  template <class T>
  COSTATE_HD void add_row_sums(auto team, T* gradient, Tile<T> bars, Tile<T> weights) const {
    COSTATE_ROLLED
    for (int i = 0, index = 0, offset = 0; i <= most_gaps; ++i) {
      const int count = i < most_gaps ? gaps[i].at - offset : size - index;
      if (count > 0)
        team.add_row_sums(MatrixView<T>{gradient + offset, count, 1, 1, 1}, bars.from(index),
                          weights);
      index += count;
      if (i < most_gaps) offset = gaps[i].at + gaps[i].size;
    }
  }
};

}  // namespace costate::detail
