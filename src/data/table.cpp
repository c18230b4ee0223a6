#include "data/table.hpp"

#include <costate/math.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "data/columns.hpp"
#include "data/csv.hpp"
#include "data/encoding.hpp"
#include "data/gzip.hpp"
#include "data/idx.hpp"
#include "data/npy.hpp"
#include "data/npz.hpp"
#include "data/toys.hpp"

namespace costate::program {
namespace {

/// `table` has the chosen columns. `is_category(i)` says whether the choice names one as labels.
void require_numbers(const std::string& source, const Table& table, const ColumnChoice& choice,
                     const auto& is_category) {
  const std::size_t first_last = table.labels.size() - choice.last.size();
  for (std::size_t i = 0; i < table.labels.size(); ++i) {
    const bool may_be_text = i >= first_last && i < first_last + choice.may_be_labelled;
    if (table.labels[i].empty() || may_be_text || is_category(i)) continue;
    detail::fail_file(source, "column ", table.label_of(static_cast<Index>(i)),
                      " holds text, such as ", quote(table.labels[i][0]),
                      ", where a number is needed.");
  }
}

/// Does to an array what the reader of text does line by line.
Table chosen_part(const std::string& source, Table table, const ColumnChoice& choice,
                  const ReadOptions& options) {
  Matrix<double>& values = table.values;
  if (values.size() == 0) return table;
  const auto count = static_cast<std::size_t>(values.cols());
  const std::vector<std::string> names = table.columns;
  const std::vector<std::size_t> chosen = choose_columns(source, choice, names, count);
  table.keep_columns(chosen);
  require_numbers(source, table, choice,
                  [&](std::size_t i) { return is_labelled(choice, names, count, chosen[i]); });
  Index kept = 0;
  for (Index row = 0; row < values.rows(); ++row) {
    bool complete = true;
    for (Index i = 0; i < values.cols(); ++i) {
      const bool missing = std::isnan(values(row, i)) ||
                           (table.labels_of(i).empty() && options.is_missing_code(values(row, i)));
      if (!missing && detail::is_finite(values(row, i))) continue;
      complete = false;
      if (missing && options.drop_missing) continue;
      detail::fail_file(source, "row ", row + 1, ", column ", table.label_of(i), " is ",
                        values(row, i), ".", missing ? missing_advice : "");
    }
    if (complete) {
      values.row(kept++) = values.row(row);
    } else {
      table.dropped.push_back(row);
    }
  }
  if (kept < values.rows()) table.remarks.push_back(dropped_remark(values.rows() - kept, kept));
  values.conservativeResize(kept, Eigen::NoChange);
  for (Index i = 0; const std::size_t index : chosen) {
    if (!table.labels_of(i).empty() || is_labelled(choice, names, count, index))
      table.make_labels(i);
    ++i;
  }
  return table;
}

Table with_rows(const std::string& source, Table table, const ReadOptions& options) {
  if (table.values.size() == 0)
    detail::fail_file(source, "it has no rows of data",
                      options.drop_missing ? " without a missing value." : ".");
  return table;
}

void refuse_other_formats(Input& input) {
  using Format = std::pair<std::string_view, const char*>;
  constexpr std::array formats{Format{"\xD0\xCF\x11\xE0", "an .xls workbook"},
                               Format{"PAR1\x15", "a Parquet file"},
                               Format{"\x89HDF", "an HDF5 file"},
                               Format{"\x1F\x8B", "gzipped twice"},
                               Format{"BZh91AY", "packed with bzip2"},
                               Format{"\xFD\x37zXZ", "packed with xz"},
                               Format{"\x28\xB5\x2F\xFD", "packed with zstd"}};
  for (const auto& [start, format] : formats) {
    if (input.peek(start.size()).starts_with(start))
      input.fail("it is ", format, ". Unpack it, or export it as CSV or .npy.");
  }
}

Table parse_any(Input input, const ColumnChoice& choice, const ReadOptions& options) {
  const std::string source = input.source();
  if (is_npy(input) || source.ends_with(".npy"))
    return chosen_part(source, parse_npy(input), choice, options);
  if (is_idx(input)) return chosen_part(source, parse_idx(input), choice, options);
  if (is_zip(input)) return chosen_part(source, parse_npz(input, options.arrays), choice, options);
  refuse_other_formats(input);
  return parse_csv(in_utf8(std::move(input)), choice, options);
}

}  // namespace

const std::vector<std::string>& Table::labels_of(Index column) const {
  static const std::vector<std::string> none;
  return labels.empty() ? none : labels[static_cast<std::size_t>(column)];
}

void Table::make_labels(Index column) {
  labels.resize(static_cast<std::size_t>(values.cols()));
  std::vector<std::string>& own = labels[static_cast<std::size_t>(column)];
  const std::vector<std::string> old = std::exchange(own, {});
  std::map<double, double> codes;
  for (double& value : values.col(column)) {
    const auto [entry, is_new] = codes.emplace(value, static_cast<double>(own.size()));
    if (is_new)
      own.push_back(old.empty() ? shortest(value + 0.0) : old[static_cast<std::size_t>(value)]);
    value = entry->second;
  }
}

std::string Table::label_of(Index column) const {
  const auto index = static_cast<std::size_t>(column);
  return column_label(columns, columns.empty() && !places.empty() ? places[index] : index);
}

void Table::append(const std::string& name, const Vector<double>& column) {
  values.conservativeResize(Eigen::NoChange, values.cols() + 1);
  values.col(values.cols() - 1) = column;
  if (!columns.empty()) columns.push_back(name);
  if (!labels.empty()) labels.emplace_back();
}

void Table::keep_columns(std::span<const std::size_t> indices) {
  const Index count = std::ssize(indices);
  if (count == values.cols() && std::ranges::is_sorted(indices)) return;
  image_shape.clear();
  const auto keep = [&]<class Items>(Items& items) {
    const Items all = std::exchange(items, {});
    for (const std::size_t index : indices.first(all.empty() ? 0 : indices.size()))
      items.push_back(all[index]);
  };
  keep(columns);
  keep(labels);
  keep(places);
  if (places.empty()) places.assign(indices.begin(), indices.end());

  const Index rows = values.rows();
  Vector<double> kept(count);
  for (Index row = 0; row < rows; ++row) {
    std::ranges::transform(indices, kept.begin(),
                           [&](std::size_t i) { return values(row, static_cast<Index>(i)); });
    std::ranges::copy(kept, values.data() + row * count);
  }
  // Eigen keeps the memory when the size stays, and shortens one column in place.
  values.resize(values.size(), 1);
  values.conservativeResize(rows * count, Eigen::NoChange);
  values.resize(rows, count);
}

std::string dropped_remark(Index dropped, Index kept) {
  return fmt::format("left out {} of {} rows, which have missing values.", dropped, dropped + kept);
}

Table read_table(Input input, const ColumnChoice& choice, const ReadOptions& options) {
  const std::string source = input.source();
  return with_rows(source, parse_any(unpacked(std::move(input)), choice, options), options);
}

Table choose_from(const std::string& source, Table table, const ColumnChoice& choice,
                  const ReadOptions& options) {
  return with_rows(source, chosen_part(source, std::move(table), choice, options), options);
}

Table read_table(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                 const ReadOptions& options) {
  std::error_code ignored;
  if (!std::filesystem::exists(source, ignored)) {
    if (is_toy(source)) return chosen_part(source, {draw_toy(source, toy), {}}, choice, options);
    if (source.find_first_of("./") == std::string::npos) {
      detail::fail_file(source, "there is no such file, and the toy distributions are ",
                        toy_names(), ".");
    }
  }
  return read_table(Input::open(source), choice, options);
}

}  // namespace costate::program
