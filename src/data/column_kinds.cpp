#include "data/column_kinds.hpp"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cmath>
#include <set>
#include <span>

#include "data/cells.hpp"
#include "data/split.hpp"

namespace costate::program {
namespace {

/// In lower case. A word ends at anything but a letter, and where camelCase has a capital.
std::set<std::string> words_in(const std::string& name) {
  std::set<std::string> words;
  std::string word;
  bool after_lower = false;
  for (const char letter : name + ' ') {
    const auto code = static_cast<unsigned char>(letter);
    const bool in_word = std::isalpha(code) != 0 || code >= 0x80;
    if (!in_word || (after_lower && std::isupper(code) != 0)) words.insert(std::exchange(word, {}));
    if (in_word) word += static_cast<char>(std::tolower(code));
    after_lower = std::islower(code) != 0;
  }
  return words;
}

bool has_any(const std::set<std::string>& words, std::initializer_list<const char*> wanted) {
  return std::ranges::any_of(wanted, [&](const char* word) { return words.contains(word); });
}

bool are_whole(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return value == std::floor(value); });
}

/// YYYYMMDD, with or without two digits each for the hour, the minute and the second.
bool is_calendar_date(double value) {
  for (int part = 0; part < 3 && value >= 1e9; ++part) value = std::floor(value / 100);
  if (value < 18000101 || value > 22001231) return false;
  const auto digits = static_cast<unsigned>(value);
  return std::chrono::year_month_day(std::chrono::year(static_cast<int>(digits / 10000)),
                                     std::chrono::month(digits / 100 % 100),
                                     std::chrono::day(digits % 100))
      .ok();
}

/// From 1989 to 2100, in seconds or a thousandth part of those, down to nanoseconds.
bool are_unix_times(double least, double most) {
  return std::ranges::any_of(std::array{1.0, 1e3, 1e6, 1e9}, [&](double unit) {
    return least >= 6e8 * unit && most <= 4.1e9 * unit;
  });
}

bool looks_like_code(double value) {
  const std::string digits = shortest(std::abs(value));
  const bool nines = digits.find_first_not_of("9.") == std::string::npos && std::abs(value) >= 99;
  return nines || std::abs(value) >= 1e20 || value == -32768 || value == 32767 || value == 65535;
}

/// `sorted` begins with the value in question.
std::optional<MissingCode> code_at_start(std::span<const double> sorted) {
  const double value = sorted[0];
  const auto rest =
      std::span(std::ranges::find_if(sorted, [&](double x) { return x != value; }), sorted.end());
  const Index rows = std::ssize(sorted) - std::ssize(rest);
  if (rest.size() < 10 || rest.front() == rest.back()) return std::nullopt;
  const double gap = std::abs(rest.front() - value);
  const double middle_half = std::abs(rest[3 * rest.size() / 4] - rest[rest.size() / 4]);
  const double range = std::abs(rest.back() - rest.front());
  // Small codes show only among fractions that are never negative.
  const bool small =
      (value == -1 || value == -9) && std::min(rest.front(), rest.back()) >= 0 && !are_whole(rest);
  const bool found = looks_like_code(value)
                         ? gap > (rows > 1 ? std::max(middle_half, range / 100) : 3 * range)
                         : rows >= 5 && (small || (value != 0 && gap > 3 * range));
  return found ? std::optional(MissingCode{value, rows}) : std::nullopt;
}

}  // namespace

const char* bookkeeping_kind(const std::string& name, const Vector<double>& values) {
  const std::set<std::string> words = words_in(name);
  const Vector<double> sample = sorted_sample(values);
  const std::span<const double> sorted(sample.data(), static_cast<std::size_t>(sample.size()));
  const bool whole = are_whole(sorted);
  const bool rises = std::ranges::is_sorted(values);
  const bool unix_times = are_unix_times(sorted.front(), sorted.back()) &&
                          (has_any(words, {"time", "ts", "epoch", "unix", "created", "updated"}) ||
                           (rises && sorted.size() >= 20 && sorted.back() < 1.5 * sorted.front()));
  if (unix_times || (has_any(words, {"date", "datetime", "timestamp"}) && sorted.front() >= 1900) ||
      (whole && sorted.size() >= 5 && std::ranges::all_of(sorted, is_calendar_date)))
    return "a date";
  if (!whole) return nullptr;

  // Among so many whole numbers in so small a range, chance would make ten pairs alike.
  const auto rows = static_cast<double>(sorted.size());
  const bool distinct = std::ranges::adjacent_find(sorted) == sorted.end();
  const bool crowded = rows * rows >= 20 * (sorted.back() - sorted.front());
  const bool named = has_any(words, {"id"}) || (distinct && has_any(words, {"index", "row"}));
  return named || (distinct && crowded) ? "a row number or an identifier" : nullptr;
}

std::optional<MissingCode> missing_code_in(const Vector<double>& values) {
  Vector<double> sample = sorted_sample(values);
  const std::span<double> sorted(sample.data(), static_cast<std::size_t>(sample.size()));
  std::optional<MissingCode> code = code_at_start(sorted);
  std::ranges::reverse(sorted);
  if (!code) code = code_at_start(sorted);
  if (code) code->rows = (values.array() == code->value).count();
  return code;
}

}  // namespace costate::program
