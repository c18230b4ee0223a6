#pragma once

#include <costate/matrix.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/cells.hpp"

namespace costate::program {

class Input;

/// Rows of finite numbers.
struct Table {
  Matrix<double> values;
  /// Empty if the source has no header.
  std::vector<std::string> columns;
  /// Channels, height and width, if the rows are images.
  std::vector<int> image_shape = {};
  /// What was assumed or left out in reading, for the user to see.
  std::vector<std::string> remarks = {};
  /// The places, among all of the source's rows, of those left out for a missing value.
  std::vector<Index> dropped = {};
  /// Whether its two columns could as well be one, of numbers with a decimal comma.
  bool may_be_one_column = false;

  /// Where each column is in the source, counted from 0. Empty if they are in order.
  std::vector<std::size_t> places = {};
  /// Empty, or the labels that each column has. Its values then count among those.
  std::vector<std::vector<std::string>> labels = {};

  /// Empty for a column of numbers.
  [[nodiscard]] const std::vector<std::string>& labels_of(Index column) const;
  /// Turns a column of numbers into labels. Of one that has labels, it keeps those that a row has.
  void make_labels(Index column);
  /// A column's quoted name, or its position in the source.
  [[nodiscard]] std::string label_of(Index column) const;

  /// Adds a column of numbers. It has a name only if the others have.
  void append(const std::string& name, const Vector<double>& column);
  /// Keeps these columns, in this order, without a second copy of the values.
  void keep_columns(std::span<const std::size_t> indices);
};

struct ColumnChoice {
  /// Names from the header, or positions counted from 1. Empty for every column of numbers.
  std::vector<std::string> wanted;
  /// The names are a model's and not the user's, so a source without a header is read whole.
  bool from_model = false;
  /// Names or positions of columns to put at the end, whether or not they are wanted otherwise.
  std::vector<std::string> last = {};
  /// Names or positions of columns that hold labels, if the source has them.
  std::vector<std::string> labelled = {};
  /// So many of `last`, from the first on, hold labels if they hold text.
  std::size_t may_be_labelled = 0;

  [[nodiscard]] bool takes_all(const std::vector<std::string>& header) const {
    return wanted.empty() || (from_model && header.empty());
  }
};

/// How a toy distribution is drawn from. Other sources ignore it.
struct ToyDraw {
  Index rows;
  std::uint64_t seed;
};

/// Reads text, .npy, .npz or IDX, gzipped or not.
Table read_table(Input input, const ColumnChoice& choice = {}, const ReadOptions& options = {});

/// The same for values that are in memory already. NaN is a missing value, also among labels.
Table choose_from(const std::string& source, Table table, const ColumnChoice& choice,
                  const ReadOptions& options);

/// Reads a file, or draws from the toy distribution of that name.
Table read_table(const std::string& source, const ColumnChoice& choice = {}, ToyDraw toy = {},
                 const ReadOptions& options = {});

/// The end of the message about a missing value, and the remark about those that were dropped.
inline constexpr const char* missing_advice = " Give --drop-missing to leave such rows out.";
std::string dropped_remark(Index dropped, Index kept);

}  // namespace costate::program
