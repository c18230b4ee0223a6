#pragma once

#include <costate/registry/parameters.hpp>
#include <costate/simd/pack.hpp>

#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace costate {

/// The derivative of a loss by every trained block of one Parameters.
template <class T>
class ParameterGradient {
 public:
  /// The gradient of a block, in row-major order. `.value()` gives a scalar's. Asking for a
  /// block that is not trained is an error, because zero would be the wrong answer.
  Eigen::Map<const Vector<T>> operator[](Param handle) const& {
    const ParameterBlock& block = layout_->at(handle, "gradient");
    detail::require(block.role == Role::trained, "gradient: '", block.name,
                    "' is frozen or state, so no gradient was computed for it.");
    return {values_.data() + handle.offset, handle.size};
  }

  /// A temporary gives a copy, which outlives it.
  Vector<T> operator[](Param handle) const&& { return (*this)[handle]; }

  /// All blocks end to end, in the order of registration; zero where a block is not trained.
  [[nodiscard]] const Vector<T>& flat() const& { return values_; }
  Eigen::Map<Vector<T>> flat() & { return {values_.data(), values_.size()}; }
  [[nodiscard]] Vector<T> flat() const&& { return values_; }

  [[nodiscard]] const std::vector<ParameterBlock>& blocks() const { return layout_->blocks; }

  /// Adds `weight` times the gradient of another loss. Where both would move the same state, such
  /// as a running mean, this one's move stands.
  void add(const ParameterGradient& other, double weight = 1) {
    detail::require(
        layout_->registry == other.layout_->registry &&
            std::ranges::equal(blocks(), other.blocks(), {}, &ParameterBlock::role,
                               &ParameterBlock::role),
        "gradient.add: the two are not gradients by the same blocks of one Parameters.");
    detail::require(detail::is_finite(weight), "gradient.add: the weight is ", weight, ".");
    values_ += static_cast<T>(weight) * other.values_;
    next_state_.insert(other.next_state_.begin(), other.next_state_.end());
  }

 protected:
  /// The values that blocks of state take at the optimiser's step, by their place in `blocks()`.
  std::map<int, Vector<T>>& edit_next_state() { return next_state_; }

  /// Takes `scale` times the trained part of `sums`, which is laid out like the registry.
  void assign(std::shared_ptr<const detail::Layout> layout, const double* sums, double scale,
              const char* operation) {
    layout_ = std::move(layout);
    values_ = (scale * Eigen::Map<const Vector<double>>(sums, layout_->size)).template cast<T>();
    for (const ParameterBlock& block : blocks()) {
      auto own = values_.segment(block.handle.offset, block.handle.size);
      if (block.role != Role::trained) own.setZero();
      if (!detail::all_finite(own.data(), block.handle.size)) {
        throw Error(detail::message(operation, ": the gradient of '", block.name,
                                    "' overflowed or is NaN. Scale the loss, or use double."));
      }
    }
  }

 private:
  friend detail::Access;

  [[nodiscard]] const std::map<int, Vector<T>>& next_state() const { return next_state_; }

  std::shared_ptr<const detail::Layout> layout_ = std::make_shared<detail::Layout>();
  Vector<T> values_;
  std::map<int, Vector<T>> next_state_;
};

}  // namespace costate
