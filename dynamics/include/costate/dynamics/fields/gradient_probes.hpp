#pragma once

// The probes of a field that knows a row's whole parameter cotangent. Some values have a probe to
// themselves. The others share a few, with weights that look random.

#include <costate/dynamics/probed_values.hpp>
#include <costate/math.hpp>
#include <costate/registry/parameters.hpp>

#include <memory>
#include <vector>

namespace costate::detail {

class GradientProbes {
 public:
  /// No value of `network` has a probe to itself.
  GradientProbes(const Layout& layout, Reach::Gap network)
      : parameters_(layout.size),
        singles_(std::make_shared<const std::vector<int>>(choose_singles(layout, network))) {}

  [[nodiscard]] int count() const { return shared_count() + single_count(); }
  [[nodiscard]] ProbedValues singles() const {
    return {.size = single_count(), .offsets = singles_->data()};
  }

  /// Writes `probes` [count()] of one row, which start as zero, from its `cotangent` [parameters].
  template <class T>
  void write(const ParameterView<T>& parameters, const T* cotangent, Tile<T> probes,
             int row) const {
    int single = 0;
    for (int i = 0; i < parameters_; ++i) {
      const bool is_single = single < single_count() && singles().offset_of(single) == i;
      if (is_single) ++single;
      if (parameters.trainable[i] == 0) continue;
      if (is_single) {
        probes(shared_count() + single - 1, row) = cotangent[i];
      } else {
        probes(i % shared_probes, row) += static_cast<T>(hashed_weight(i)) * cotangent[i];
      }
    }
  }

 private:
  static constexpr int most_singles = 256;
  static constexpr int shared_probes = 16;

  /// Among a network's weights, or even its biases, some derivative is nearly always faint, and the
  /// tile would be solved again. So of many values, only those with a block to themselves count.
  static std::vector<int> choose_singles(const Layout& layout, Reach::Gap network) {
    int trained = 0;
    for (const ParameterBlock& block : layout.blocks) {
      if (block.role == Role::trained && !network.holds(block.handle.offset))
        trained += block.handle.size;
    }
    const int largest_block = trained <= most_singles ? most_singles : 1;
    std::vector<int> offsets;
    for (const ParameterBlock& block : layout.blocks) {
      const Param handle = block.handle;
      // Frozen values count if all fit, since `probes_are_parameters` allows a finer check.
      const bool counts = block.role == Role::trained || layout.size <= most_singles;
      if (!counts || network.holds(handle.offset) || handle.size > largest_block ||
          std::ssize(offsets) + handle.size > most_singles)
        continue;
      for (int i = 0; i < handle.size; ++i) offsets.push_back(handle.offset + i);
    }
    return offsets;
  }

  [[nodiscard]] int single_count() const { return static_cast<int>(singles_->size()); }
  [[nodiscard]] int shared_count() const {
    return single_count() < parameters_ ? shared_probes : 0;
  }

  int parameters_;
  // Ascending offsets. Copies share them, since `singles()` may outlive the copy that gave it.
  std::shared_ptr<const std::vector<int>> singles_;
};

}  // namespace costate::detail
