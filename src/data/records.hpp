#pragma once

// Cuts text into records and cells, by RFC 4180 with any separator and any line ending.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace costate::program {

struct Cell {
  std::string_view text;  // Without the quotes around it, but with those inside still doubled.
  bool quoted = false;

  /// As the name of a column.
  [[nodiscard]] std::string name() const;
};

/// It refers to the text that it was cut from.
struct Record {
  std::vector<Cell> cells;
  std::size_t bytes = 0;
  std::int64_t lines = 0;
  /// Why it cannot be read, if it cannot.
  const char* flaw = nullptr;

  /// Takes the first record of `text`. A separator of ' ' stands for any run of spaces and tabs.
  /// False if the record might go on after `text`.
  bool scan(std::string_view text, char separator);

  /// The cells up to the last that holds something.
  [[nodiscard]] std::size_t filled() const;
  /// Empty cells after `width` do not count.
  [[nodiscard]] bool fits(std::size_t width) const {
    return flaw == nullptr && cells.size() >= width && (cells.size() == width || filled() <= width);
  }
  /// Nothing, or only separators. pandas writes a lone missing value as two quotes.
  [[nodiscard]] bool blank() const {
    return flaw == nullptr && filled() == 0 && (cells.size() != 1 || !cells[0].quoted);
  }
  [[nodiscard]] bool starts_with_hash() const {
    return !cells.empty() && !cells[0].quoted && cells[0].text.starts_with('#');
  }
};

}  // namespace costate::program
