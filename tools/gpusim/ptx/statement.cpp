#include "ptx/statement.hpp"

#include <span>

namespace gpusim {

Statement::Statement(Program& program, Instruction start)
    : common(std::move(start)), program_(program) {
  std::string_view rest = common.opcode;
  while (!rest.empty()) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    if (name.empty()) {
      name = part;
    } else if (!part.starts_with("L1::") && !part.starts_with("L2::")) {  // Hints to the caches.
      (type_size(part) > 0 ? types : modifiers_).push_back(part);
    }
  }
}

int Statement::take_one_of(std::initializer_list<std::string_view> choices) {
  int position = 0;
  for (const std::string_view choice : choices) {
    if (take(choice)) return position;
    ++position;
  }
  return -1;
}

std::optional<int> Statement::take_rounding(const std::string& suffix) {
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int chosen = take_one_of({"rn" + suffix, "rz" + suffix, "rm" + suffix, "rp" + suffix});
  return chosen < 0 ? std::nullopt : std::optional(modes.at(static_cast<std::size_t>(chosen)));
}

void Statement::take_space() {
  if (take_one_of({"global", "const"}) >= 0) common.space = Space::global;
  if (take_one_of({"shared", "shared::cta"}) >= 0) common.space = Space::shared;
  if (take_one_of({"local", "param"}) >= 0) common.space = Space::local;
}

std::vector<Register> Statement::all_registers() const {
  std::vector<Register> all;
  for (const Operand& operand : operands)
    all.insert(all.end(), operand.registers.begin(), operand.registers.end());
  return all;
}

Register Statement::constant(std::uint64_t bits) {
  const auto [entry, is_new] = program_.constants.try_emplace(bits, program_.register_count);
  if (is_new) ++program_.register_count;
  return entry->second;
}

Instruction& Statement::emit(Handler handler, std::vector<Register> registers, Class type) {
  Instruction& instruction = program_.code.emplace_back(common);
  instruction.run = handler;
  instruction.registers = std::move(registers);
  instruction.type = type;
  return instruction;
}

bool Statement::emit_plain(Handler handler, Class type) {
  if (handler != nullptr) emit(handler, all_registers(), type);
  return handler != nullptr;
}

void Statement::strengthen_first_guess() {
  constexpr std::size_t reach = 64;
  for (Instruction& earlier :
       std::span(program_.code).last(std::min(reach, program_.code.size()))) {
    const bool is_load = earlier.opcode.starts_with("ld.") && !earlier.registers.empty();
    if (is_load && earlier.registers.back() == at(1) && earlier.offset == common.offset)
      earlier.strong = true;
  }
}

void Statement::flush_inputs(std::size_t first) {
  for (std::size_t i = first; i < operands.size(); ++i) {
    const Register flushed = temporary();
    emit(flush_handler(), {flushed, at(i)});
    operands[i].registers = {flushed};
  }
}

}  // namespace gpusim
