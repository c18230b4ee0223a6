#pragma once

// A flow's data set as the devices hold it, so that a step spends nothing on the transform.

#include <costate/models/flows/transform.hpp>

#include <algorithm>
#include <cstdint>

namespace costate::detail {

/// The share of all weight that lies in each row and in those before it. The last is exactly 1.
inline Vector<double> cumulative_shares(const Vector<double>& weights, const char* operation) {
  Vector<double> shares(weights.size());
  double sum = 0;
  for (Index row = 0; row < weights.size(); ++row) {
    require(is_finite(weights[row]) && weights[row] >= 0, operation, ": row ", row,
            " has the weight ", weights[row], "; it must be finite and not negative.");
    shares[row] = sum += weights[row];
  }
  require(is_finite(sum) && sum > 0, operation, ": the weights add up to ", sum,
          "; that must be positive and finite.");
  for (double& share : shares) share = share == sum ? 1 : share / sum;
  return shares;
}

/// The rows as TransformedRows has them, and then any `weights` as BatchView reads them.
inline Matrix<double> data_set(const RowTransform& transform, Matrix<double> table,
                               const Vector<double>* weights, std::uint64_t seed) {
  constexpr const char* operation = "Trainer::set_data";
  require(weights == nullptr || weights->size() == table.rows(), operation, ": there are ",
          weights != nullptr ? weights->size() : 0, " weights for ", table.rows(), " rows.");
  // A flow would learn one draw of a small table's rounding noise by heart.
  const Index copies = transform.rounds() ? std::clamp<Index>((1 << 18) / table.rows(), 1, 64) : 1;
  if (transform.exists()) {
    if (copies > 1) table = table.replicate(copies, 1).eval();
    TransformedRows transformed(transform, table, Random(~seed).stream(0));
    require_within_bounds(operation, transform, table, transformed.outside);
    table = std::move(transformed.values);
  }
  if (weights == nullptr) return table;
  table.conservativeResize(Eigen::NoChange, table.cols() + 1);
  table.col(table.cols() - 1) = cumulative_shares(weights->replicate(copies, 1), operation);
  return table;
}

}  // namespace costate::detail
