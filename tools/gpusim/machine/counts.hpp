#pragma once

// What --report writes.

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "machine/settings.hpp"

namespace gpusim {

enum class Class : std::uint8_t {
  integer,
  float32,
  float64,
  multiply_add,
  special,
  move,
  global,
  shared,
  local,
  atomic,
  warp,
  tensor,
  barrier,
  control,
  uncounted
};
inline constexpr std::array class_names{"integer", "float32", "float64", "multiply_add", "special",
                                        "move",    "global",  "shared",  "local",        "atomic",
                                        "warp",    "tensor",  "barrier", "control"};

/// What ptxas gives a thread of a kernel.
struct Resources {
  int registers = 0;
  int stack_bytes = 0;
  int spilled_bytes = 0;
};

struct FunctionCounts {
  std::uint64_t instructions = 0;  // Without moves.
  std::uint64_t global_sectors = 0;
};

struct KernelCounts {
  std::uint64_t launches = 0;
  std::uint64_t blocks = 0;
  // These two are known once the program has asked how many blocks a multiprocessor holds.
  int resident_blocks = 0;
  Resources resources;
  std::array<std::uint64_t, class_names.size() + 1> warp_instructions{};
  std::uint64_t barriers = 0;
  std::uint64_t active_lanes = 0;
  std::uint64_t global_sectors = 0;
  std::uint64_t bank_conflicts = 0;
  std::uint64_t generic_bank_conflicts = 0;
  std::map<std::string, FunctionCounts> functions;
};

struct DeviceCounts {
  bool has_context = false;
  std::uint64_t graph_launches = 0;
  std::uint64_t host_synchronisations = 0;
  std::uint64_t allocations = 0;
  std::uint64_t bytes_copied = 0;
  std::uint64_t collective_calls = 0;
  std::uint64_t collective_bytes = 0;
  std::uint64_t cublas_calls = 0;
  std::map<std::string, KernelCounts> kernels;
};

struct Counts {
  std::array<DeviceCounts, max_devices> devices;
  double interpreter_seconds = 0;

  DeviceCounts& on(int device) { return devices.at(static_cast<std::size_t>(device)); }
  /// Adds one line of JSON, so that several processes can share the file.
  void append_to(const std::string& path) const;
};

}  // namespace gpusim
