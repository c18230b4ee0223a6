#include "data/split.hpp"

#include <costate/sharding/tiles/shuffle.hpp>
#include <costate/sharding/workers/agreement.hpp>

#include <algorithm>
#include <set>

namespace costate::program {
namespace {

double row_fingerprint(const Matrix<double>& rows, Index row) {
  detail::Fingerprint fingerprint;
  fingerprint.add_all(rows.row(row));
  return Random(static_cast<std::uint64_t>(fingerprint.value())).uniform(0);
}

}  // namespace

Vector<double> row_fingerprints(const Matrix<double>& rows) {
  Vector<double> fingerprints(rows.rows());
  for (Index row = 0; row < rows.rows(); ++row) fingerprints[row] = row_fingerprint(rows, row);
  return fingerprints;
}

std::vector<Index> draw_rows(const Matrix<double>& data, Index count, Random random,
                             const std::optional<Vector<double>>& among) {
  // Of rows that are alike, no more are drawn than before.
  std::multiset<double> left;
  if (among) left.insert(among->begin(), among->end());
  const detail::Shuffle order(data.rows(), random);
  std::vector<Index> rows;
  for (Index place = 0; place < data.rows() && std::ssize(rows) < count; ++place) {
    if (among && left.empty()) break;
    const Index row = order[place];
    if (!among || !left.extract(row_fingerprint(data, row)).empty()) rows.push_back(row);
  }
  return rows;
}

Split hold_out(Matrix<double> data, std::span<const Index> rows) {
  Matrix<double> validation(std::ssize(rows), data.cols());
  std::vector<bool> taken(static_cast<std::size_t>(data.rows()));
  for (Index place = 0; const Index row : rows) {
    validation.row(place++) = data.row(row);
    taken[static_cast<std::size_t>(row)] = true;
  }
  Index kept = 0;
  for (Index row = 0; row < data.rows(); ++row) {
    if (!taken[static_cast<std::size_t>(row)]) data.row(kept++) = data.row(row);
  }
  data.conservativeResize(kept, Eigen::NoChange);
  return {std::move(data), std::move(validation)};
}

Matrix<double> random_rows(const Matrix<double>& data, Index most, Random random) {
  const detail::Shuffle order(data.rows(), random);
  Matrix<double> rows(std::min(most, data.rows()), data.cols());
  for (Index place = 0; place < rows.rows(); ++place) rows.row(place) = data.row(order[place]);
  return rows;
}

}  // namespace costate::program
