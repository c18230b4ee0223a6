#pragma once

// The rows of a batch: given in order, or drawn from a data set that every device holds.

#include <costate/sharding/arguments/rows.hpp>
#include <costate/sharding/tiles/shuffle.hpp>
#include <costate/sharding/tiles/tiling.hpp>
#include <costate/sharding/tiles/views.hpp>

#include <cstdint>
#include <span>

namespace costate::detail {

/// A batch as its tiles see it.
struct BatchView {
  AnyRowsView rows;
  Shuffle shuffle;  // Of no rows if they are given in order.
  std::int64_t first_place = 0;
  /// Unless it is negative, this column has the share of all weight that lies in a row and in those
  /// before it. Rows are then drawn in proportion to their weights.
  int weight_column = -1;

  [[nodiscard]] COSTATE_HD AnyRowsView::Row row(Index index) const {
    if (shuffle.rows() == 0) return rows.row(index);
    return rows.row(weight_column < 0 ? shuffle[first_place + index]
                                      : by_weight(first_place + index));
  }

 private:
  [[nodiscard]] COSTATE_HD Index by_weight(std::int64_t place) const {
    const double share = shuffle.fraction(place);
    Index first = 0;
    for (Index last = shuffle.rows() - 1; first < last;) {
      const Index middle = (first + last) / 2;
      rows.row(middle)[weight_column] < share ? first = middle + 1 : last = middle;
    }
    return first;
  }
};

/// A batch as its job sees it.
struct BatchSource {
  RowStorage rows = {};  // For a data set, the shape of this process's share of the batch.
  std::span<const AnyRowsView> replicas = {};
  Shuffle shuffle = {};
  std::int64_t first_place = 0;
  int weight_column = -1;

  template <class Memory>
  BatchView bind(Memory& memory) const {
    return {replicas.empty() ? memory.input(rows) : replicas[memory.replica()], shuffle,
            first_place, weight_column};
  }
};

/// Returns `count`, unless there is no row to take a mean over.
inline double live_rows_of(double count, const Tiling& tiling, const char* operation) {
  require(tiling.batch_rows > 0, operation, ": the batch has no rows.");
  if (count == 0) {
    throw Error(message(
        operation, ": every row of the batch failed. Run it without keep_good_rows to learn why."));
  }
  return count;
}

}  // namespace costate::detail
