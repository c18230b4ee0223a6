#include "data/table.hpp"

#include <costate/math.hpp>
#include <costate/models/detail/files.hpp>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "data/csv.hpp"
#include "data/gzip.hpp"
#include "data/idx.hpp"
#include "data/npy.hpp"
#include "data/toys.hpp"

namespace costate::program {
namespace {

using detail::fail_file;

std::string list_columns(const std::vector<std::string>& header) {
  constexpr std::size_t most = 20;
  std::string text;
  for (std::size_t i = 0; i < std::min(header.size(), most); ++i) {
    text += (i == 0 ? "" : ", ") + quote(header[i]);
  }
  return header.size() > most ? text + ", ..." : text;
}

std::size_t find_column(const std::string& source, const std::string& name, bool may_be_position,
                        const std::vector<std::string>& header, std::size_t count) {
  const auto matches = std::ranges::count(header, name);
  if (matches > 1)
    fail_file(source, matches, " columns are named ", quote(name), ". Choose by position.");
  if (matches == 1)
    return static_cast<std::size_t>(std::ranges::find(header, name) - header.begin());

  std::size_t position = 0;
  const auto parsed = std::from_chars(name.data(), name.data() + name.size(), position);
  if (may_be_position && parsed.ptr == name.data() + name.size() && position >= 1 &&
      position <= count) {
    return position - 1;
  }
  if (header.empty()) {
    fail_file(source, "there is no column ", quote(name),
              ". The columns have no names; choose from 1 to ", count, ".");
  }
  fail_file(source, "there is no column ", quote(name), ". The columns are ", list_columns(header),
            ". Choose among them with --columns.");
}

Table select(const std::string& source, Table table, const ColumnChoice& choice) {
  const auto count = static_cast<std::size_t>(table.values.cols());
  const std::vector<std::size_t> positions = choose_columns(source, choice, {}, count);
  for (Index row = 0; row < table.values.rows(); ++row) {
    for (const std::size_t position : positions) {
      const double value = table.values(row, static_cast<Index>(position));
      if (!detail::is_finite(value)) {
        fail_file(source, "row ", row + 1, ", column ", position + 1, " is ", value, ".");
      }
    }
  }
  if (positions.size() == count && std::ranges::is_sorted(positions)) return table;
  return {table.values(Eigen::all, positions), {}};
}

Table read_source(const std::string& source, const ColumnChoice& choice, ToyDraw toy) {
  std::error_code ignored;
  if (!std::filesystem::exists(source, ignored)) {
    if (is_toy(source)) return select(source, {draw_toy(source, toy), {}}, choice);
    if (source.find_first_of("./") == std::string::npos) {
      fail_file(source, "there is no such file, and the toy distributions are ", toy_names(), ".");
    }
  }
  std::string bytes = detail::read_file(source);
  if (is_gzip(bytes)) bytes = gunzip(source, bytes);
  if (is_npy(bytes) || source.ends_with(".npy"))
    return select(source, parse_npy(source, bytes), choice);
  if (is_idx(bytes)) return select(source, parse_idx(source, bytes), choice);
  return parse_csv(source, bytes, choice);
}

}  // namespace

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 60;
  std::string result = "'";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool starts_character = (code & 0xC0U) != 0x80U;
    if (result.size() > longest && starts_character) return result + "...'";
    if (code < 0x20 || code == 0x7F) {
      constexpr std::string_view digits = "0123456789abcdef";
      result += {'\\', 'x', digits[code / 16], digits[code % 16]};
    } else {
      result += letter;
    }
  }
  return result + "'";
}

std::vector<std::size_t> choose_columns(const std::string& source, const ColumnChoice& choice,
                                        const std::vector<std::string>& header, std::size_t count) {
  const auto find_all = [&](const std::vector<std::string>& names, bool may_be_position) {
    std::vector<std::size_t> found;
    for (const std::string& name : names) {
      const std::size_t position = find_column(source, name, may_be_position, header, count);
      if (std::ranges::count(found, position) > 0)
        fail_file(source, "column ", quote(name), " is chosen twice.");
      found.push_back(position);
    }
    return found;
  };
  std::vector<std::size_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  if (!choice.wanted.empty() && !(choice.from_model && header.empty()))
    positions = find_all(choice.wanted, !choice.from_model);
  for (const std::size_t position : find_all(choice.last, /*may_be_position=*/true)) {
    std::erase(positions, position);
    positions.push_back(position);
  }
  return positions;
}

Table read_table(const std::string& source, const ColumnChoice& choice, ToyDraw toy) {
  Table table = read_source(source, choice, toy);
  if (table.values.size() == 0) fail_file(source, "it has no rows of data.");
  return table;
}

}  // namespace costate::program
