// Moves, comparisons, selections and conversions.

#include <cmath>
#include <limits>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;

/// Registers: the whole, then its parts from the lowest. `mode` is the width of a part.
void pack(Warp& warp, const Instruction& instruction, Mask mask) {
  const auto width = static_cast<unsigned>(instruction.mode);
  for_lanes(mask, [&](unsigned lane) {
    u64 whole = 0;
    for (std::size_t i = instruction.registers.size() - 1; i > 0; --i) {
      whole = whole << width | (warp[instruction.registers[i]][lane] & ((u64{1} << width) - 1));
    }
    warp[instruction.registers[0]][lane] = whole;
  });
}

/// Registers: the parts from the lowest, then the whole.
void unpack(Warp& warp, const Instruction& instruction, Mask mask) {
  for_lanes(mask, [&](unsigned lane) {
    u64 whole = warp[instruction.registers.back()][lane];
    for (std::size_t i = 0; i + 1 < instruction.registers.size(); ++i, whole >>= instruction.mode)
      warp[instruction.registers[i]][lane] = whole;
  });
}

bool decode_move(Statement& statement) {
  const std::size_t parts = statement.all_registers().size() - 1;
  if (parts == 1) return statement.emit_plain(copy_handler(), Class::move);
  statement.common.mode = static_cast<int>(8 * type_size(statement.type()) / parts);
  return statement.emit_plain(statement.operands[0].registers.size() == 1 ? pack : unpack,
                              Class::move);
}

// A comparison is the set of outcomes for which it holds.
constexpr u32 less = 1;
constexpr u32 equal = 2;
constexpr u32 greater = 4;
constexpr u32 unordered = 8;

bool decode_comparison(Statement& statement) {
  // Each one's position is its set of outcomes.
  int outcomes = statement.take_one_of({"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                                        "equ", "leu", "gtu", "neu", "geu"});
  if (outcomes < 0) outcomes = statement.take_one_of({"", "lo", "", "ls", "hi", "", "hs"});
  const int combine = statement.take_one_of({"and", "or", "xor"});
  const Register extra = combine < 0 ? always : statement.at(3);
  statement.operands.resize(3);
  if (statement.take("ftz")) statement.flush_inputs(1);
  const Handler compare = for_number(statement.type(), []<class T>(T) {
    return lanewise<bool, T, T, u32>([](T a, T b, u32 wanted) {
      const u32 ordered = (a < b ? less : 0U) | (a == b ? equal : 0U) | (a > b ? greater : 0U);
      return (wanted & (ordered != 0 ? ordered : unordered)) != 0;
    });
  });

  const std::vector<Register> results = statement.operands[0].registers;
  const bool direct = statement.name == "setp" && combine < 0 && results.size() == 1;
  const Register holds = direct ? results[0] : statement.temporary();
  statement.emit(
      compare,
      {holds, statement.at(1), statement.at(2), statement.constant(static_cast<u64>(outcomes))},
      Class::integer);
  const std::array combiners{
      lanewise<bool, u64, u64>([](u64 a, u64 b) { return (a & b & 1U) != 0; }),
      lanewise<bool, u64, u64>([](u64 a, u64 b) { return ((a | b) & 1U) != 0; }),
      lanewise<bool, u64, u64>([](u64 a, u64 b) { return ((a ^ b) & 1U) != 0; })};
  for (std::size_t i = 0; !direct && i < results.size(); ++i) {
    if (i == 1) statement.emit(not_handler(), {holds, holds});
    statement.emit(combiners.at(static_cast<std::size_t>(std::max(combine, 0))),
                   {results[i], holds, extra});
  }
  if (statement.name == "set") {
    const u64 truth = statement.types[0] == "f32" ? to_bits(1.0F) : ~u64{0};
    statement.emit(lanewise<u64, u64, u64>(std::multiplies<>{}),
                   {results[0], results[0], statement.constant(truth)});
  }
  return compare != nullptr && outcomes > 0;
}

template <class Make>
Handler for_any(std::string_view type, Make make) {
  if (type == "s8") return make(std::int8_t{});
  return type == "u8" ? make(std::uint8_t{}) : for_number(type, make);
}

/// Every value of every type fits a long double.
template <class To>
To clamped(long double value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) return sizeof(To) == 8 ? static_cast<To>(u64{1} << 63U) : To{0};
  return static_cast<To>(std::clamp<long double>(value, Limits::lowest(), Limits::max()));
}

template <class To, class From>
Handler convert(bool saturate) {
  if constexpr (std::is_integral_v<To>) {
    if (saturate || !std::is_integral_v<From>)
      return lanewise<To, From>([](From a) { return clamped<To>(static_cast<long double>(a)); });
  }
  return lanewise<To, From>(std::identity{});
}

Handler convert_narrow(Statement& statement) {
  const std::string pair = text(statement.types[0], '.', statement.types[1]);
  if (pair == "f32.f16")
    return lanewise<float, std::uint16_t>(
        [](std::uint16_t a) { return std::bit_cast<_Float16>(a); });
  if (pair == "f16.f32")
    return lanewise<u32, float>(
        [](float a) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(a)); });
  if (pair == "f16.f64")
    return lanewise<u32, double>(
        [](double a) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(a)); });
  if (pair == "f32.bf16") return lanewise<u32, u32>([](u32 a) { return a << 16U; });
  if (pair == "bf16.f32" && statement.common.rounding == FE_TONEAREST) {
    return lanewise<u32, u32>([](u32 a) {
      return std::isnan(from_bits<float>(a)) ? 0x7FFFU : (a + 0x7FFFU + (a >> 16U & 1U)) >> 16U;
    });
  }
  if (pair == "tf32.f32" && statement.take("rna")) {
    return lanewise<u32, u32>(
        [](u32 a) { return std::isfinite(from_bits<float>(a)) ? (a + 0x1000U) & ~0x1FFFU : a; });
  }
  return nullptr;
}

bool decode_cvt(Statement& statement) {
  if (statement.types.size() != 2 || statement.operands.size() != 2) return false;
  const std::string_view to = statement.types[0];
  const std::string_view from = statement.types[1];
  const bool flush = statement.take("ftz");
  const bool saturate = statement.take("sat");
  if (flush && from == "f32") statement.flush_inputs(1);
  if (const std::optional<int> to_whole = statement.take_rounding("i")) {
    const Handler round = for_real(
        from, []<class T>(T) { return lanewise<T, T>([](T a) { return std::nearbyint(a); }); });
    if (round == nullptr) return false;
    const Register whole = statement.temporary();
    statement.emit(round, {whole, statement.at(1)}).rounding = *to_whole;
    statement.operands[1].registers = {whole};
  }
  statement.common.rounding = statement.take_rounding().value_or(FE_TONEAREST);
  const Handler handler = for_any(to, [&]<class To>(To) {
    return for_any(from, [&]<class From>(From) { return convert<To, From>(saturate); });
  });
  if (!statement.emit_plain(handler != nullptr ? handler : convert_narrow(statement), Class::move))
    return false;
  if (flush && to == "f32") statement.emit(flush_handler(), {statement.at(0), statement.at(0)});
  if (!saturate || !to.starts_with('f')) return true;
  return statement.emit(saturate_handler(to), {statement.at(0), statement.at(0)}).run != nullptr;
}

}  // namespace

Handler copy_handler() { return lanewise<u64, u64>(std::identity{}); }

bool decode_conversion(Statement& statement) {
  if (statement.name == "mov") return decode_move(statement);
  if (statement.name == "setp" || statement.name == "set") return decode_comparison(statement);
  if (statement.name == "cvt") return decode_cvt(statement);
  if (statement.name != "selp") return false;
  return statement.emit_plain(lanewise<u64, u64, u64, u64>([](u64 a, u64 b, u64 first) {
                                return (first & 1U) != 0 ? a : b;
                              }),
                              Class::move);
}

}  // namespace gpusim
