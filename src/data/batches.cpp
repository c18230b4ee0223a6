#include "data/batches.hpp"

#include <algorithm>
#include <numeric>
#include <span>

namespace costate::program {
namespace {

// std::shuffle would give each standard library an order of its own.
void permute(std::vector<Index>& order, Random random) {
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = 1; i < order.size(); ++i) {
    const double place = random.uniform(static_cast<std::int64_t>(i)) * static_cast<double>(i + 1);
    std::swap(order[i], order[std::min(static_cast<std::size_t>(place), i)]);
  }
}

}  // namespace

Split hold_out(const Matrix<double>& data, double fraction, Random random) {
  constexpr std::size_t most = 2048;
  std::vector<Index> order(static_cast<std::size_t>(data.rows()));
  permute(order, random);
  const std::size_t held =
      std::min(most, static_cast<std::size_t>(fraction * static_cast<double>(order.size())));
  return {data(std::span(order).subspan(held), Eigen::all),
          data(std::span(order).first(held), Eigen::all)};
}

Batches::Batches(const Matrix<double>& data, Index batch_size, Random random)
    : data_(data),
      random_(random),
      batch_(std::min(batch_size, data.rows()), data.cols()),
      order_(static_cast<std::size_t>(data.rows())) {}

const Matrix<double>& Batches::at(std::int64_t step) {
  for (Index row = 0; row < batch_.rows(); ++row) {
    const std::int64_t seen = step * batch_.rows() + row;
    if (seen / data_.rows() != epoch_) {
      epoch_ = seen / data_.rows();
      permute(order_, random_.stream(static_cast<std::uint64_t>(epoch_)));
    }
    batch_.row(row) = data_.row(order_[static_cast<std::size_t>(seen % data_.rows())]);
  }
  return batch_;
}

}  // namespace costate::program
