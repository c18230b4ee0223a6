#include "data/records.hpp"

#include <algorithm>

#include "data/cells.hpp"
#include "data/encoding.hpp"
#include "data/limits.hpp"

namespace costate::program {
namespace {

class Scanner {
 public:
  Scanner(std::string_view text, char separator, Record& record)
      : text_(text), separator_(separator), record_(record) {}

  bool scan() {
    for (;; ++at_) {
      skip_padding();
      if (separator_ == ' ' && at_line_end()) break;
      if (record_.cells.size() == limits::columns) {
        record_.flaw = "this line has more than 1,048,576 fields, which is the limit.";
        record_.bytes = text_.size();
        return true;
      }
      record_.cells.push_back(next_cell());
      if (at_line_end()) break;
    }
    take('\r');
    const bool ended = take('\n') || at_ < text_.size();
    record_.bytes = at_;
    return ended;
  }

 private:
  [[nodiscard]] bool is_separator(char letter) const {
    return letter == separator_ || (separator_ == ' ' && letter == '\t');
  }
  [[nodiscard]] bool at_line_end() const {
    return at_ == text_.size() || text_[at_] == '\n' || text_[at_] == '\r';
  }
  bool take(char letter) {
    const bool found = at_ < text_.size() && text_[at_] == letter;
    at_ += found ? 1 : 0;
    return found;
  }
  void skip_padding() {
    while (take(' ') || (separator_ != '\t' && take('\t'))) {
    }
  }
  std::string_view until_separator(std::size_t start) {
    while (!at_line_end() && !is_separator(text_[at_])) ++at_;
    return trimmed(text_.substr(start, at_ - start));
  }

  Cell next_cell() {
    const std::size_t start = at_;
    if (!take('"')) return {until_separator(start)};
    do {
      at_ = std::min(text_.find('"', at_), text_.size());
      if (!take('"')) {
        record_.flaw = "a quoted field is never closed.";
        return {text_.substr(start)};
      }
    } while (take('"'));
    const std::string_view inside = text_.substr(start + 1, at_ - start - 2);
    const auto lines = std::max(std::ranges::count(inside, '\n'), std::ranges::count(inside, '\r'));
    record_.lines += lines;
    if (until_separator(at_).empty()) return {inside, true};
    // Across lines, a stray quote would swallow rows.
    if (lines > 0) record_.flaw = "a quote opens here, and closes in the middle of a later field.";
    return {until_separator(start)};
  }

  std::string_view text_;
  char separator_;
  Record& record_;
  std::size_t at_ = 0;
};

}  // namespace

std::string Cell::name() const {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); i += quoted && text[i] == '"' ? 2U : 1U)
    plain += text[i];
  // Files that are joined keep their byte-order marks.
  if (plain.starts_with("\xEF\xBB\xBF")) plain.erase(0, 3);
  return name_in_utf8(std::string(name_in_field(plain)));
}

bool Record::scan(std::string_view text, char separator) {
  cells.clear();
  lines = 1;
  flaw = nullptr;
  return Scanner(text, separator, *this).scan();
}

std::size_t Record::filled() const {
  std::size_t count = cells.size();
  while (count > 0 && cells[count - 1].text.empty()) --count;
  return count;
}

}  // namespace costate::program
