#pragma once

#include <costate/tile/arena.hpp>

#include <vector>

namespace costate::detail {

/// Zeros that can be read as packs. nvcc would refuse a team that leads to a vector of packs.
template <class T>
class AlignedValues {
 public:
  AlignedValues() = default;
  AlignedValues(int rows, int columns)
      : lines_((static_cast<std::size_t>(rows) * static_cast<std::size_t>(columns) + count - 1) /
               count) {}

  [[nodiscard]] T* data() { return reinterpret_cast<T*>(lines_.data()); }
  [[nodiscard]] const T* data() const { return reinterpret_cast<const T*>(lines_.data()); }

 private:
  static constexpr std::size_t count = Arena::alignment / sizeof(T);

  struct alignas(Arena::alignment) Line {
    T values[count];
  };

  std::vector<Line> lines_;
};

}  // namespace costate::detail
