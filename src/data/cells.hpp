#pragma once

// What the text in one cell of a table means.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace costate::program {

/// What comes before a number's fraction.
enum class Decimal : std::uint8_t { unknown, point, comma };

struct ReadOptions {
  /// Leaves out the rows in which a chosen value is missing, instead of refusing the file.
  bool drop_missing = false;
  Decimal decimal = Decimal::unknown;
  /// Numbers that stand for a missing value.
  std::vector<double> missing_codes = {};
  /// Those to read from a .npz file.
  std::vector<std::string> arrays = {};

  /// A code is also found after it has been stored in float.
  [[nodiscard]] bool is_missing_code(double value) const;
};

enum class CellKind : std::uint8_t { missing, number, text };

std::string_view trimmed(std::string_view text);

/// Digits may be grouped in threes by the other mark, by spaces or by apostrophes.
std::optional<double> parse_number(std::string_view text, Decimal mark);

/// The finite number that the label of a category spells, if it is one.
std::optional<double> label_number(const std::string& label);

/// A number is one with either mark.
CellKind kind_of(std::string_view text);

/// The mark that `text` must have in order to be a number, if only one will do.
Decimal mark_in(std::string_view text);

/// The shortest digits that read back as `value`.
std::string shortest(double value);

/// A column's name as a CSV field. An apostrophe leads what a spreadsheet would take for a formula,
/// a number or a date.
std::string name_as_field(std::string_view name);

/// The same for a category's label, but one that is a plain number stays that.
std::string label_as_field(std::string_view label);

/// The name in a field's text, without that apostrophe.
std::string_view name_in_field(std::string_view text);

/// A user's text between quotes, shortened, with control characters made visible.
std::string quote(std::string_view text);

}  // namespace costate::program
