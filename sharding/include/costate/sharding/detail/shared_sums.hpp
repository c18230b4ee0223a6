#pragma once

#include <costate/sharding/detail/binned_sum.hpp>
#include <costate/sharding/detail/communicator.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace costate::detail {

/// One worker's part of the sums over all tiles: gradients, losses and statistics.
class SharedSums {
 public:
  /// Allocates only when `size` is the largest so far.
  void reset(std::size_t size) {
    bins_.assign(size + 1, 0);
    agreed_bins_.resize(size + 1);
    totals_.assign(2 * size, 0);
  }

  void add(std::size_t index, double term) {
    Bins::add(bins_[index], totals_[2 * index], totals_[2 * index + 1], term);
  }

  template <class T>
  void add(std::size_t first, std::span<const T> terms) {
    for (std::size_t i = 0; i < terms.size(); ++i) add(first + i, terms[i]);
  }

  /// Marks this worker as failed. The mark travels with the bins, so nobody waits for it in vain.
  void fail() { bins_.back() = 1; }
  [[nodiscard]] bool failed() const { return bins_.back() != 0; }

  /// Leaves every worker with the sums of all, or with the news that one of them failed.
  void all_reduce(Communicator& communicator) {
    agreed_bins_ = bins_;
    communicator.all_reduce_max(agreed_bins_);
    bins_.back() = agreed_bins_.back();
    if (failed()) return;
    for (std::size_t i = 0; i + 1 < bins_.size(); ++i) {
      Bins::raise(bins_[i], totals_[2 * i], totals_[2 * i + 1], agreed_bins_[i]);
    }
    communicator.all_reduce_sum(totals_);
  }

  double operator[](std::size_t index) const {
    return Bins::value(bins_[index], totals_[2 * index], totals_[2 * index + 1]);
  }

 private:
  std::vector<std::int32_t> bins_;  // One for each sum, then the failure mark.
  std::vector<std::int32_t> agreed_bins_;
  std::vector<std::int64_t> totals_;  // High and low for each sum.
};

}  // namespace costate::detail
