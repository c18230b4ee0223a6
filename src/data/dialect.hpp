#pragma once

// Learns a text file's dialect from its first lines: its separator, header and kinds of column.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "data/cells.hpp"
#include "data/input.hpp"
#include "data/records.hpp"
#include "data/table.hpp"

namespace costate::program {

struct DialectColumn {
  /// That of most of its cells; `missing` only if all are.
  CellKind kind = CellKind::missing;
  /// Its numbers that must have a decimal point, less those that must have a comma.
  int points_over_commas = 0;
  bool has_bare_integer = false;
};

struct Dialect {
  char separator = ',';
  std::vector<DialectColumn> columns;
  /// Empty if there is no header.
  std::vector<std::string> names;
  /// Lines before the data that are neither blank nor the header.
  std::int64_t title_lines = 0;
  std::int64_t header_line = 0;
  /// The line after those, which may be blank.
  std::int64_t first_line = 1;

  /// Whether `record` has the table's width, and no text where it has numbers.
  [[nodiscard]] bool holds(const Record& record) const;
  [[nodiscard]] bool is_comment(const Record& record) const;
  /// Whether a blank line of that many cells is a row whose values are all missing.
  [[nodiscard]] bool is_empty_row(std::size_t cells) const {
    return std::max(cells, std::size_t{1}) >= columns.size();
  }
};

/// Leaves `input` at `first_line`. The names in `choice` help to find the header.
Dialect detect_dialect(Input& input, const ColumnChoice& choice, Decimal mark);

}  // namespace costate::program
