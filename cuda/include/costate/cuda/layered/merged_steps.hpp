#pragma once

// Several operations of the layered path as the argument of one kernel.

#include <costate/math.hpp>

#include <cstddef>
#include <cstring>
#include <type_traits>

namespace costate::detail {

/// So that equal launches look equal.
template <class Value>
void clear_padding([[maybe_unused]] Value& value) {
  static_assert(std::is_trivially_copyable_v<Value>);
#if __has_builtin(__builtin_clear_padding)
  // GCC 12 clears the wrong bytes after an array of structures, unless it lies in a union.
  union {
    Value value;
  } whole{value};
  __builtin_clear_padding(&whole);
  std::memcpy(static_cast<void*>(&value), &whole, sizeof value);
#endif
}

/// What the blocks of a launch divide among themselves. Steps over the same area give each value to
/// the same block.
struct Area {
  int features = 0;  // 0 if a block takes all features of its rows.
  int lanes = 0;

  bool operator==(const Area&) const = default;
};

struct MergedSteps {
  static constexpr int capacity = 18;
  static constexpr int alignment = 16;

  struct Step {
    int kind;  // Its place in the kernel's list of types.
    int at;    // In `arguments`.
    int blocks;
  };

  Step steps[capacity] = {};
  Area area;
  int count = 0;
  int used = 0;
  alignas(alignment) std::byte arguments[1280] = {};

  [[nodiscard]] bool has_room_for(std::size_t bytes) const {
    return count < capacity && static_cast<std::size_t>(used) + bytes <= sizeof arguments;
  }

  template <class Value>
  void add(int kind, int blocks, Value value) {
    static_assert(sizeof(Value) <= sizeof arguments && alignof(Value) <= alignment);
    clear_padding(value);
    std::memcpy(arguments + used, &value, sizeof value);
    steps[count++] = {kind, used, blocks};
    used += round_up(static_cast<int>(sizeof value), alignment);
  }

  template <class Value>
  [[nodiscard]] COSTATE_HD const Value& argument(const Step& step) const {
    return *reinterpret_cast<const Value*>(arguments + step.at);
  }
};

}  // namespace costate::detail
