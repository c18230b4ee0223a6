#pragma once

// Knows the rows of totals and of means that spreadsheets put under a table.

#include <cstdint>
#include <optional>
#include <span>

#include "data/cells.hpp"
#include "data/records.hpp"

namespace costate::program {

enum class Summary : std::uint8_t { total, mean };

/// What a cell of `record` labels it as.
std::optional<Summary> summary_label(const Record& record);

/// The sum and the range of the numbers in a column so far.
struct ColumnSum {
  double sum = 0;
  double absolute_sum = 0;
  double count = 0;
  double least = 0;
  double most = 0;

  void add(double value);
};

/// Whether most of the numbers that `record` has in `columns` are that summary of `sums`, up to
/// rounding. A total within its column's range does not count against it: it is likely a rate.
bool summarises(const Record& record, Summary summary, std::span<const std::size_t> columns,
                std::span<const ColumnSum> sums, Decimal mark);

}  // namespace costate::program
