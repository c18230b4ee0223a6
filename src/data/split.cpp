#include "data/split.hpp"

#include <costate/models/detail/shuffle.hpp>

#include <algorithm>

namespace costate::program {

Split hold_out(const Matrix<double>& data, double fraction, Index most, Random random) {
  const Index held =
      std::min(most, static_cast<Index>(fraction * static_cast<double>(data.rows())));
  const detail::Shuffle order(data.rows(), random);
  Split split{Matrix<double>(data.rows() - held, data.cols()), Matrix<double>(held, data.cols())};
  for (Index place = 0; place < data.rows(); ++place) {
    (place < held ? split.validation.row(place) : split.training.row(place - held)) =
        data.row(order[place]);
  }
  return split;
}

}  // namespace costate::program
