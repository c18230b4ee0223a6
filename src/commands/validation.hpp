#pragma once

#include <costate/matrix.hpp>

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

namespace costate::program {

/// Remembers the checkpoint under which the held-out rows scored best.
template <class Checkpoint>
class BestCheckpoint {
 public:
  /// `make()` gives the checkpoint that `scores` belong to.
  template <class Make>
  void offer(Vector<double> scores, const Make& make) {
    latest_ = std::move(scores);
    if (checkpoint_ && latest_.mean() <= best_.mean()) return;
    best_ = latest_;
    checkpoint_.emplace(make());
  }

  /// Null before the first offer.
  [[nodiscard]] const Checkpoint* get() const { return checkpoint_ ? &*checkpoint_ : nullptr; }

  /// The best one, if it beats the latest by two standard errors. A smaller lead is as likely to
  /// be chance, and the latest has been trained for longer. One row with an enormous loss inflates
  /// the error as much as the lead, so a lead above `sure` counts in any case.
  std::optional<Checkpoint> take_if_clearly_better(double sure) {
    if (!checkpoint_ || best_.size() < 2) return std::nullopt;
    const Eigen::ArrayXd lead = best_ - latest_;
    const auto rows = static_cast<double>(lead.size());
    const double standard_error =
        std::sqrt((lead - lead.mean()).square().sum() / (rows - 1) / rows);
    if (lead.mean() <= std::min(2 * standard_error, sure)) return std::nullopt;
    return std::move(checkpoint_);
  }

 private:
  std::optional<Checkpoint> checkpoint_;
  Vector<double> best_;
  Vector<double> latest_;
};

}  // namespace costate::program
