#pragma once

#include <costate/registry/parameters.hpp>
#include <costate/simd/pack.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

namespace costate::detail {

/// The values of a registry at one moment, in the one flat buffer that devices read.
template <class T>
struct Snapshot {
  std::shared_ptr<const Layout> layout;
  Vector<T> values;  // For a tangent solve, followed by their direction.
  std::vector<std::uint8_t> trainable;
  std::shared_ptr<typename Parameters<T>::Store> source;

  /// Allocates only when the registry has grown since the last call.
  void take(const Parameters<T>& parameters, const char* operation) {
    source = parameters.store_;
    layout = source->layout;
    values.resize(layout->size);
    trainable.resize(static_cast<std::size_t>(layout->size));
    for (const ParameterBlock& block : layout->blocks) {
      const Param handle = block.handle;
      const T* const data = source->data(handle);
      require(all_finite(data, handle.size), operation, ": parameter '", block.name,
              "' holds NaN or infinity.");
      std::copy_n(data, handle.size, values.data() + handle.offset);
      std::fill_n(trainable.begin() + handle.offset, handle.size, block.role == Role::trained);
    }
  }

  void require_unchanged(const char* operation) const {
    for (const ParameterBlock& block : layout->blocks) {
      const std::size_t bytes = sizeof(T) * static_cast<std::size_t>(block.handle.size);
      require(std::memcmp(source->data(block.handle), &values[block.handle.offset], bytes) == 0,
              operation, ": parameter '", block.name,
              "' changed after the solve. Call backward before updating it, or solve again.");
    }
  }

  /// The same values in another precision, detached from the registry.
  template <class U>
  [[nodiscard]] Snapshot<U> cast() const {
    return {layout, values.template cast<U>(), trainable, nullptr};
  }

  [[nodiscard]] ParameterView<T> view() const {
    return {values.data(),
            trainable.data(),
            layout->registry,
            layout->size,
            static_cast<int>(layout->blocks.size()),
            static_cast<int>(values.size())};
  }
};

}  // namespace costate::detail
