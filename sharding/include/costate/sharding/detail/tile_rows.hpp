#pragma once

// Moving rows between a batch and a tile, and dealing with those that fail.

#include <costate/detail/arena.hpp>
#include <costate/errors.hpp>
#include <costate/sharding/detail/tiling.hpp>
#include <costate/solvers/detail/field.hpp>

#include <algorithm>
#include <span>

namespace costate::detail {

/// Fills a tile from `batch(row, feature)`. Padding lanes repeat the last row, which keeps them on
/// the ordinary path of the arithmetic.
template <class T, class Source>
void load_rows(Tile<T> tile, int features, int lanes, RowRange rows, const Source& batch) {
  for (int row = 0; row < lanes; ++row) {
    const Index source = rows.first + std::min(row, rows.count - 1);
    for (int i = 0; i < features; ++i) tile(i, row) = static_cast<T>(batch(source, i));
  }
}

/// The rows of one tile, and how each is faring.
class TileRows {
 public:
  explicit TileRows(Arena& arena) : outcomes_(arena.per_row<Outcome>()), lanes_(arena.lanes()) {}

  [[nodiscard]] Outcome* outcomes() const { return outcomes_; }
  [[nodiscard]] bool live(int row) const { return outcomes_[row].live; }
  [[nodiscard]] int live_count() const {
    return static_cast<int>(std::count_if(outcomes_, outcomes_ + rows_.count,
                                          [](const Outcome& outcome) { return outcome.live; }));
  }

  void start(RowRange rows) {
    rows_ = rows;
    for (int row = 0; row < lanes_; ++row) outcomes_[row] = {{}, row < rows.count};
  }

  /// Throws for the first failed row. A mistake in the call is thrown even with `keep_good_rows`.
  void check(bool keep_good_rows, const char* operation) const {
    for (int row = 0; row < rows_.count; ++row) {
      const RowReport& report = outcomes_[row].report;
      const bool misuse =
          report.status == Status::foreign_parameter || report.status == Status::index_out_of_range;
      require(!misuse, operation, ": ", describe(report.status).cause, ". ",
              describe(report.status).remedy);
      if (!live(row) && !keep_good_rows) throw SolveError(operation, rows_.first + row, report);
    }
  }

  /// Runs `forward` and `backward` until no row fails in `backward`. Such a row may have added to
  /// the tile's gradient already, so the tile is done again without it.
  template <class Forward, class Backward>
  void differentiate(Forward forward, Backward backward, bool keep_good_rows,
                     const char* operation) const {
    for (int before = -1; before != live_count();) {
      for (int row = 0; row < rows_.count; ++row) {
        if (live(row)) outcomes_[row].report = {};
      }
      forward();
      check(keep_good_rows, operation);
      before = live_count();
      backward();
      check(keep_good_rows, operation);
    }
  }

  /// Copies a tile out. Failed rows become `filler`.
  template <class Rows, class T, class U>
  void store(Rows& batch, Tile<T> tile, U filler) const {
    for (int row = 0; row < rows_.count; ++row) {
      for (int i = 0; i < batch.cols(); ++i) {
        batch(rows_.first + row, i) = live(row) ? static_cast<U>(tile(i, row)) : filler;
      }
    }
  }

  void store(std::span<RowReport> reports) const {
    for (int row = 0; row < rows_.count; ++row) {
      reports[static_cast<std::size_t>(rows_.first + row)] = outcomes_[row].report;
    }
  }

  /// The sum of a feature over the live rows, in row order.
  template <class T>
  [[nodiscard]] double sum(Tile<T> tile, int feature = 0) const {
    double total = 0;
    for (int row = 0; row < rows_.count; ++row) total += live(row) ? tile(feature, row) : T(0);
    return total;
  }

  [[nodiscard]] double evaluations() const {
    double total = 0;
    for (int row = 0; row < rows_.count; ++row)
      total += live(row) ? outcomes_[row].report.evaluations : 0;
    return total;
  }

 private:
  Outcome* outcomes_;
  int lanes_;
  RowRange rows_{0, 0};
};

}  // namespace costate::detail
