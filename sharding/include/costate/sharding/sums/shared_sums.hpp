#pragma once

#include <costate/sharding/sums/binned_sum.hpp>
#include <costate/sharding/workers/communicator.hpp>

#include <cstddef>
#include <cstdint>

#include <vector>

namespace costate::detail {

struct SumShape {
  std::size_t count = 0;
  int bins = 0;
};

/// One worker's part of the sums over all tiles: gradients, losses and statistics.
class SharedSums {
 public:
  /// Allocates only when `shape` is the largest so far.
  void reset(SumShape shape) {
    bins_ = shape.bins;
    leading_.assign(shape.count + 1, 0);
    agreed_.resize(shape.count + 1);
    totals_.assign(shape.count * static_cast<std::size_t>(bins_), 0);
  }

  BinnedSums view() { return {leading_.data(), totals_.data(), bins_}; }
  BinnedSum operator[](std::size_t index) { return view()[index]; }

  /// Marks this worker as failed. The mark travels with the bins, so nobody waits for it in vain.
  void fail() { leading_.back() = 1; }
  [[nodiscard]] bool failed() const { return leading_.back() != 0; }

  /// Leaves every worker with the sums of all, or with the news that one of them failed.
  void all_reduce(Communicator& communicator) {
    agreed_ = leading_;
    communicator.all_reduce_max(agreed_);
    leading_.back() = agreed_.back();
    if (failed() || totals_.empty()) return;
    for (std::size_t i = 0; i + 1 < leading_.size(); ++i) (*this)[i].raise(agreed_[i]);
    communicator.all_reduce_sum(totals_);
  }

 private:
  int bins_ = 0;
  std::vector<std::int32_t> leading_;  // A bin for each sum, then the failure mark.
  std::vector<std::int32_t> agreed_;
  std::vector<std::int64_t> totals_;
};

}  // namespace costate::detail
