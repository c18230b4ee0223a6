#include "data/split.hpp"

#include <costate/sharding/tiles/shuffle.hpp>
#include <costate/sharding/workers/agreement.hpp>

#include <algorithm>
#include <set>
#include <unordered_map>

namespace costate::program {
namespace {

double row_fingerprint(const auto& rows, Index row) {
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

std::vector<Index> draw_with_copies(const Matrix<double>& data, Index columns, Index count,
                                    Random random) {
  const auto values = data.leftCols(columns);
  const std::vector<Index> drawn = draw_rows(data, 4 * count, random);
  std::unordered_map<double, std::vector<Index>> copies;
  for (const Index row : drawn) copies.try_emplace(row_fingerprint(values, row));
  for (Index row = 0; row < data.rows(); ++row) {
    const auto entry = copies.find(row_fingerprint(values, row));
    if (entry != copies.end()) entry->second.push_back(row);
  }
  std::vector<double> chosen;
  for (const Index& row : drawn) {
    std::span<const Index> own = copies.at(row_fingerprint(values, row));
    if (2 * std::ssize(own) > count) own = {&row, 1};
    // Only the first copy brings in the others, so that every row is as likely to be drawn.
    if (own[0] != row) continue;
    if (std::ssize(chosen) + std::ssize(own) > count) break;
    for (const Index copy : own) chosen.push_back(row_fingerprint(data, copy));
  }
  return draw_rows(data, count, random, Vector<double>::Map(chosen.data(), std::ssize(chosen)));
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

Vector<double> sorted_sample(const Vector<double>& values) {
  constexpr Index most = Index{1} << 17;
  Vector<double> sample = values.head(std::min(most, values.size()));
  if (values.size() > most) {
    // One from each stretch, so that none is taken twice.
    for (Index i = 0; i < most; ++i) {
      const Index first = i * values.size() / most;
      const Index length = (i + 1) * values.size() / most - first;
      sample[i] =
          values[first + static_cast<Index>(Random(0).uniform(i) * static_cast<double>(length))];
    }
  }
  std::ranges::sort(sample);
  sample[0] = values.minCoeff();
  sample[sample.size() - 1] = values.maxCoeff();
  return sample;
}

Matrix<double> random_rows(const Matrix<double>& data, Index most, Random random) {
  const detail::Shuffle order(data.rows(), random);
  Matrix<double> rows(std::min(most, data.rows()), data.cols());
  for (Index place = 0; place < rows.rows(); ++place) rows.row(place) = data.row(order[place]);
  return rows;
}

}  // namespace costate::program
