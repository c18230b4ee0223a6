#pragma once

#include <costate/errors.hpp>
#include <costate/matrix.hpp>
#include <costate/sharding/detail/binned_sum.hpp>

#include <algorithm>

namespace costate::detail {

struct RowRange {
  Index first;
  int count;
};

/// How a batch is cut into tiles. Rounding happens within tiles and sums across them are exact,
/// so results are the same on any number of workers as long as this never depends on that number.
struct Tiling {
  Index rows;
  int tile_rows;

  Tiling(Index batch_rows, int wanted_tile_rows)
      : rows(batch_rows),
        tile_rows(static_cast<int>(std::clamp<Index>(batch_rows, 1, wanted_tile_rows))) {
    require(tiles() < BinnedSum::max_terms, "A batch of ", rows, " rows makes too many tiles of ",
            tile_rows, ". Raise tile_rows, or split the batch.");
  }

  [[nodiscard]] Index tiles() const { return (rows + tile_rows - 1) / tile_rows; }

  RowRange operator[](Index tile) const {
    const Index first = tile * tile_rows;
    return {first, static_cast<int>(std::min<Index>(tile_rows, rows - first))};
  }
};

}  // namespace costate::detail
