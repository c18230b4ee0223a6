#pragma once

#include <costate/matrix.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate::program {

/// Rows of finite numbers.
struct Table {
  Matrix<double> values;
  /// Empty if the source has no header.
  std::vector<std::string> columns;
  /// Channels, height and width, if the rows are images.
  std::vector<int> image_shape = {};
};

struct ColumnChoice {
  /// Names from the header, or positions counted from 1. Empty for every column.
  std::vector<std::string> wanted;
  /// The names are a model's and not the user's, so a source without a header is read whole.
  bool from_model = false;
  /// Names or positions of columns to put at the end, whether or not they are wanted otherwise.
  std::vector<std::string> last = {};
};

/// How a toy distribution is drawn from. Other sources ignore it.
struct ToyDraw {
  Index rows;
  std::uint64_t seed;
};

/// Reads a CSV, TSV, .npy or IDX file, gzipped or not, or draws from the toy distribution of that
/// name.
Table read_table(const std::string& source, const ColumnChoice& choice, ToyDraw toy);

/// The positions that `choice` names among `count` columns, whose names are `header` if they
/// have any.
std::vector<std::size_t> choose_columns(const std::string& source, const ColumnChoice& choice,
                                        const std::vector<std::string>& header, std::size_t count);

/// A user's text between quotes, shortened, with control characters made visible.
std::string quote(std::string_view text);

}  // namespace costate::program
