// The first lines are read with each separator in turn, and the reading that explains the most of
// them wins.

#include "data/dialect.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>

#include "data/columns.hpp"
#include "data/limits.hpp"
#include "data/units.hpp"

namespace costate::program {
namespace {

struct Line : Record {
  std::size_t offset = 0;
  std::int64_t number = 0;
  bool has_number = false;
  /// The most cells in a blank line between the last line and this one, if there is any.
  std::optional<std::size_t> blank_above;
};

bool is_number(const Cell& cell) { return kind_of(cell.text) == CellKind::number; }
bool is_text(const Cell& cell) { return kind_of(cell.text) == CellKind::text; }
bool has_comma(const Cell& cell) { return cell.text.find(',') != std::string_view::npos; }

/// The start of a file.
struct Sample {
  std::string_view text;
  bool whole;
  std::int64_t first_line;
};

/// The lines that are not blank.
std::vector<Line> cut_lines(const Sample& sample, char separator) {
  std::vector<Line> lines;
  Line line;
  line.number = sample.first_line;
  for (std::size_t cells = 0; line.offset < sample.text.size() &&
                              lines.size() < limits::dialect_lines &&
                              cells <= 3 * limits::columns;) {
    if (!line.scan(sample.text.substr(line.offset), separator) && !sample.whole && !lines.empty())
      break;
    if (line.blank()) {
      line.blank_above = std::max(line.blank_above.value_or(0), line.cells.size());
    } else {
      line.has_number = std::ranges::any_of(line.cells, is_number);
      lines.push_back(line);
      line.blank_above.reset();
      cells += line.cells.size();
    }
    line.offset += line.bytes;
    line.number += line.lines;
  }
  return lines;
}

/// The commonest among lines with numbers, without columns at the end that are always empty.
std::size_t usual_width(const std::vector<Line>& lines) {
  struct WidthCount {
    std::pair<int, int> counts;
    std::size_t filled;
  };
  std::map<std::size_t, WidthCount> widths;
  for (const Line& line : lines) {
    WidthCount& width = widths[line.cells.size()];
    width.counts.first += line.has_number && !line.starts_with_hash() ? 1 : 0;
    ++width.counts.second;
    width.filled = std::max({width.filled, line.filled(), std::size_t{1}});
  }
  return std::ranges::max(widths | std::views::values | std::views::reverse, {},
                          &WidthCount::counts)
      .filled;
}

class Reading {
 public:
  Reading(const Sample& sample, char separator, const std::set<std::string>& wanted)
      : lines_(cut_lines(sample, separator)), wanted_(&wanted) {
    dialect_.separator = separator;
    dialect_.first_line = sample.first_line;
    if (lines_.empty()) return;
    dialect_.columns.resize(usual_width(lines_));
    classify_columns();
    while (first_ < lines_.size() && !dialect_.holds(lines_[first_])) ++first_;
    // Where no line is sound, the reader is left to say what is wrong.
    if (first_ == lines_.size()) first_ = lines_.size() > 1 && !lines_[0].has_number ? 1 : 0;
    find_header();
    start_ = header_ ? *header_ + 1 : 0;
    while (start_ < first_ && is_skipped(start_)) ++start_;
  }

  /// Less is better.
  [[nodiscard]] std::tuple<std::size_t, bool, std::ptrdiff_t, bool> demerit(Decimal mark) const {
    std::size_t unexplained = 0;
    for (std::size_t i = 0; i < lines_.size(); ++i) {
      const Line& line = lines_[i];
      if (i != header_ && !line.starts_with_hash() && !(line.fits(width()) && line.has_number))
        ++unexplained;
    }
    if (width() == 1 && hides_commas(mark)) unexplained = SIZE_MAX;
    const auto count = [&](CellKind kind) {
      return std::ranges::count(dialect_.columns, kind, &DialectColumn::kind);
    };
    const bool has_text = count(CellKind::text) > 0;
    // Between 1,5 as one number and as two, `mark` decides.
    return {unexplained, has_text, has_text ? -count(CellKind::number) : 0,
            width() == 1 || (mark == Decimal::comma && dialect_.separator == ',')};
  }

  /// Takes `input` from the start of the sample to that of the data.
  Dialect settle(Input& input) && {
    if (lines_.empty()) input.fail("it has no rows of data.");
    if (header_ && doubtful_) {
      input.fail_at(lines_[*header_].number,
                    "this line mixes text with numbers, so it could be a header or data. Give "
                    "--columns by name, or start the file with a line of names.");
    }
    if (!header_ && start_ > 0) refuse_misfit_header(input, lines_[start_ - 1]);
    dialect_.title_lines = static_cast<std::int64_t>(start_) - (header_ ? 1 : 0);
    if (header_) dialect_.header_line = lines_[*header_].number;
    if (start_ > 0) {
      // Blank lines under the header may be rows. Under a title they only set it off.
      const Line& above = lines_[start_ - 1];
      const bool from_row = !header_ && start_ < lines_.size();
      dialect_.first_line = from_row ? lines_[start_].number : above.number + above.lines;
      input.skip(from_row ? lines_[start_].offset : above.offset + above.bytes);
    }
    return dialect_;
  }

 private:
  [[nodiscard]] std::size_t width() const { return dialect_.columns.size(); }

  void classify_columns() {
    const auto is_row = [&](const Line& line) { return line.fits(width()) && line.has_number; };
    std::vector<const Line*> rows;
    for (const Line& line : lines_) {
      if (is_row(line)) rows.push_back(&line);
    }
    for (std::size_t i = 0; i < width(); ++i) {
      DialectColumn& column = dialect_.columns[i];
      std::array<int, 3> kinds{};
      for (const Line* row : rows) {
        ++kinds.at(static_cast<std::size_t>(kind_of(row->cells[i].text)));
        column.has_bare_integer = column.has_bare_integer ||
                                  (is_number(row->cells[i]) && row->cells[i].text.find_first_of(
                                                                   ".,") == std::string_view::npos);
        const Decimal mark = mark_in(row->cells[i].text);
        if (mark != Decimal::unknown) column.points_over_commas += mark == Decimal::point ? 1 : -1;
      }
      const auto [missing, numbers, texts] = kinds;
      if (texts > 0 || rows.empty()) column.kind = CellKind::text;
      if (numbers > 0 && numbers >= texts) column.kind = CellKind::number;
    }
  }

  /// The cells of `line` as a header would have them, if it is as wide as one.
  [[nodiscard]] std::vector<Cell> as_header(Record line) const {
    if (line.starts_with_hash() && kind_of(line.cells[0].text) == CellKind::text) {
      // NumPy starts a header with "# ".
      std::string_view& first = line.cells[0].text;
      if (first.starts_with("# ")) first = trimmed(first.substr(1));
      if (first == "#" && !line.fits(width())) line.cells.erase(line.cells.begin());
    }
    // R gives the quoted names of its rows no heading.
    const Record& row = lines_[first_];
    if (line.cells.size() + 1 == width() && line.cells[0].quoted && row.cells[0].quoted)
      line.cells.insert(line.cells.begin(), Cell{});
    if (!line.fits(width())) return {};
    line.cells.resize(width());
    return line.cells;
  }

  /// More is better: it has the wanted names, no numbers, and a name for many columns.
  [[nodiscard]] std::tuple<bool, bool, std::ptrdiff_t> merit(const std::vector<Cell>& cells) const {
    std::set<std::string> found;
    for (const Cell& cell : cells) {
      std::string name = wanted_->empty() ? "" : folded(cell.name());
      if (wanted_->contains(name)) found.insert(std::move(name));
    }
    return {!found.empty() && found.size() == wanted_->size(),
            std::ranges::none_of(cells, is_number), std::ranges::count_if(cells, is_text)};
  }

  /// Whether `below` is likelier to be a comment, a row of missing values or the columns' units
  /// than their names.
  [[nodiscard]] bool yields(const Line& below, const Line& above) const {
    if (below.starts_with_hash() != above.starts_with_hash()) return below.starts_with_hash();
    const std::string_view last = below.cells.back().text;
    if (!last.empty() && std::ranges::count(below.cells, last, &Cell::text) > 1) return true;
    const bool units = last.find_first_of("([") == 0 ||
                       std::ranges::all_of(below.cells, is_known_unit, &Cell::text);
    return below.number == above.number + above.lines &&
           (units || (width() > 2 && dialect_.separator != ' '));
  }

  void find_header() {
    std::vector<Cell> best;
    decltype(merit(best)) most;
    for (std::size_t i = 0; i <= first_; ++i) {
      const std::vector<Cell> cells = as_header(lines_[i]);
      if (cells.empty()) continue;
      const auto own = merit(cells);
      const bool has_names = std::get<2>(own) > 0 && (i < first_ || !lines_[i].has_number);
      if (!has_names && !std::get<0>(own) && (i > 0 || !are_numeric_names(cells))) continue;
      if (header_ && (own < most || (own == most && yields(lines_[i], lines_[*header_])))) continue;
      std::tie(header_, best, most) = std::tie(i, cells, own);
    }
    // Taking a damaged row for a header would drop it without a word.
    doubtful_ = header_ && !std::get<0>(most) && !std::get<1>(most) && !are_numeric_names(best);
    for (const Cell& cell : best) dialect_.names.push_back(cell.name());
  }

  /// Such as years in quotes over bare numbers, or the 0, 1, 2 that pandas gives unnamed columns.
  [[nodiscard]] bool are_numeric_names(const std::vector<Cell>& cells) const {
    const auto bare = [](const Line& line) { return !line.cells.back().quoted; };
    if (lines_.size() > 1 && std::ranges::all_of(cells, &Cell::quoted) &&
        std::all_of(lines_.begin() + 1, lines_.end(), bare))
      return true;
    const std::size_t index = cells[0].text.empty() ? 1 : 0;
    for (std::size_t i = index; i < cells.size(); ++i) {
      if (cells[i].text != std::to_string(i - index)) return false;
    }
    return cells.size() > 1 &&
           std::ranges::any_of(dialect_.columns, &DialectColumn::points_over_commas);
  }

  /// Whether a line before the data is a title, a comment or the units. What might be a row, with
  /// damaged or missing values, is left for the reader to report.
  [[nodiscard]] bool is_skipped(std::size_t place) const {
    const Line& line = lines_[place];
    if (line.flaw != nullptr) return false;
    if (!header_) {
      return !line.has_number || line.starts_with_hash() ||
             (!line.fits(width()) && is_text(line.cells[0]));
    }
    if (line.blank_above && dialect_.is_empty_row(*line.blank_above)) return false;
    if (line.starts_with_hash()) return dialect_.is_comment(line);
    return !line.has_number &&
           (!line.fits(width()) || (place == *header_ + 1 && gives_units(line)));
  }

  /// Units stand over the numbers. Brackets alone do not mark them in a row that has a label.
  [[nodiscard]] bool gives_units(const Line& line) const {
    if (!line.fits(width())) return false;
    bool set_off = false;
    bool labelled = false;
    for (std::size_t i = 0; i < width(); ++i) {
      const Cell& cell = line.cells[i];
      if (!is_text(cell)) continue;
      if (dialect_.columns[i].kind != CellKind::number) {
        labelled = labelled || !is_set_off(cell.text);
      } else if (is_known_unit(cell.text)) {
        return true;
      } else {
        set_off = set_off || is_set_off(cell.text);
      }
    }
    return set_off && !labelled;
  }

  /// One column of 1,5 and 2,5 is taken for that only under a header of one name.
  [[nodiscard]] bool hides_commas(Decimal mark) const {
    if (mark == Decimal::comma || dialect_.separator == ',') return false;
    if (mark == Decimal::unknown && header_ && !has_comma(lines_[*header_].cells[0])) return false;
    return std::ranges::any_of(lines_, [](const Line& line) {
      return line.has_number && !line.cells[0].quoted && has_comma(line.cells[0]);
    });
  }

  void refuse_misfit_header(const Input& input, const Line& line) const {
    if (dialect_.separator == ' ' || line.cells.size() < 2 || line.starts_with_hash() ||
        !std::ranges::all_of(line.cells, is_text))
      return;
    input.fail_at(line.number, "this header has ", line.cells.size(), " fields, but the rows have ",
                  width(),
                  dialect_.separator == ','
                      ? ". A number with a decimal comma needs quotes, or another separator."
                      : ". A column of row names needs a heading too.");
  }

  std::vector<Line> lines_;
  const std::set<std::string>* wanted_;
  Dialect dialect_;
  std::size_t first_ = 0;  // The first line that is surely data.
  std::optional<std::size_t> header_;
  bool doubtful_ = false;
  std::size_t start_ = 0;
};

Sample take_sample(Input& input) {
  for (std::size_t size = std::size_t{1} << 18;; size *= 2) {
    const std::string_view text = input.peek(size).substr(0, size);
    const auto ends = std::ranges::count_if(text, [](char c) { return c == '\n' || c == '\r'; });
    if (text.find('\0') != std::string_view::npos) {
      input.fail("it holds NUL bytes, so it is not text, .npy or IDX. Save it as CSV in UTF-8.");
    }
    if (text.size() < size || ends > 64 || size >= 2 * limits::line_bytes)
      return {text, text.size() < size, 1};
  }
}

/// The names that cannot be positions, and so could only be in a header.
std::set<std::string> telling_names(const ColumnChoice& choice) {
  std::set<std::string> names;
  for (const std::string& name : choice.wanted) {
    if (choice.from_model || !position_in(name, 1000)) names.insert(folded(name));
  }
  return names;
}

}  // namespace

bool Dialect::holds(const Record& record) const {
  if (!record.fits(columns.size())) return false;
  // A label may start with #, but hardly with a space after that.
  if (record.starts_with_hash() && record.cells[0].text.starts_with("# ")) return false;
  bool any = false;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].kind != CellKind::number) continue;
    if (is_text(record.cells[i])) return false;
    any = any || !record.cells[i].text.empty();
  }
  // A title that a spreadsheet has padded with separators is no row.
  return any || std::ranges::none_of(record.cells, is_text);
}

bool Dialect::is_comment(const Record& record) const {
  if (!record.starts_with_hash() || holds(record)) return false;
  // A row's label may start with # too, and its numbers be missing.
  return columns.size() == 1 || columns[0].kind != CellKind::text || !record.fits(columns.size()) ||
         record.cells[0].text.starts_with("# ") ||
         std::any_of(record.cells.begin() + 1, record.cells.end(), is_text);
}

Dialect detect_dialect(Input& input, const ColumnChoice& choice, Decimal mark) {
  std::string separators = "\t;|, ";
  std::int64_t first_line = 1;
  // Excel's way to name the separator.
  if (const std::string_view start = input.peek(7);
      start.starts_with("sep=") && start.find_first_of("\r\n") == 5) {
    separators = start.substr(4, 1);
    input.skip(start.substr(5).starts_with("\r\n") ? 7 : 6);
    ++first_line;
  }
  Sample sample = take_sample(input);
  sample.first_line = first_line;

  const std::set<std::string> wanted = telling_names(choice);
  Reading best(sample, separators[0], wanted);
  for (const char separator : separators.substr(1)) {
    if (sample.text.find(separator) == std::string_view::npos) continue;
    Reading reading(sample, separator, wanted);
    if (reading.demerit(mark) < best.demerit(mark)) best = std::move(reading);
  }
  return std::move(best).settle(input);
}

}  // namespace costate::program
