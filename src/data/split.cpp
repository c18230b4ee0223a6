#include "data/split.hpp"

#include <costate/models/detail/shuffle.hpp>

#include <algorithm>
#include <vector>

namespace costate::program {

Split hold_out(Matrix<double> data, double fraction, Index most, Random random) {
  const Index held =
      std::min(most, static_cast<Index>(fraction * static_cast<double>(data.rows())));
  const detail::Shuffle order(data.rows(), random);
  Matrix<double> validation(held, data.cols());
  std::vector<bool> taken(static_cast<std::size_t>(data.rows()));
  for (Index place = 0; place < held; ++place) {
    validation.row(place) = data.row(order[place]);
    taken[static_cast<std::size_t>(order[place])] = true;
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
