#include "commands/row_weights.hpp"

#include <costate/models/files/files.hpp>
#include <costate/models/training/data_set.hpp>

#include <fmt/format.h>

#include "data/grids.hpp"
#include "data/split.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

void leave_out_weightless(const std::string& source, Table& table) {
  Matrix<double>& values = table.values;
  const Index last = values.cols() - 1;
  Index kept = 0;
  for (Index row = 0; row < values.rows(); ++row) {
    if (values(row, last) > 0) values.row(kept++) = values.row(row);
  }
  if (kept == values.rows()) return;
  messages() << source << ": left out " << values.rows() - kept << " rows, whose weight is 0.\n";
  values.conservativeResize(kept, Eigen::NoChange);
  for (Index i = 0; i < last; ++i) {
    if (!table.labels_of(i).empty()) table.make_labels(i);
  }
}

/// Rows that were drawn would repeat on so small a grid. These list each value once.
bool lists_frequencies(const Matrix<double>& rows) {
  if (!is_crowded(rows, rows.cols() - 1)) return false;
  Vector<double> sorted = row_fingerprints(rows.leftCols(rows.cols() - 1));
  std::ranges::sort(sorted);
  return std::ranges::adjacent_find(sorted) == sorted.end();
}

/// Shares each row's weight among copies of it, so that holding some out removes no value.
Matrix<double> counted_rows(const Matrix<double>& rows) {
  constexpr double most = 100'000;
  const Eigen::ArrayXd weights = rows.rightCols(1);
  const bool are_counts = (weights == weights.floor()).all() && weights.sum() <= most;
  const Eigen::ArrayXd copies =
      are_counts ? weights : (weights / weights.sum() * most).ceil().max(1).eval();
  Matrix<double> result(static_cast<Index>(copies.sum()), rows.cols());
  for (Index row = 0, place = 0; row < rows.rows(); ++row) {
    auto own = result.middleRows(place, static_cast<Index>(copies[row]));
    own.rowwise() = rows.row(row);
    own.rightCols(1) /= copies[row];
    place += own.rows();
  }
  return result;
}

}  // namespace

void require_weights(const std::string& source, const std::string& label,
                     const Vector<double>& weights) {
  if (weights.minCoeff() < 0)
    detail::fail_file(source, "column ", label, " holds ", weights.minCoeff(),
                      ", but a weight cannot be negative.");
  if (weights.sum() == 0 || !detail::is_finite(weights.sum()))
    detail::fail_file(source, "the weights in column ", label, " add up to ", weights.sum(), ".");
}

void prepare_weights(const std::string& source, Table& table) {
  const Index last = table.values.cols() - 1;
  require_weights(source, table.label_of(last), table.values.col(last));
  leave_out_weightless(source, table);
  const Index rows = table.values.rows();
  if (lists_frequencies(table.values)) {
    table.values = counted_rows(table.values);
    messages() << fmt::format("{}: read as a table of frequencies, and spread over {} rows.\n",
                              source, table.values.rows());
    return;
  }
  const double effective = std::pow(table.values.col(last).stableNormalized().sum(), 2);
  if (effective >= std::min(100.0, static_cast<double>(rows) / 10)) return;
  messages() << fmt::format(
      "Warning: the weights are so uneven that the {} rows tell only as much as {:.1f} even ones "
      "would.\n",
      rows, effective);
}

Matrix<double> by_weight(const Matrix<double>& rows, const Vector<double>& weights, Index count) {
  Matrix<double> drawn(count, rows.cols());
  if (count == 0) return drawn;
  // Systematic resampling: at equal distances along the sum of the weights.
  const Vector<double> shares = detail::cumulative_shares(weights, "--weights");
  for (Index place = 0, row = 0; place < count; ++place) {
    while (shares[row] < (static_cast<double>(place) + 0.5) / static_cast<double>(count)) ++row;
    drawn.row(place) = rows.row(row);
  }
  return random_rows(drawn, count, Random(0));
}

}  // namespace costate::program
