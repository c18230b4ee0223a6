#pragma once

#include <costate/errors.hpp>
#include <costate/matrix.hpp>
#include <costate/sharding/arguments/rows.hpp>
#include <costate/sharding/sums/binned_sum.hpp>

#include <algorithm>

namespace costate::detail {

/// The rows of one tile, counted in the whole batch.
struct RowRange {
  Index first;
  int count;
};

/// How a batch, or a worker's part of it, is cut into tiles. Rounding happens within tiles and
/// sums across them are exact, so results are the same on any number of workers as long as the
/// cuts never depend on that number.
struct Tiling {
  Index batch_rows;
  int tile_rows;
  Index first = 0;
  Index rows;

  Tiling(Index total, int wanted_tile_rows)
      : batch_rows(total),
        tile_rows(static_cast<int>(std::clamp<Index>(total, 1, wanted_tile_rows))),
        rows(total) {
    // Half of what a sum can take leaves room for every process to end on a short tile.
    require(tiles() < BinnedSum::max_terms / 2, "A batch of ", rows,
            " rows makes too many tiles of ", tile_rows, ". Raise tile_rows, or split the batch.");
  }

  [[nodiscard]] COSTATE_HD Index tiles() const { return (rows + tile_rows - 1) / tile_rows; }
  [[nodiscard]] RowShare share() const { return {first, rows}; }

  COSTATE_HD RowRange operator[](Index tile) const {
    const Index before = tile * tile_rows;
    return {first + before, static_cast<int>(smaller(Index{tile_rows}, rows - before))};
  }

  [[nodiscard]] Tiling over(RowShare share) const {
    Tiling result = *this;
    result.first = share.first;
    result.rows = share.count;
    return result;
  }

  /// One of `parts` runs of whole tiles. The first ones are the longer.
  [[nodiscard]] Tiling part(int index, int parts) const {
    const auto start = [&](Index i) {
      return std::min(rows, (i * (tiles() / parts) + std::min(i, tiles() % parts)) * tile_rows);
    };
    return over({first + start(index), start(index + 1) - start(index)});
  }
};

}  // namespace costate::detail
