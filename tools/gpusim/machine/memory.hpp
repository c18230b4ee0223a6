#pragma once

// Device addresses lie in a reservation that the host cannot touch; their bytes live elsewhere.
// Allocations have exact sizes and gaps between them, and no address is used twice.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "machine/races.hpp"
#include "machine/stop.hpp"

namespace gpusim {

using Address = std::uint64_t;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline void* pointer_to(Address address) { return reinterpret_cast<void*>(address); }

enum class Kind : std::uint8_t { device, pinned, variable, shared };

/// An allocation, with the history of every access to it.
class Region {
 public:
  const Address base;
  const std::size_t size;
  const Kind kind;
  const int device;

  Region(Address start, std::size_t bytes, Kind what, int owner);

  [[nodiscard]] bool freed() const { return data_ == nullptr; }
  [[nodiscard]] bool holds(Address address, std::size_t bytes) const {
    return address - base <= size && bytes <= size - (address - base);
  }
  void release();
  /// Sets all of it, before every operation.
  void initialise(const void* bytes);
  /// Forgets everything, as shared memory does between blocks.
  void clear();

  /// Structs are loaded with their padding, so only a load of wholly unwritten bytes is a fault.
  void load(Address address, void* to, std::size_t bytes, std::uint16_t who = 0) {
    const std::size_t offset = note_read(address, bytes, who);
    if (written_[offset] == 0) require_some_written(offset, bytes);
    std::memcpy(to, data_ + offset, bytes);
  }
  void store(Address address, const void* from, std::size_t bytes, std::uint16_t who = 0);
  /// Copies bytes, and whether each was written.
  void copy_from(Address address, Region& source, Address from, std::size_t bytes);
  /// Counts as a write of all of it that leaves the bytes alone.
  void claim() { note_write(base, size, 0, true); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  template <class T>
  using Zeroed = std::unique_ptr<T[], Free>;
  template <class T>
  static Zeroed<T> zeroed(std::size_t count);

  /// History is kept by the word, until something smaller is accessed.
  void fit_grain(std::size_t offset, std::size_t bytes) {
    if (grain_shift_ != 0 && ((offset | bytes) & 3U) != 0) split_cells();
  }
  std::size_t note_read(Address address, std::size_t bytes, std::uint16_t who) {
    const std::size_t offset = address - base;
    fit_grain(offset, bytes);
    for (std::size_t at = offset; at < offset + bytes; at += std::size_t{1} << grain_shift_) {
      races_->read(cells_[at >> grain_shift_], {base + at, who, kind == Kind::shared});
    }
    return offset;
  }
  void note_write(Address address, std::size_t bytes, std::uint16_t who, bool changes);
  void split_cells();
  void require_some_written(std::size_t offset, std::size_t bytes) const;

  RaceDetector* races_ = &the<RaceDetector>();
  Zeroed<std::byte> storage_;
  std::byte* data_;
  Zeroed<std::uint8_t> written_;
  unsigned grain_shift_ = 2;
  Zeroed<Cell> cells_;
};

class Memory {
 public:
  static constexpr std::size_t device_bytes = std::size_t{16} << 30;
  /// A copy may reach any device's memory.
  static constexpr int any_device = -1;

  Memory();

  /// Null if the device is full.
  Region* allocate(std::size_t bytes, Kind kind, int device);
  /// The live allocation that starts at `address`, for freeing it.
  [[nodiscard]] Region& owned(Address address, Kind kind) const;
  void release_all(int device) const;

  /// The allocation at or just before `address`; null for pageable host memory.
  [[nodiscard]] Region* find(Address address) const;
  /// The allocation that `device` may access these bytes in.
  [[nodiscard]] Region& reach(Address address, std::size_t bytes, int device) const;

  [[nodiscard]] bool is_device_address(Address address) const {
    return address - reservation_ < reservation_bytes;
  }
  [[nodiscard]] std::size_t used(int device) const;
  void warn_of_leaks() const;

  /// Pairs of a device and one whose memory it may access.
  std::set<std::pair<int, int>> peers;

 private:
  static constexpr std::size_t reservation_bytes = std::size_t{1} << 42;
  static constexpr std::size_t gap = std::size_t{1} << 20;

  Address reservation_;
  Address next_;
  std::map<Address, std::unique_ptr<Region>> regions_;
};

/// `count` values as `device` reads them, with every check.
template <class T>
std::vector<T> load_array(const void* from, std::size_t count, int device) {
  std::vector<T> values(count);
  if (count == 0) return values;
  Region& region = the<Memory>().reach(address_of(from), count * sizeof(T), device);
  if (address_of(from) % sizeof(T) != 0) fault("misaligned access", sizeof(T), " bytes at ", from);
  for (std::size_t i = 0; i < count; ++i)
    region.load(address_of(from) + i * sizeof(T), &values[i], sizeof(T));
  return values;
}

template <class T>
void store_array(void* to, const std::vector<T>& values, int device) {
  const std::size_t bytes = values.size() * sizeof(T);
  if (bytes > 0)
    the<Memory>().reach(address_of(to), bytes, device).store(address_of(to), values.data(), bytes);
}

}  // namespace gpusim
