#pragma once

// The counts that the allocator of models/allocation_test.cpp keeps.

#include <atomic>
#include <cstddef>

namespace costate::test {

// NOLINTBEGIN(*-avoid-non-const-global-variables)
inline std::atomic<int> allocations{0};
inline std::atomic<std::size_t> allocated_bytes{0};
// NOLINTEND(*-avoid-non-const-global-variables)

inline void note_allocation(std::size_t bytes) {
  ++allocations;
  allocated_bytes += bytes;
}

}  // namespace costate::test
