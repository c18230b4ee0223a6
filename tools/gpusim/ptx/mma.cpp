// The warp's matrix instruction whose layout programs see: `mma` on tf32, with the shape m16n8k8.
// A lane's group is its number over 4, and its place is the remainder.

#include <cmath>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

/// Registers: four of d, four of a, two of b, four of c, and the members.
void multiply_tf32(Warp& warp, const Instruction& instruction, Mask mask) {
  if (mask != ~Mask{0}) fault("divergent warp instruction", "mma needs all 32 lanes");
  const auto value = [&](unsigned operand, unsigned lane, std::uint64_t kept) {
    return double{from_bits<float>(warp[instruction.registers[operand]][lane] & kept)};
  };
  std::array<std::array<double, 8>, 16> a{};
  std::array<std::array<double, 8>, 8> b{};  // By columns.
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    for (unsigned i = 0; i < 4; ++i)
      a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = value(4 + i, lane, ~0x1FFFU);
    for (unsigned i = 0; i < 2; ++i) b[lane / 4][lane % 4 + i * 4] = value(8 + i, lane, ~0x1FFFU);
  }
  if (settings().spoil_tensor_cores) std::swap(a[0], a[1]);
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    std::array<double, 4> sums{};
    for (unsigned i = 0; i < 4; ++i) {
      const auto& row = a[lane / 4 + i / 2 * 8];
      const auto& column = b[lane % 4 * 2 + i % 2];
      sums[i] = value(10 + i, lane, ~0U);
      for (unsigned k = 0; k < 8; ++k) sums[i] += row[k] * column[k];
    }
    // Hardware truncates the sum.
    constexpr std::uint64_t beyond_float = (std::uint64_t{1} << 29) - 1;
    for (unsigned i = 0; i < 4; ++i) {
      warp[instruction.registers[i]][lane] =
          to_bits(static_cast<float>(from_bits<double>(to_bits(sums[i]) & ~beyond_float)));
    }
  }
}

}  // namespace

bool decode_mma(Statement& statement) {
  const std::vector<std::string_view> types{"f32", "tf32", "tf32", "f32"};
  if (statement.name != "mma" || statement.types != types) return false;
  for (const char* modifier : {"sync", "aligned", "m16n8k8", "row", "col"}) {
    if (!statement.take(modifier)) return false;
  }
  std::vector<Register> registers = statement.all_registers();
  registers.push_back(statement.constant(~Mask{0}));
  statement.common.flow = Flow::warp_sync;
  statement.emit(multiply_tf32, std::move(registers), Class::tensor);
  return true;
}

}  // namespace gpusim
