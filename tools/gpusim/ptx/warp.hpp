#pragma once

#include <utility>

#include "ptx/program.hpp"

namespace gpusim {

/// What the warps of the running block share.
struct Block {
  int device = 0;
  std::vector<Region> shared;
  std::vector<std::byte> parameters;
  std::size_t local_bytes = 0;
  KernelCounts* counts = nullptr;
  bool count_transactions = false;
  /// The allocation last reached, which the next access most likely wants too.
  Region* recent = nullptr;
  // For the message of a fault.
  unsigned thread = 0;
  const Instruction* instruction = nullptr;
};

struct Warp {
  Block* block = nullptr;
  unsigned first_thread = 0;
  Lanes* registers = nullptr;
  std::byte* local = nullptr;  // One frame a lane.
  std::array<std::uint32_t, warp_size> pc{};
  Mask live = 0;
  Mask parked = 0;  // Waiting for other lanes.
  Mask at_barrier = 0;

  Lanes& operator[](Register index) const { return registers[index]; }

  // Accesses by generic address, with every check but that of alignment.
  void load(unsigned lane, Address address, void* to, std::size_t bytes,
            bool is_strong = false) const;
  void store(unsigned lane, Address address, const void* from, std::size_t bytes,
             bool is_strong = false) const;
  /// The generic address that an instruction names in a lane, whose alignment and space it checks.
  [[nodiscard]] Address address(const Instruction& instruction, Register base, unsigned lane,
                                std::size_t alignment) const;
  /// Adds one request of the warp to the counts of sectors and bank conflicts.
  void count_transactions(const std::vector<Address>& addresses, std::size_t bytes,
                          bool names_shared) const;
};

/// A handler that sets the first register to `F` of the others, in each active lane.
template <class Result, class... Inputs, class F>
Handler lanewise(F /*function*/) {
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      Lanes& out = warp[instruction.registers[0]];
      const std::array<const Lanes*, sizeof...(I)> in{&warp[instruction.registers[I + 1]]...};
      const auto compute = [&](unsigned lane) {
        out[lane] = to_bits(static_cast<Result>(F{}(from_bits<Inputs>((*in[I])[lane])...)));
      };
      if (mask != ~Mask{0}) return for_lanes(mask, compute);
#pragma GCC ivdep
      for (unsigned lane = 0; lane < warp_size; ++lane) compute(lane);
    }(std::index_sequence_for<Inputs...>{});
  };
}

struct Shape {
  unsigned x, y, z;
  [[nodiscard]] std::uint64_t count() const { return std::uint64_t{x} * y * z; }
};

struct Launch {
  std::string name;
  Module* module;
  const Program* program;
  int device;
  Shape grid;
  Shape block;
  std::size_t dynamic_shared;
  std::vector<std::byte> parameters;
};

void execute(const Launch& launch);

}  // namespace gpusim
