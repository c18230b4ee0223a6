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

  [[nodiscard]] COSTATE_HD AnyRowsView::Row row(Index index) const {
    return rows.row(shuffle.rows() == 0 ? index : shuffle[first_place + index]);
  }
};

/// A batch as its job sees it.
struct BatchSource {
  RowStorage rows;  // For a data set, the shape of this process's share of the batch.
  std::span<const AnyRowsView> replicas = {};
  Shuffle shuffle = {};
  std::int64_t first_place = 0;

  template <class Memory>
  BatchView bind(Memory& memory) const {
    return {replicas.empty() ? memory.input(rows) : replicas[memory.replica()], shuffle,
            first_place};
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
