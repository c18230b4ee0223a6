#include "data/csv.hpp"

#include <costate/math.hpp>

#include <algorithm>
#include <array>

#include "data/columns.hpp"
#include "data/limits.hpp"
#include "data/survey.hpp"

namespace costate::program {
namespace {

bool names_a_summary(std::string_view label) {
  constexpr std::array<std::string_view, 8> labels{"summe",      "gesamt", "total", "totals",
                                                   "grandtotal", "sum",    "mean",  "average"};
  return label.size() < 16 && std::ranges::count(labels, folded(label)) > 0;
}

class TextReader {
 public:
  TextReader(Input input, const ColumnChoice& choice, const ReadOptions& options)
      : input_(std::move(input)),
        options_(options),
        layout_(survey(input_, choice, options.decimal)),
        next_line_(layout_.first_line),
        mark_(options.decimal) {
    if (layout_.names.empty()) remark("found no header, so line ", next_line_, " is data.");
    if (layout_.title_lines > 0) {
      remark("skipped ", layout_.title_lines, " of the lines before line ", next_line_,
             ", as titles or units.",
             layout_.names.empty()
                 ? ""
                 : detail::message(" Line ", layout_.header_line, " is the header."));
    }
    choose(choice);
    if (mark_ == Decimal::unknown) mark_ = usual_mark();
  }

  Table read() && {
    Matrix<double>& values = table_.values;
    values.resize(0, std::ssize(chosen_));
    Index rows = 0;
    Index dropped = 0;
    bool ends_in_summary = false;
    while (next_row()) {
      if (rows == values.rows()) grow();
      const bool complete = parse_row(&values(rows, 0));
      ++(complete ? rows : dropped);
      ends_in_summary = complete && names_a_summary(record_.cells[0].text);
    }
    // It may also be a row of that name, so it is not left out.
    if (ends_in_summary)
      remark(
          "its last row is labelled as a total or a mean, and was read as data. Remove it if it is "
          "one.");
    values.conservativeResize(rows, Eigen::NoChange);
    // They may be rows of which every value is missing.
    if (blanks_ > 0)
      remark("skipped ", blanks_, " of its lines, which are blank, between the rows.");
    if (comments_ > 0)
      remark("skipped ", comments_, " of its lines, as comments that start with #.");
    if (mark_ == Decimal::comma && options_.decimal != mark_)
      remark("its numbers have decimal commas.");
    if (dropped > 0) remark(dropped_remark(dropped, rows));
    return std::move(table_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail_file(detail::message(input_.source(), ":", line_), parts...);
  }
  template <class... Parts>
  void remark(const Parts&... parts) {
    table_.remarks.push_back(detail::message(parts...));
  }

  void choose(const ColumnChoice& choice) {
    const std::vector<std::string>& names = layout_.names;
    std::vector<std::size_t> unfit;
    for (std::size_t i = 0; i < layout_.columns.size(); ++i) {
      const CellKind kind = layout_.columns[i].kind;
      const bool unnamed = !names.empty() && names[i].empty();
      // pandas and R leave the first column unnamed when it is their index.
      if (kind == CellKind::text || (unnamed && (i == 0 || kind == CellKind::missing)))
        unfit.push_back(i);
    }
    // With no column left, the first cell's error says more than that would.
    if (unfit.size() == layout_.columns.size()) unfit.clear();
    chosen_ = choose_columns(input_.source(), choice, names, layout_.columns.size(), unfit);
    std::erase_if(unfit, [&](std::size_t i) {
      return std::ranges::count(std::span(chosen_).last(choice.last.size()), i) > 0;
    });
    if (choice.takes_all(names)) report_unfit(unfit);

    for (const std::size_t i : chosen_) {
      if (names.empty()) break;
      table_.columns.push_back(names[i]);
    }
  }

  void report_unfit(const std::vector<std::size_t>& unfit) {
    std::vector<std::size_t> text;
    std::vector<std::size_t> unnamed;
    for (const std::size_t i : unfit)
      (layout_.columns[i].kind == CellKind::text ? text : unnamed).push_back(i);
    if (!text.empty())
      remark("left out the columns of text: ", column_labels(layout_.names, text), ".");
    if (!unnamed.empty())
      remark("left out the columns that have no name, as an index or empty: ",
             column_labels(layout_.names, unnamed), ".");
  }

  /// That of the chosen columns, or else of the others.
  [[nodiscard]] Decimal usual_mark() const {
    int lead = 0;
    for (const std::size_t i : chosen_) lead += layout_.columns[i].points_over_commas;
    if (lead == 0) {
      for (const SurveyedColumn& column : layout_.columns) lead += column.points_over_commas;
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
      const bool complete = record_.scan(text, layout_.separator) || text.size() < wanted;
      if (record_.bytes > limits::line_bytes && record_.flaw == nullptr)
        fail("this line is longer than ", limits::line_bytes >> 20, " MiB, which is the limit.");
      if (complete || text.size() > limits::line_bytes) break;
      wanted = std::min(2 * text.size(), limits::line_bytes + 1);
    }
    input_.skip(record_.bytes);
    next_line_ += record_.lines;
    return true;
  }

  bool next_row() {
    for (Index blanks = 0; next_record(); blanks += record_.blank() ? 1 : 0) {
      if (record_.blank() || repeats_header()) continue;
      blanks_ += std::exchange(blanks, 0);
      if (record_.flaw != nullptr) fail(record_.flaw);
      if (record_.starts_with_hash() && !layout_.holds(record_)) {
        ++comments_;
        continue;
      }
      if (record_.fits(layout_.columns.size())) return true;
      fail("this line has ", record_.cells.size(), " fields, but the table has ",
           layout_.columns.size(), ".",
           layout_.separator == ',' && layout_.columns.size() <= 2 && layout_.names.empty()
               ? " If its commas are decimal, give --decimal comma."
               : "");
    }
    return false;
  }

  /// As files do that were joined end to end.
  [[nodiscard]] bool repeats_header() const {
    const std::vector<std::string>& names = layout_.names;
    return !names.empty() && record_.fits(names.size()) &&
           record_.cells[names.size() - 1].text == names.back() &&
           std::ranges::equal(std::span(record_.cells).first(names.size()), names, {},
                              &Cell::name) &&
           !layout_.holds(record_);
  }

  /// False if the row is to be dropped.
  bool parse_row(double* values) {
    bool complete = true;
    for (const std::size_t i : chosen_) {
      const std::string_view text = record_.cells[i].text;
      if (mark_ == Decimal::unknown && text.find_first_of(".,") != std::string_view::npos)
        learn_mark(i);
      const std::optional<double> value = parse_number(text, mark_);
      if (value && detail::is_finite(*value)) {
        *values++ = *value;
      } else if (options_.drop_missing && kind_of(text) == CellKind::missing) {
        complete = false;
      } else {
        refuse_cell(i);
      }
    }
    return complete;
  }

  void learn_mark(std::size_t column) {
    const std::string_view text = record_.cells[column].text;
    mark_ = mark_in(text);
    if (mark_ != Decimal::unknown || kind_of(text) != CellKind::number) return;
    // It is like 1.234 or 1,234. Semicolons are what separates numbers with decimal commas.
    const bool comma = text.find(',') != std::string_view::npos;
    // What writes three decimals seldom writes 326 in the same column.
    const bool like_thousands =
        layout_.columns[column].has_bare_integer && layout_.separator != ',';
    if (comma != (layout_.separator == ';') || like_thousands) {
      fail("column ", column_label(layout_.names, column), " holds ", quote(text),
           ", and nothing shows whether that has three decimals or a thousands separator. Give "
           "--decimal point or --decimal comma.");
    }
    if (layout_.separator != ',')
      remark("took ", quote(text), " to have three decimals. If not, give --decimal.");
    mark_ = comma ? Decimal::comma : Decimal::point;
  }

  [[noreturn]] void refuse_cell(std::size_t column) const {
    const std::string_view text = record_.cells[column].text;
    const std::string label = "column " + column_label(layout_.names, column);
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
  TextLayout layout_;
  std::int64_t line_ = 0;
  std::int64_t next_line_;
  Decimal mark_;
  std::vector<std::size_t> chosen_;
  Record record_;
  Index comments_ = 0;
  Index blanks_ = 0;  // Those that a row follows.
  Table table_;
};

}  // namespace

Table parse_csv(Input input, const ColumnChoice& choice, const ReadOptions& options) {
  return TextReader(std::move(input), choice, options).read();
}

}  // namespace costate::program
