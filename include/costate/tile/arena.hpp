#pragma once

#include <costate/math.hpp>
#include <costate/tile/tile.hpp>

#include <cstddef>
#include <new>
#include <type_traits>

#ifdef COSTATE_RED_ZONES
#include <sanitizer/asan_interface.h>
#endif

namespace costate::detail {

/// A little memory close to whatever drives the solve: a block's shared memory, or the host's own
/// when the tiles are on a GPU.
struct SharedMemory {
  std::byte* memory = nullptr;
  std::size_t capacity = 0;
  bool holds_tiles = false;
};

struct Footprint {
  std::size_t main = 0;
  std::size_t shared_memory = 0;
};

/// The same object, as if it might have moved. Around a loop, nvcc would work out the addresses of
/// all its members beforehand, and hold them in the registers that products need.
template <class T>
COSTATE_HD T& behind_barrier(T& object) {
  T* address = &object;
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
#endif
  return *address;
}

/// Deals out a workspace that was sized beforehand. Without memory it only counts, so the code
/// that lays a workspace out is also the code that measures it.
class Arena {
 public:
  static constexpr std::size_t alignment = 64;

  COSTATE_HD Arena(std::byte* memory, int lanes, SharedMemory shared_memory = {})
      : memory_(memory), lanes_(lanes), shared_memory_(shared_memory) {}
  COSTATE_HD static Arena measuring(int lanes) { return {nullptr, lanes}; }

  template <class T>
  COSTATE_HD T* array(std::size_t count) {
    return reinterpret_cast<T*>(take(count * sizeof(T), shared_memory_.holds_tiles));
  }
  /// Room for objects that the driver reads.
  template <class T>
  COSTATE_HD T* objects(std::size_t count) {
    return reinterpret_cast<T*>(take(count * sizeof(T), true));
  }
  /// Constructs a `T(*this, arguments...)` as `objects[index]`, or only counts what it takes.
  template <class T, class... Arguments>
  COSTATE_OUTLINED COSTATE_HD void construct(T* objects, int index, const Arguments&... arguments) {
    static_assert(std::is_trivially_destructible_v<T>);
#ifndef __CUDA_ARCH__  // Only the host counts.
    if (objects == nullptr) return void(T(*this, arguments...));
#endif
    new (objects + index) T(*this, arguments...);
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

  /// For memory whose owner may be copied, as Odeint's steppers and systems are.
  void lift_red_zones() const {
#ifdef COSTATE_RED_ZONES
    ASAN_UNPOISON_MEMORY_REGION(memory_, used_.main);
#endif
  }

  [[nodiscard]] COSTATE_HD int lanes() const { return lanes_; }
  [[nodiscard]] COSTATE_HD Footprint used() const { return used_; }

 private:
  // A gap after each array, in which AddressSanitizer sees one tile overrun the next.
#ifdef COSTATE_RED_ZONES
  static constexpr std::size_t red_zone = 4 * alignment;
#else
  static constexpr std::size_t red_zone = 0;
#endif

  COSTATE_ONE_COPY COSTATE_HD std::byte* take(std::size_t wanted, bool may_be_shared) {
    const std::size_t bytes = round_up(wanted, alignment) + (wanted > 0 ? red_zone : 0);
    const bool near =
        may_be_shared && bytes > 0 && used_.shared_memory + bytes <= shared_memory_.capacity;
    std::byte* const base = near ? shared_memory_.memory : memory_;
    std::size_t& used = near ? used_.shared_memory : used_.main;
    used += bytes;
    if (base == nullptr) return nullptr;
    std::byte* const start = base + (used - bytes);
#ifdef COSTATE_RED_ZONES
    ASAN_UNPOISON_MEMORY_REGION(start, wanted);
    ASAN_POISON_MEMORY_REGION(start + wanted, bytes - wanted);
#endif
    return start;
  }

  std::byte* memory_;
  int lanes_;
  SharedMemory shared_memory_;
  Footprint used_;
};

/// Stands in for a member that only some kinds of solve have.
struct Absent {
  template <class... Arguments>
  COSTATE_HD explicit Absent(Arena& /*arena*/, const Arguments&... /*arguments*/) {}
};

/// Lays out a `Work(arena, arguments...)`, itself included. Null if the arena only counts.
template <class Work, class... Arguments>
COSTATE_HD Work* lay_out(Arena& arena, const Arguments&... arguments) {
  Work* const work = arena.objects<Work>(1);
  arena.construct(work, 0, arguments...);
  return work;
}

}  // namespace costate::detail
