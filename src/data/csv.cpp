#include "data/csv.hpp"

#include <costate/math.hpp>
#include <costate/models/detail/files.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

namespace costate::program {
namespace {

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

std::optional<double> parse_number(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

struct Field {
  std::string text;
  bool quoted = false;
};

class Records {
 public:
  Records(const std::string& source, std::string_view text, char separator)
      : source_(source), text_(text), separator_(separator) {}

  /// Reads the next record, skipping blank lines. False at the end.
  bool next(std::vector<Field>& fields) {
    while (!text_.empty()) {
      record_line_ = line_;
      fields.clear();
      fields.push_back(field());
      while (take(separator_)) fields.push_back(field());
      take('\r');
      take('\n');
      ++line_;
      if (fields.size() > 1 || fields[0].quoted || !fields[0].text.empty()) return true;
    }
    return false;
  }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail_file(detail::message(source_, ":", record_line_), parts...);
  }

 private:
  bool take(char letter) {
    if (!text_.starts_with(letter)) return false;
    text_.remove_prefix(1);
    return true;
  }

  std::string_view until(std::string_view stops) {
    const std::string_view part = text_.substr(0, text_.find_first_of(stops));
    text_.remove_prefix(part.size());
    return part;
  }

  Field field() {
    const std::array stops{separator_, '\r', '\n'};
    const std::string_view field_end(stops.data(), stops.size());
    while (take(' ')) {
    }
    if (!take('"')) return {std::string(trimmed(until(field_end))), false};

    std::string text;
    for (;; text += '"') {
      text += until("\"");
      if (!take('"')) fail("a quoted field is never closed.");
      if (!take('"')) break;
    }
    line_ += std::ranges::count(text, '\n');
    if (!trimmed(until(field_end)).empty())
      fail("text follows the closing quote of ", quote(text), ".");
    return {text, true};
  }

  const std::string& source_;
  std::string_view text_;
  char separator_;
  std::ptrdiff_t line_ = 1;
  std::ptrdiff_t record_line_ = 1;
};

/// A tab or a semicolon in the first record is the separator, even beside commas: those may be
/// decimal commas, which must be reported and not split at.
char find_separator(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
  char separator = ',';
  bool quoted = false;
  for (const char letter : text) {
    quoted = quoted != (letter == '"');
    if (quoted) continue;
    if (letter == '\n' || letter == '\r') break;
    if (letter == '\t') return letter;
    if (letter == ';') separator = letter;
  }
  return separator;
}

std::string_view checked_text(const std::string& source, std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    detail::fail_file(source, "it is UTF-16. Save it as UTF-8.");
  }
  if (text.starts_with("\x1F\x8B") || text.starts_with("PK\x03\x04")) {
    detail::fail_file(source, "it is compressed. Unpack it, or export it as CSV.");
  }
  if (text.find('\0') != std::string_view::npos) {
    detail::fail_file(source, "it holds NUL bytes, so it is neither UTF-8 text nor a .npy file.");
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  return text;
}

/// The names in the first record; empty if that record is data.
std::vector<std::string> header_of(const std::vector<Field>& first) {
  // An empty field may be a missing value, which must be reported and not taken for a name.
  const auto is_name = [](const Field& field) {
    return !field.text.empty() && !parse_number(field.text);
  };
  std::vector<std::string> names;
  if (std::ranges::none_of(first, is_name)) return names;
  names.reserve(first.size());
  for (const Field& field : first) names.push_back(field.text);
  return names;
}

}  // namespace

Table parse_csv(const std::string& source, std::string_view text, const ColumnChoice& choice) {
  text = checked_text(source, text);
  Records records(source, text, find_separator(text));
  std::vector<Field> fields;
  if (!records.next(fields)) return {};
  const std::size_t width = fields.size();
  const std::vector<std::string> header = header_of(fields);
  const std::vector<std::size_t> positions = choose_columns(source, choice, header, width);

  Table table;
  for (const std::size_t position : positions) {
    if (header.empty()) break;
    // Taking such a line for a header would drop a row of data without a word.
    if (parse_number(header[position])) {
      records.fail(
          "this line mixes text with the number ", quote(header[position]),
          ", so it could be a header or data. Start the file with a line of column names.");
    }
    table.columns.push_back(header[position]);
  }

  std::vector<double> values;
  for (bool more = header.empty() || records.next(fields); more; more = records.next(fields)) {
    if (fields.size() != width) {
      records.fail("this line has ", fields.size(), " fields, but the first has ", width, ".");
    }
    for (const std::size_t position : positions) {
      const std::string& cell = fields[position].text;
      const std::optional<double> value = parse_number(cell);
      if (value && detail::is_finite(*value)) {
        values.push_back(*value);
        continue;
      }
      const std::string column =
          header.empty() ? std::to_string(position + 1) : quote(header[position]);
      if (cell.empty()) records.fail("column ", column, " is empty.");
      records.fail("column ", column, " holds ", quote(cell), ", which is not a finite number.",
                   choice.wanted.empty() ? " Name the numeric columns with --columns." : "");
    }
  }
  const auto columns = static_cast<Index>(positions.size());
  table.values = Eigen::Map<Matrix<double>>(values.data(), std::ssize(values) / columns, columns);
  return table;
}

std::string csv_field(std::string_view text) {
  if (text.find_first_of(",;\t\"\r\n") == std::string_view::npos && text == trimmed(text)) {
    return std::string(text);
  }
  std::string field = "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

std::string shortest(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

}  // namespace costate::program
