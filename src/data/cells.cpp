#include "data/cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

namespace costate::program {
namespace {

constexpr std::string_view no_break_space = "\xC2\xA0";

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::optional<double> plain_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

bool is_missing(std::string_view text) {
  // As R, pandas, databases, Stata, SAS, spreadsheets and people write them.
  constexpr std::array<std::string_view, 24> markers{
      "",  "na", "n/a", "nan",  "-nan", "null", "none", "<na>", "\\n",  "?",    "-",      "--",
      ".", "..", "...", "#n/a", "#nv",  "#n/d", "#n/b", "#n/v", "n.a.", "n.d.", "\u2013", "\u2014"};
  // A spreadsheet's errors in any language, and its sign for a column that is too narrow.
  if (text.size() > 3 && text.starts_with('#') && text.find(' ') == std::string_view::npos &&
      std::string_view("!?#").find(text.back()) != std::string_view::npos)
    return true;
  return std::ranges::any_of(markers, [&](std::string_view marker) {
    return std::ranges::equal(text, marker, {}, [](unsigned char c) { return std::tolower(c); });
  });
}

bool needs_apostrophe(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of("' "), name.size()));
  return name.find_first_of("=+-@#.\t\r\n0123456789") == 0 ||
         (!name.empty() && kind_of(name) != CellKind::text);
}

}  // namespace

bool ReadOptions::is_missing_code(double value) const {
  return std::ranges::any_of(missing_codes, [&](double code) {
    return value == code || value == static_cast<float>(code);
  });
}

std::string_view trimmed(std::string_view text) {
  while (take_prefix(text, " ") || take_prefix(text, "\t") || take_prefix(text, no_break_space)) {
  }
  for (;;) {
    if (text.ends_with(no_break_space)) {
      text.remove_suffix(no_break_space.size());
    } else if (text.ends_with(' ') || text.ends_with('\t')) {
      text.remove_suffix(1);
    } else {
      return text;
    }
  }
}

std::optional<double> parse_number(std::string_view text, Decimal mark) {
  const bool comma = mark == Decimal::comma;
  if (!comma) {
    if (const auto value = plain_number(text)) return value;
  }

  text = trimmed(text);
  constexpr std::string_view minus_sign = "\xE2\x88\x92";
  std::string plain = take_prefix(text, "-") || take_prefix(text, minus_sign) ? "-" : "";
  if (plain.empty()) take_prefix(text, "+");
  if (text.starts_with('-')) return std::nullopt;
  const std::string_view leading = take_digits(text);
  plain += leading;
  const std::array<std::string_view, 6> separators{
      comma ? "." : ",", " ", "'", no_break_space, "\xE2\x80\xAF", "\xE2\x80\x99"};
  const auto takes = [&](std::string_view separator) { return take_prefix(text, separator); };
  while (std::ranges::any_of(separators, takes)) {
    const std::string_view group = take_digits(text);
    if (group.size() != 3 || leading.empty() || leading.size() > 3 || leading[0] == '0')
      return std::nullopt;
    plain += group;
  }
  if (comma && takes(",")) plain += '.';
  return plain_number(plain += text);
}

CellKind kind_of(std::string_view text) {
  if (is_missing(trimmed(text))) return CellKind::missing;
  return parse_number(text, Decimal::point) || parse_number(text, Decimal::comma) ? CellKind::number
                                                                                  : CellKind::text;
}

Decimal mark_in(std::string_view text) {
  const bool point = parse_number(text, Decimal::point).has_value();
  if (point == parse_number(text, Decimal::comma).has_value()) return Decimal::unknown;
  return point ? Decimal::point : Decimal::comma;
}

std::string shortest(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string name_as_field(std::string_view name) {
  std::string text = std::string(needs_apostrophe(name) ? "'" : "").append(name);
  if (text.find_first_of(",;| \t\"\r\n") == std::string::npos && text == trimmed(text)) return text;
  std::string field = "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

std::optional<double> label_number(const std::string& label) {
  const std::optional<double> number = parse_number(label, Decimal::point);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::string label_as_field(std::string_view label) {
  const std::optional<double> number = plain_number(label);
  return number && std::isfinite(*number) && shortest(*number) == label ? std::string(label)
                                                                        : name_as_field(label);
}

std::string_view name_in_field(std::string_view text) {
  return text.starts_with('\'') && needs_apostrophe(text) ? text.substr(1) : text;
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 60;
  std::string result = "'";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool starts_character = (code & 0xC0U) != 0x80U;
    if (result.size() > longest && starts_character) return result + "...'";
    result += code < 0x20 || code == 0x7F ? fmt::format("\\x{:02x}", code) : std::string{letter};
  }
  return result + "'";
}

}  // namespace costate::program
