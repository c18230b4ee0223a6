#pragma once

// A kernel and the functions it calls, decoded into handlers that each work on a whole warp.
// Literals, special registers and addresses of variables are all registers. Nothing recurses, so
// every function has fixed registers and a fixed frame in local memory.

#include <array>
#include <bit>
#include <cfenv>
#include <cstdint>
#include <string>
#include <vector>

#include "machine/counts.hpp"
#include "ptx/module.hpp"

namespace gpusim {

inline constexpr unsigned warp_size = 32;
using Mask = std::uint32_t;
using Register = std::uint32_t;
using Lanes = std::array<std::uint64_t, warp_size>;

/// The first registers of every program.
inline constexpr Register always = 0;
inline constexpr Register sink = 1;
inline constexpr Register carry = 2;
inline constexpr Register first_spare = 3;
inline constexpr Register first_special = first_spare + 6;
inline constexpr std::array special_names{
    "%tid.x",       "%tid.y",       "%tid.z",       "%ntid.x",      "%ntid.y",
    "%ntid.z",      "%ctaid.x",     "%ctaid.y",     "%ctaid.z",     "%nctaid.x",
    "%nctaid.y",    "%nctaid.z",    "%laneid",      "%warpid",      "%lanemask_eq",
    "%lanemask_lt", "%lanemask_le", "%lanemask_gt", "%lanemask_ge", "%dynamic_smem_size"};

// Generic addresses of the spaces that are not global. No host pointer has these bits set.
inline constexpr unsigned window_shift = 60;
inline constexpr Address shared_window = Address{1} << window_shift;
inline constexpr Address local_window = Address{2} << window_shift;
inline constexpr Address parameter_window = Address{3} << window_shift;
/// Shared variables lie this far apart, so that an overrun of one cannot land in the next.
inline constexpr unsigned shared_shift = 20;

enum class Space : std::uint8_t { generic, global, shared, local };

enum class Flow : std::uint8_t {
  next,
  branch,           // To `offset`.
  indirect_branch,  // To the first register.
  exit,
  warp_sync,  // Waits for the lanes named by the last register, then runs.
  barrier,
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

struct Instruction {
  Handler run = nullptr;
  std::vector<Register> registers = {};
  std::int64_t offset = 0;
  /// Which variant of the handler's operation is meant.
  int mode = 0;
  Space space = Space::generic;
  bool strong = false;
  Flow flow = Flow::next;
  Class type = Class::uncounted;
  int rounding = FE_TONEAREST;
  Register guard = always;
  bool guard_value = true;
  std::string_view opcode = {};
};

struct Program {
  std::vector<Instruction> code;
  std::uint32_t entry = 0;
  std::map<std::uint32_t, std::string_view> functions;  // By the end of their code.
  Register register_count = first_special + special_names.size();
  std::map<std::uint64_t, Register> constants;
  std::map<std::string_view, Register> variables;
  /// The size of each shared variable. The first is the dynamic one, which a launch sizes.
  std::vector<std::size_t> shared_sizes{0};
  std::size_t local_bytes = 0;
  std::vector<std::pair<std::size_t, std::size_t>> parameters;  // Offset and size.
};

Program decode(const Module& module, const Function& kernel);

/// Calls `visit(lane)` for each lane of a mask.
template <class Visit>
[[gnu::always_inline]] inline void for_lanes(Mask mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(static_cast<unsigned>(std::countr_zero(mask)));
}

/// A register's bits as a T. Narrow types take the low bits.
template <class T>
T from_bits(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

/// Signed values are extended, as a load or conversion into a wider register does.
template <class T>
std::uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<std::uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<std::uint64_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

}  // namespace gpusim
