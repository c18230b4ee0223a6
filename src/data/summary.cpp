#include "data/summary.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

namespace costate::program {
namespace {

std::optional<Summary> summary_named(std::string_view label) {
  constexpr std::array<std::string_view, 7> totals{"sum",  "sums", "summe",    "somme",
                                                   "suma", "all",  "insgesamt"};
  constexpr std::array<std::string_view, 7> means{"mean",       "average", "avg",         "means",
                                                  "mittelwert", "moyenne", "durchschnitt"};
  // Every cell comes here, so numbers leave at once.
  if (label.empty() || label.size() > 32 || label[0] == '-' ||
      std::isdigit(static_cast<unsigned char>(label[0])) != 0)
    return std::nullopt;
  std::string word;
  for (const char letter : label) {
    if (letter >= 'a' && letter <= 'z') word += letter;
    if (letter >= 'A' && letter <= 'Z') word += static_cast<char>(letter - 'A' + 'a');
  }
  if (word.empty()) return std::nullopt;
  if (word.starts_with("total") || word.ends_with("total") || word.starts_with("gesamt") ||
      std::ranges::count(totals, word) > 0)
    return Summary::total;
  if (std::ranges::count(means, word) > 0) return Summary::mean;
  return std::nullopt;
}

/// What a one in the last digit of the number `text` is worth.
double last_place(std::string_view text, Decimal mark) {
  const std::size_t exponent = std::min(text.find_first_of("eE"), text.size());
  const std::size_t point = text.find(mark == Decimal::comma ? ',' : '.');
  const double decimals = point < exponent ? static_cast<double>(exponent - point - 1) : 0;
  const double power =
      exponent < text.size() ? parse_number(text.substr(exponent + 1), mark).value_or(0) : 0;
  return std::pow(10, power - decimals);
}

/// 1 if `text` is that summary of `column`, -1 if it is not, and 0 if it shows nothing.
int evidence(const ColumnSum& column, Summary summary, std::string_view text, Decimal mark) {
  const std::optional<double> value = parse_number(text, mark);
  if (!value || (column.absolute_sum == 0 && *value == 0)) return 0;
  const double place = last_place(trimmed(text), mark);
  // The rows may have been rounded after they were added up, and the sum taken in float.
  const double rounding =
      (place < 1 ? place * std::sqrt(column.count) / 2 : 0) + 1e-6 * column.absolute_sum;
  const double divisor = summary == Summary::mean ? column.count : 1;
  if (column.count == 0) return -1;
  if (std::abs(*value - column.sum / divisor) <= place / 2 + rounding / divisor) return 1;
  return summary == Summary::total && *value >= column.least && *value <= column.most ? 0 : -1;
}

}  // namespace

std::optional<Summary> summary_label(const Record& record) {
  for (const Cell& cell : record.cells) {
    if (const auto summary = summary_named(cell.text)) return summary;
  }
  return std::nullopt;
}

void ColumnSum::add(double value) {
  least = count == 0 ? value : std::min(least, value);
  most = count == 0 ? value : std::max(most, value);
  sum += value;
  absolute_sum += std::abs(value);
  ++count;
}

bool summarises(const Record& record, Summary summary, std::span<const std::size_t> columns,
                std::span<const ColumnSum> sums, Decimal mark) {
  // Small whole numbers show no mark, but their sum may have a thousands separator.
  if (mark == Decimal::unknown) {
    return summarises(record, summary, columns, sums, Decimal::point) ||
           summarises(record, summary, columns, sums, Decimal::comma);
  }
  int lead = 0;
  for (std::size_t i = 0; i < columns.size(); ++i)
    lead += evidence(sums[i], summary, record.cells[columns[i]].text, mark);
  return lead > 0;
}

}  // namespace costate::program
