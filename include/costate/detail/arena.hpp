#pragma once

#include <costate/detail/tile.hpp>
#include <costate/math.hpp>

#include <cstddef>

namespace costate::detail {

/// Deals out a workspace that was sized beforehand. Without memory it only counts, so the code
/// that lays a workspace out is also the code that measures it.
class Arena {
 public:
  static constexpr std::size_t alignment = 64;

  COSTATE_HD Arena(std::byte* memory, int lanes) : memory_(memory), lanes_(lanes) {}
  COSTATE_HD static Arena measuring(int lanes) { return {nullptr, lanes}; }

  template <class T>
  COSTATE_HD T* array(std::size_t count) {
    const std::size_t offset = used_;
    used_ += round_up(count * sizeof(T), alignment);
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + offset);
  }
  /// `count` values for each row.
  template <class T>
  COSTATE_HD T* per_row(int count = 1) {
    return array<T>(static_cast<std::size_t>(count) * static_cast<std::size_t>(lanes_));
  }
  template <class T>
  COSTATE_HD Tile<T> tile(int features) {
    return {per_row<T>(features), lanes_};
  }
  template <class T>
  COSTATE_HD Tile<T> row_values() {
    return {per_row<T>(), 0};
  }

  [[nodiscard]] COSTATE_HD int lanes() const { return lanes_; }
  [[nodiscard]] COSTATE_HD std::size_t used() const { return used_; }

 private:
  std::byte* memory_;
  int lanes_;
  std::size_t used_ = 0;
};

/// The bytes that a `Work(arena, arguments...)` takes from its arena.
template <class Work, class... Arguments>
COSTATE_HD std::size_t measure(int lanes, const Arguments&... arguments) {
  Arena arena = Arena::measuring(lanes);
  [[maybe_unused]] const Work measured(arena, arguments...);
  return arena.used();
}

}  // namespace costate::detail
