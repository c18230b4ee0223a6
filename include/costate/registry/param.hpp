#pragma once

#include <costate/config.hpp>

#include <cstdint>

namespace costate {

/// A handle to one named block of Parameters. Dynamics hold handles, never values or pointers:
/// each device reads its own copy of the values, and every read is differentiated.
struct Param {
  std::uint32_t registry = 0;  ///< Which Parameters issued it; 0 if none did.
  int block = 0;
  int offset = 0;
  int size = 0;
};

namespace detail {

/// The values of a registry, as one device sees them during a solve.
template <class T>
struct ParameterView {
  const T* values = nullptr;
  const std::uint8_t* trainable = nullptr;  // One flag a value.
  std::uint32_t registry = 0;
  int size = 0;
  int blocks = 0;
  int stored = 0;  // `size`, or twice that if a direction follows the values.

  [[nodiscard]] COSTATE_HD bool issued(Param handle) const {
    return handle.registry == registry && handle.block < blocks;
  }
  /// Whether a derivative is taken along value i: it is trained, or a tangent solve perturbs it.
  [[nodiscard]] COSTATE_HD bool moves(int i) const {
    return i < size && (trainable[i] != 0 || (stored > size && values[size + i] != 0));
  }
  COSTATE_HD const T* operator[](Param handle) const { return values + handle.offset; }
};

}  // namespace detail
}  // namespace costate
