#pragma once

// The guard that lets a model give an outlier a density also lets it draw one in any direction.
// Under a logarithm, one such row in ten thousand can be negative, or outweigh all the others in a
// mean.

#include "commands/parts.hpp"
#include "commands/transforms.hpp"
#include "runtime/model_files.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

/// The least value of each feature in training, and then the greatest.
inline constexpr const char* feature_range_attachment = "training.feature_range";

/// The rows in which a feature lies three times its `range` beyond that, or has always been
/// positive, has a logarithm, and is not positive now.
inline std::vector<Index> implausible_rows(const Matrix<double>& rows, const Vector<double>& range,
                                           const std::vector<ColumnMap>& maps) {
  const Eigen::ArrayXd least = range.head(rows.cols());
  const Eigen::ArrayXd most = range.tail(rows.cols());
  Eigen::ArrayXd lowest = least - 3 * (most - least);
  const Eigen::ArrayXd highest = most + 3 * (most - least);
  for (Index i = 0; i < std::min(rows.cols(), std::ssize(maps)); ++i) {
    if (least[i] > 0 && is_logarithm(maps[static_cast<std::size_t>(i)]))
      lowest[i] = std::max(lowest[i], 0.0);
  }
  std::vector<Index> found;
  for (Index row = 0; row < rows.rows(); ++row) {
    const auto values = rows.row(row).transpose().array();
    if ((values <= lowest || values >= highest).any()) found.push_back(row);
  }
  return found;
}

/// A row of features for each row of conditions. Implausible ones are drawn again, but only twice,
/// because far conditions may call for them.
template <class T>
Matrix<double> draw_samples(const Workers& workers, const FlowModel<T>& model,
                            const Matrix<double>& given, std::uint64_t seed,
                            const Options& solver) {
  Matrix<double> rows(given.rows(), model.flow.features());
  const Index most = part_size(workers, given.rows());
  for (Index first = 0; first < given.rows(); first += most) {
    stop_if_asked();
    const Index count = std::min(most, given.rows() - first);
    rows.middleRows(first, count) =
        workers.sample(model.flow, given.middleRows(first, count), seed, solver, first);
  }
  const auto range = model.attachments.find(feature_range_attachment);
  if (range == model.attachments.end() || range->second.values.size() != 2 * rows.cols())
    return rows;
  for (int attempt = 1; attempt <= 2; ++attempt) {
    const std::vector<Index> again =
        implausible_rows(rows, range->second.values, model.flow.transform().columns);
    if (again.empty()) break;
    const auto other_seed = static_cast<std::uint64_t>(0x1p63 * Random(~seed).uniform(attempt));
    rows(again, Eigen::all) =
        workers.sample(model.flow, Matrix<double>(given(again, Eigen::all)), other_seed, solver);
  }
  return rows;
}

}  // namespace costate::program
