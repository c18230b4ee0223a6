#include "data/csv.hpp"

#include <costate/math.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "data/columns.hpp"
#include "data/dialect.hpp"
#include "data/limits.hpp"
#include "data/summary.hpp"

namespace costate::program {
namespace {

/// Rows whose cells are all empty. They count once a row of data follows.
struct EmptyRows {
  Index count = 0;
  std::int64_t first_line = 0;
};

/// A row of totals or means. It is data after all if a row of data follows.
struct SummaryRow {
  std::string text;
  std::int64_t line;
  EmptyRows above;
};

class TextReader {
 public:
  TextReader(Input input, const ColumnChoice& choice, const ReadOptions& options)
      : input_(std::move(input)),
        options_(options),
        dialect_(detect_dialect(input_, choice, options.decimal)),
        next_line_(dialect_.first_line),
        mark_(options.decimal) {
    if (dialect_.names.empty()) remark("found no header, so line {} is data.", next_line_);
    if (dialect_.title_lines > 0) {
      remark("skipped {} of the lines before line {}, as titles or units.{}", dialect_.title_lines,
             next_line_,
             dialect_.names.empty() ? ""
                                    : fmt::format(" Line {} is the header.", dialect_.header_line));
    }
    choose(choice);
    if (mark_ == Decimal::unknown) mark_ = usual_mark();
    sums_.resize(chosen_.size());
  }

  Table read() && {
    table_.values.resize(0, std::ssize(chosen_));
    bool ends_in_label = false;
    while (next_row()) {
      const std::optional<Summary> label = summary_label(record_);
      if (label && is_summary(*label)) {
        summaries_.push_back({std::string(text_), line_, std::exchange(empty_rows_, {})});
        continue;
      }
      const std::int64_t line = line_;
      add_summaries_as_data();
      mean_is_category_ = mean_is_category_ || label == Summary::mean;
      ends_in_label = add_row(record_, line, std::exchange(empty_rows_, {})) && label;
    }
    table_.values.conservativeResize(rows_, Eigen::NoChange);
    for (Index i = 0; i < table_.values.cols(); ++i) {
      if (!table_.labels_of(i).empty()) table_.make_labels(i);  // Dropped rows may have had more.
    }
    table_.may_be_one_column = commas_may_be_decimal();
    for (const SummaryRow& row : summaries_)
      remark(
          "left out line {}, which is labelled as a total or a mean, and is that of the rows "
          "above.",
          row.line);
    if (ends_in_label)
      remark(
          "its last row is labelled as a total or a mean, but is not that of the rows above, so it "
          "was read as data.");
    if (blanks_ > 0) remark("skipped {} of its lines, which are blank, between the rows.", blanks_);
    if (comments_ > 0) remark("skipped {} of its lines, as comments that start with #.", comments_);
    if (headers_ > 0) remark("skipped {} of its lines, which repeat the header.", headers_);
    if (mark_ == Decimal::comma && options_.decimal != mark_)
      remark("its numbers have decimal commas.");
    if (!table_.dropped.empty()) remark("{}", dropped_remark(std::ssize(table_.dropped), rows_));
    return std::move(table_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    input_.fail_at(line_, parts...);
  }
  template <class... Values>
  void remark(fmt::format_string<Values...> text, Values&&... values) {
    table_.remarks.push_back(fmt::format(text, std::forward<Values>(values)...));
  }

  void choose(const ColumnChoice& choice) {
    const std::vector<std::string>& names = dialect_.names;
    std::vector<std::size_t> unfit;
    for (std::size_t i = 0; i < dialect_.columns.size(); ++i) {
      const CellKind kind = dialect_.columns[i].kind;
      const bool unnamed = !names.empty() && names[i].empty();
      // pandas and R leave the first column unnamed when it is their index.
      if (kind == CellKind::text || (unnamed && (i == 0 || kind == CellKind::missing)))
        unfit.push_back(i);
    }
    // With no column left, the first cell's error says more than that would.
    if (unfit.size() == dialect_.columns.size()) unfit.clear();
    chosen_ = choose_columns(input_.source(), choice, names, dialect_.columns.size(), unfit);
    std::erase_if(unfit, [&](std::size_t i) {
      return std::ranges::count(std::span(chosen_).last(choice.last.size()), i) > 0;
    });
    if (choice.takes_all(names)) report_unfit(unfit);
    table_.places = chosen_;
    table_.labels.resize(chosen_.size());
    const std::size_t first_last = chosen_.size() - choice.last.size();
    for (std::size_t place = 0; place < chosen_.size(); ++place) {
      const bool may_be = place >= first_last && place < first_last + choice.may_be_labelled;
      if ((may_be && dialect_.columns[chosen_[place]].kind == CellKind::text) ||
          is_labelled(choice, names, dialect_.columns.size(), chosen_[place]))
        codes_[place] = {};
    }

    for (const std::size_t i : chosen_) {
      if (names.empty()) break;
      table_.columns.push_back(names[i]);
    }
  }

  void report_unfit(const std::vector<std::size_t>& unfit) {
    std::vector<std::size_t> text;
    std::vector<std::size_t> unnamed;
    for (const std::size_t i : unfit)
      (dialect_.columns[i].kind == CellKind::text ? text : unnamed).push_back(i);
    if (!text.empty())
      remark("left out the columns of text: {}.", column_labels(dialect_.names, text));
    if (!unnamed.empty())
      remark("left out the columns that have no name, as an index or empty: {}.",
             column_labels(dialect_.names, unnamed));
  }

  /// That of the chosen columns, or else of the others.
  [[nodiscard]] Decimal usual_mark() const {
    int lead = 0;
    for (const std::size_t i : chosen_) lead += dialect_.columns[i].points_over_commas;
    if (lead == 0) {
      for (const DialectColumn& column : dialect_.columns) lead += column.points_over_commas;
    }
    if (lead == 0) return Decimal::unknown;
    return lead > 0 ? Decimal::point : Decimal::comma;
  }

  /// Doubling is linear, and memory that has not been written costs nothing.
  void grow() {
    Matrix<double>& values = table_.values;
    const Index most = std::min(limits::rows, limits::values / values.cols());
    if (values.rows() == most)
      fail("a table of ", values.cols(), " columns may have ", most, " rows, and this has more.");
    values.conservativeResize(std::min(most, 2 * values.rows() + 1), Eigen::NoChange);
  }

  bool next_record() {
    line_ = next_line_;
    for (std::size_t wanted = 1;;) {
      const std::string_view text = input_.peek(wanted);
      if (text.empty()) return false;
      const bool complete = record_.scan(text, dialect_.separator) || text.size() < wanted;
      if (record_.bytes > limits::line_bytes && record_.flaw == nullptr)
        fail("this line is longer than ", limits::line_bytes >> 20, " MiB, which is the limit.");
      text_ = text.substr(0, record_.bytes);
      if (complete || text.size() > limits::line_bytes) break;
      wanted = std::min(2 * text.size(), limits::line_bytes + 1);
    }
    input_.skip(record_.bytes);
    next_line_ += record_.lines;
    return true;
  }

  bool next_row() {
    for (Index blanks = 0; next_record();) {
      if (record_.blank()) {
        if (!dialect_.is_empty_row(record_.cells.size())) {
          ++blanks;
        } else if (empty_rows_.count++ == 0) {
          empty_rows_.first_line = line_;
        }
        continue;
      }
      if (repeats_header()) {
        ++headers_;
        continue;
      }
      if (rows_ > 0) blanks_ += std::exchange(blanks, 0);
      if (record_.flaw != nullptr) fail(record_.flaw);
      if (dialect_.is_comment(record_)) {
        ++comments_;
        continue;
      }
      if (record_.fits(dialect_.columns.size())) return true;
      fail("this line has ", record_.cells.size(), " fields, but the table has ",
           dialect_.columns.size(), ".",
           dialect_.separator == ',' && dialect_.columns.size() <= 2 && dialect_.names.empty()
               ? " If its commas are decimal, give --decimal comma."
               : "");
    }
    return false;
  }

  /// As files do that were joined end to end.
  [[nodiscard]] bool repeats_header() const {
    const std::vector<std::string>& names = dialect_.names;
    return !names.empty() && record_.fits(names.size()) &&
           record_.cells[names.size() - 1].text == names.back() &&
           std::ranges::equal(std::span(record_.cells).first(names.size()), names, {},
                              &Cell::name) &&
           !dialect_.holds(record_);
  }

  /// Where "average" is a grade that rows have, one of them can be near the mean by chance.
  [[nodiscard]] bool is_summary(Summary label) const {
    return (label != Summary::mean || !mean_is_category_) &&
           summarises(record_, label, chosen_, sums_, mark_);
  }

  void add_summaries_as_data() {
    for (const SummaryRow& row : std::exchange(summaries_, {})) {
      Record record;
      record.scan(row.text, dialect_.separator);
      add_row(record, row.line, row.above);
    }
  }

  /// False if the row is dropped.
  bool add_row(const Record& record, std::int64_t line, EmptyRows above) {
    line_ = above.first_line;
    if (above.count > 0 && !options_.drop_missing) refuse_cell("", chosen_[0]);
    for (Index i = 0; i < above.count; ++i) drop_row();
    line_ = line;
    if (rows_ == table_.values.rows()) grow();
    const bool complete = parse_row(record, &table_.values(rows_, 0));
    if (complete) {
      ++rows_;
    } else {
      drop_row();
    }
    return complete;
  }

  void drop_row() { table_.dropped.push_back(rows_ + std::ssize(table_.dropped)); }

  bool parse_row(const Record& record, double* values) {
    bool complete = true;
    for (std::size_t place = 0; place < chosen_.size(); ++place) {
      const std::size_t i = chosen_[place];
      const std::string_view text = record.cells[i].text;
      if (codes_.contains(place)) {
        complete = parse_label(record.cells[i], place, values[place]) && complete;
        continue;
      }
      if (mark_ == Decimal::unknown && text.find_first_of(".,") != std::string_view::npos)
        learn_mark(text, i);
      const std::optional<double> value = parse_number(text, mark_);
      if (value && options_.is_missing_code(*value)) {
        if (!options_.drop_missing)
          fail("column ", column_label(dialect_.names, i), " holds ", quote(text),
               ", a missing value.", missing_advice);
        complete = false;
      } else if (value && detail::is_finite(*value)) {
        values[place] = *value;
        sums_[place].add(*value);
      } else if (has_only_words(record) && dialect_.columns[i].kind == CellKind::number &&
                 kind_of(text) == CellKind::text) {
        if (!options_.drop_missing)
          fail("column ", column_label(dialect_.names, i), " holds ", quote(text),
               ", and the row has no number.", missing_advice);
        complete = false;
      } else if (options_.drop_missing && kind_of(text) == CellKind::missing) {
        complete = false;
      } else {
        refuse_cell(text, i);
      }
    }
    return complete;
  }

  /// Only an empty cell is missing, since NA and None are labels that categories have.
  bool parse_label(const Cell& cell, std::size_t place, double& code) {
    const std::string label = cell.name();
    if (label.empty()) {
      if (!options_.drop_missing) refuse_cell("", chosen_[place]);
      return false;
    }
    std::vector<std::string>& labels = table_.labels[place];
    const auto [entry, is_new] = codes_[place].emplace(label, labels.size());
    if (is_new) labels.push_back(label);
    code = static_cast<double>(entry->second);
    return true;
  }

  /// Such a row is missing data. Text with a digit may be a damaged number, unless it stands alone
  /// in a wider table, as a title does.
  [[nodiscard]] bool has_only_words(const Record& record) const {
    const auto is_word = [&](std::size_t i) {
      return record.cells[i].text.find_first_of("0123456789") == std::string_view::npos;
    };
    return std::ranges::none_of(
               record.cells,
               [](const Cell& cell) { return kind_of(cell.text) == CellKind::number; }) &&
           ((record.filled() == 1 && record.cells.size() > 1) ||
            std::ranges::all_of(chosen_, is_word));
  }

  [[nodiscard]] bool commas_may_be_decimal() const {
    return dialect_.separator == ',' && dialect_.names.empty() && mark_ == Decimal::unknown &&
           dialect_.columns.size() == 2 && chosen_.size() == 2 &&
           (table_.values.col(1).array() >= 0).all();
  }

  void learn_mark(std::string_view text, std::size_t column) {
    mark_ = mark_in(text);
    if (mark_ != Decimal::unknown || kind_of(text) != CellKind::number) return;
    // It is like 1.234 or 1,234. Semicolons are what separates numbers with decimal commas.
    const bool comma = text.find(',') != std::string_view::npos;
    // What writes three decimals seldom writes 326 in the same column.
    const bool like_thousands =
        dialect_.columns[column].has_bare_integer && dialect_.separator != ',';
    if (comma != (dialect_.separator == ';') || like_thousands) {
      fail("column ", column_label(dialect_.names, column), " holds ", quote(text),
           ", and nothing shows whether that has three decimals or a thousands separator. Give "
           "--decimal point or --decimal comma.");
    }
    if (dialect_.separator != ',')
      remark("took {} to have three decimals. If not, give --decimal.", quote(text));
    mark_ = comma ? Decimal::comma : Decimal::point;
  }

  [[noreturn]] void refuse_cell(std::string_view text, std::size_t column) const {
    const std::string label = "column " + column_label(dialect_.names, column);
    if (trimmed(text).empty()) fail(label, " is empty.", missing_advice);
    if (kind_of(text) == CellKind::missing)
      fail(label, " holds ", quote(text), ", a missing value.", missing_advice);
    if (mark_in(text) != Decimal::unknown)
      fail(label, " holds ", quote(text), ", but this file's decimal mark is a ",
           mark_ == Decimal::comma ? "comma." : "point.");
    fail(label, " holds ", quote(text), ", which is not a finite number.");
  }

  Input input_;
  ReadOptions options_;
  Dialect dialect_;
  std::int64_t line_ = 0;
  std::int64_t next_line_;
  Decimal mark_;
  std::vector<std::size_t> chosen_;
  /// For each place among those that holds labels, the number of each label so far.
  std::map<std::size_t, std::map<std::string, std::size_t>> codes_;
  Record record_;
  std::string_view text_;  // That of `record_`.
  Index rows_ = 0;
  std::vector<ColumnSum> sums_;  // Of the chosen columns, dropped rows included.
  EmptyRows empty_rows_;
  std::vector<SummaryRow> summaries_;
  bool mean_is_category_ = false;
  Index comments_ = 0;
  Index headers_ = 0;  // After the first.
  Index blanks_ = 0;   // Those that a row follows.
  Table table_;
};

}  // namespace

Table parse_csv(Input input, const ColumnChoice& choice, const ReadOptions& options) {
  return TextReader(std::move(input), choice, options).read();
}

}  // namespace costate::program
