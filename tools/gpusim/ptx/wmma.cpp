// Warp matrix instructions on tf32, f16 and f64. A fragment's layout is opaque to programs; here
// the lanes hold the matrix's elements in row-major order, starting over if there is room to spare.

#include <cmath>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

enum class Element : std::uint8_t { f16, tf32, f32, f64 };

Element element_of(std::string_view type) {
  if (type == "f16") return Element::f16;
  if (type == "f64") return Element::f64;
  return type == "tf32" ? Element::tf32 : Element::f32;
}

struct Fragment {
  unsigned rows;
  unsigned columns;
  Element element;
  std::vector<Register> registers;

  [[nodiscard]] unsigned bytes() const {
    return std::array{2U, 4U, 4U, 8U}.at(static_cast<std::size_t>(element));
  }
  [[nodiscard]] unsigned per_register() const { return element == Element::f16 ? 2 : 1; }
  [[nodiscard]] unsigned per_lane() const {
    return per_register() * static_cast<unsigned>(registers.size());
  }

  /// The bytes of the `index`-th element that the warp holds.
  [[nodiscard]] std::byte* slot(const Warp& warp, unsigned index) const {
    const unsigned own = index % per_lane();
    return reinterpret_cast<std::byte*>(
               &warp[registers[own / per_register()]][index / per_lane()]) +
           own % per_register() * bytes();
  }

  [[nodiscard]] double get(const Warp& warp, unsigned index) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, slot(warp, index), bytes());
    if (element == Element::f16)
      return static_cast<double>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)));
    if (element == Element::f64) return from_bits<double>(bits);
    return from_bits<float>(element == Element::tf32 ? bits & ~0x1FFFU : bits);
  }

  void set(const Warp& warp, unsigned index, double value) const {
    std::uint64_t bits =
        element == Element::f64 ? to_bits(value) : to_bits(static_cast<float>(value));
    if (element == Element::f16) bits = std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
    std::memcpy(slot(warp, index), &bits, bytes());
  }
};

struct MatrixOperation {
  std::vector<Fragment> fragments;
  bool by_columns = false;
  bool is_store = false;
};

/// An instruction's `mode` is its position here.
using Operations = std::vector<MatrixOperation>;

const MatrixOperation& operation_of(const Instruction& instruction, Mask mask) {
  if (mask != ~Mask{0}) fault("divergent warp instruction", "wmma needs all 32 lanes");
  return the<Operations>().at(static_cast<std::size_t>(instruction.mode));
}

/// Registers: address, stride, members.
void transfer(Warp& warp, const Instruction& instruction, Mask mask) {
  const MatrixOperation& operation = operation_of(instruction, mask);
  const Fragment& fragment = operation.fragments[0];
  const Address base = warp.address(instruction, instruction.registers[0], 0, 32);
  const Address stride = from_bits<std::uint32_t>(warp[instruction.registers[1]][0]);
  if (stride * fragment.bytes() % 16 != 0)
    fault("misaligned access", "a wmma stride of ", stride,
          " elements is not a multiple of 16 bytes");
  if (const unsigned leading = operation.by_columns ? fragment.rows : fragment.columns;
      stride < leading)
    fault("overlapping matrix", "a wmma stride of ", stride, " is below the leading dimension, ",
          leading);

  std::vector<Address> addresses;
  for (unsigned index = 0; index < warp_size * fragment.per_lane(); ++index) {
    const unsigned row = index / fragment.columns % fragment.rows;
    const unsigned column = index % fragment.columns;
    const Address address =
        base +
        fragment.bytes() * (operation.by_columns ? column * stride + row : row * stride + column);
    const unsigned lane = index / fragment.per_lane();
    warp.block->thread = warp.first_thread + lane;
    if (operation.is_store) {
      warp.store(lane, address, fragment.slot(warp, index), fragment.bytes());
    } else {
      warp.load(lane, address, fragment.slot(warp, index), fragment.bytes());
    }
    addresses.push_back(address);
  }
  if (warp.block->count_transactions)
    warp.count_transactions(addresses, fragment.bytes(), instruction.space == Space::shared);
}

void multiply(Warp& warp, const Instruction& instruction, Mask mask) {
  const std::vector<Fragment>& fragments = operation_of(instruction, mask).fragments;
  const Fragment& d = fragments[0];
  const Fragment& a = fragments[1];
  const Fragment& b = fragments[2];
  std::vector<double> sums;
  for (unsigned index = 0; index < d.rows * d.columns; ++index) {
    double sum = fragments[3].get(warp, index);
    for (unsigned k = 0; k < a.columns; ++k) {
      sum = std::fma(a.get(warp, index / d.columns * a.columns + k),
                     b.get(warp, k * b.columns + index % d.columns), sum);
    }
    sums.push_back(sum);
  }
  if (settings().spoil_tensor_cores) std::swap(sums[0], sums[1]);
  for (unsigned index = 0; index < sums.size(); ++index) d.set(warp, index, sums[index]);
}

}  // namespace

bool decode_wmma(Statement& statement) {
  if (statement.name != "wmma" || !statement.take("sync") || !statement.take("aligned"))
    return false;
  const int shape =
      statement.take_one_of({"m16n16k8", "m16n16k16", "m32n8k16", "m8n32k16", "m8n8k4"});
  const auto is_known = [](std::string_view type) {
    return type == "tf32" || type.starts_with('f');
  };
  if (shape < 0 || !std::ranges::all_of(statement.types, is_known)) return false;
  const auto [m, n, k] =
      std::array<std::array<unsigned, 3>, 5>{
          {{16, 16, 8}, {16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {8, 8, 4}}}
          .at(static_cast<std::size_t>(shape));
  const auto fragment = [&](unsigned rows, unsigned columns, std::string_view type,
                            std::size_t operand) {
    return Fragment{rows, columns, element_of(type), statement.operands.at(operand).registers};
  };

  MatrixOperation operation;
  operation.by_columns = statement.take("col");
  statement.take("row");
  statement.common.flow = Flow::warp_sync;
  statement.common.mode = static_cast<int>(the<Operations>().size());
  const Register everyone = statement.constant(~Mask{0});
  if (statement.take("mma")) {
    const std::string_view input = statement.types.size() == 4 ? statement.types[1] : "f16";
    operation.fragments = {fragment(m, n, statement.types[0], 0), fragment(m, k, input, 1),
                           fragment(k, n, input, 2), fragment(m, n, statement.type(), 3)};
    statement.emit(multiply, {everyone}, Class::tensor);
  } else {
    operation.is_store = statement.take_one_of({"load", "store"}) == 1;
    const int matrix = statement.take_one_of({"a", "b", "c", "d"});
    if (statement.operands.size() != 3) return false;
    const std::size_t address = operation.is_store ? 0 : 1;
    operation.fragments = {
        fragment(matrix == 1 ? k : m, matrix == 0 ? k : n, statement.type(), 1 - address)};
    statement.take_space();
    statement.common.offset = statement.operands[address].offset;
    statement.emit(transfer, {statement.at(address), statement.at(2), everyone}, Class::tensor);
  }
  the<Operations>().push_back(std::move(operation));
  return true;
}

}  // namespace gpusim
