#pragma once

// One PTX instruction on its way to becoming handlers. A family takes the modifiers that it
// understands; if any is left over, the instruction is unsupported.

#include <algorithm>
#include <optional>

#include "ptx/warp.hpp"

namespace gpusim {

struct Operand {
  std::vector<Register> registers;  // Several for `{a, b}` and `a|b`.
  std::int64_t offset = 0;          // Of `[a+offset]`.
};

class Statement {
 public:
  Statement(Program& program, Instruction start);

  std::string_view name;
  std::vector<std::string_view> types;
  std::vector<Operand> operands;
  /// The guard, and whatever else every emitted instruction starts with.
  Instruction common;

  bool take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }
  /// The position in `choices` of the modifier that is present, or -1.
  int take_one_of(std::initializer_list<std::string_view> choices);
  /// `.rn`, `.rz`, `.rm` or `.rp`, followed by `suffix`.
  std::optional<int> take_rounding(const std::string& suffix = "");
  void take_space();
  [[nodiscard]] bool understood() const { return modifiers_.empty(); }

  [[nodiscard]] std::string_view type() const { return types.empty() ? "" : types.back(); }
  [[nodiscard]] Register at(std::size_t operand) const {
    return operands.at(operand).registers.at(0);
  }
  [[nodiscard]] std::vector<Register> all_registers() const;

  Register temporary() { return program_.register_count++; }
  Register constant(std::uint64_t bits);
  /// The reference is good until the next call.
  Instruction& emit(Handler handler, std::vector<Register> registers,
                    Class type = Class::uncounted);
  /// Emits `handler` on all operands, if there is one.
  bool emit_plain(Handler handler, Class type);
  /// The plain load that starts a compare-and-swap loop only guesses, so it cannot race.
  void strengthen_first_guess();
  /// Flushes subnormal inputs, from operand `first` on.
  void flush_inputs(std::size_t first);

 private:
  Program& program_;
  std::vector<std::string_view> modifiers_;
};

/// Calls `make(T{})` for the integer type that `type` names; null for any other.
template <class Make>
Handler for_integer(std::string_view type, Make make) {
  if (type == "s16") return make(std::int16_t{});
  if (type == "s32") return make(std::int32_t{});
  if (type == "s64") return make(std::int64_t{});
  if (type == "u16" || type == "b16") return make(std::uint16_t{});
  if (type == "u32" || type == "b32") return make(std::uint32_t{});
  if (type == "u64" || type == "b64") return make(std::uint64_t{});
  return nullptr;
}

template <class Make>
Handler for_real(std::string_view type, Make make) {
  if (type == "f32") return make(float{});
  return type == "f64" ? make(double{}) : nullptr;
}

template <class Make>
Handler for_number(std::string_view type, Make make) {
  return type.starts_with('f') ? for_real(type, make) : for_integer(type, make);
}

Handler copy_handler();
Handler not_handler();
Handler flush_handler();
Handler saturate_handler(std::string_view type);

// Each family returns false if the instruction is not one of its own.
bool decode_integer(Statement& statement);
bool decode_real(Statement& statement);
bool decode_conversion(Statement& statement);
bool decode_memory(Statement& statement);
bool decode_collective(Statement& statement);
bool decode_wmma(Statement& statement);
bool decode_mma(Statement& statement);

/// vprintf and __assertfail. The registers hold the addresses of the arguments.
Handler system_call(std::string_view name);
/// Copies `offset` bytes of local memory to the first register's address from the second's.
Handler local_copy_handler();

}  // namespace gpusim
