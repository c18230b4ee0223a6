#pragma once

#include <costate/tile/tile.hpp>

namespace costate::detail {

/// The parameters that a functor is differentiated by: all but those of a network beside it.
struct Reach {
  int size = 0;
  int gap_at = 0;
  int gap = 0;

  [[nodiscard]] COSTATE_HD bool excludes(int offset) const {
    return offset >= gap_at && offset < gap_at + gap;
  }
  [[nodiscard]] COSTATE_HD int index_of(int offset) const {
    return offset < gap_at ? offset : offset - gap;
  }
  [[nodiscard]] COSTATE_HD int offset_of(int index) const {
    return index < gap_at ? index : index + gap;
  }

  /// gradient += the sum over rows of weight x `bars`, which has a feature for each value in reach.
  template <class T>
  COSTATE_HD void add_row_sums(auto team, T* gradient, Tile<T> bars, Tile<T> weights) const {
    const MatrixView<T> before{gradient, gap_at, 1, 1, 1};
    const MatrixView<T> after{gradient + gap_at + gap, size - gap_at, 1, 1, 1};
    if (before.rows > 0) team.add_row_sums(before, bars, weights);
    if (after.rows > 0) team.add_row_sums(after, bars.from(gap_at), weights);
  }
};

}  // namespace costate::detail
