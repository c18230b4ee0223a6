// Integer, bit and predicate instructions, as the PTX ISA defines them.

#include <limits>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
__extension__ using Signed128 = __int128;
__extension__ using Unsigned128 = unsigned __int128;

template <class T>
constexpr u32 bits = 8 * sizeof(T);

/// The whole product, which is twice as wide as T.
template <class T>
auto product(T a, T b) {
  if constexpr (sizeof(T) == 8) {
    return std::conditional_t<std::is_signed_v<T>, Signed128, Unsigned128>{a} * b;
  } else {
    return std::conditional_t<std::is_signed_v<T>, std::int64_t, u64>{a} * b;
  }
}

u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

template <class T>
Handler arithmetic(std::string_view name) {
  if (name == "add") return lanewise<T, u64, u64>(std::plus<>{});
  if (name == "sub") return lanewise<T, u64, u64>(std::minus<>{});
  if (name == "neg") return lanewise<T, u64>(std::negate<>{});
  if (name == "abs") return lanewise<T, T>([](T a) { return a > 0 ? to_bits(a) : -to_bits(a); });
  if (name == "min") return lanewise<T, T, T>([](T a, T b) { return std::min(a, b); });
  if (name == "max") return lanewise<T, T, T>([](T a, T b) { return std::max(a, b); });
  // Division by zero gives an unspecified value, and no trap.
  if (name == "div")
    return lanewise<T, T, T>([](T a, T b) { return b == 0 ? -1 : Signed128{a} / b; });
  if (name == "rem")
    return lanewise<T, T, T>([](T a, T b) { return b == 0 ? -1 : Signed128{a} % b; });
  if (name == "sad")
    return lanewise<T, T, T, u64>(
        [](T a, T b, u64 c) { return c + to_bits(std::max(a, b)) - to_bits(std::min(a, b)); });
  return nullptr;
}

template <class T>
Handler bitwise(std::string_view name) {
  using U = std::make_unsigned_t<T>;
  if (name == "not") return lanewise<T, u64>(std::bit_not<>{});
  if (name == "cnot") return lanewise<T, T>([](T a) { return a == 0; });
  if (name == "shl")
    return lanewise<T, u64, u32>([](u64 a, u32 by) { return by >= bits<T> ? 0 : a << by; });
  if (name == "shr")
    return lanewise<T, T, u32>([](T a, u32 by) { return Signed128{a} >> std::min(by, bits<T>); });
  if (name == "popc") return lanewise<u32, U>([](U a) { return std::popcount(a); });
  if (name == "clz") return lanewise<u32, U>([](U a) { return std::countl_zero(a); });
  if (name == "brev") {
    return lanewise<U, u64>([](u64 a) {
      u64 reversed = 0;
      for (u32 i = 0; i < bits<T>; ++i) reversed = reversed << 1U | (a >> i & 1U);
      return reversed;
    });
  }
  if (name == "bfe") {
    return lanewise<T, T, std::uint8_t, std::uint8_t>([](T a, u32 position, u32 length) {
      const u64 field =
          static_cast<u64>(Signed128{a} >> std::min(position, bits<T>)) & low_bits(length);
      const bool negative =
          std::is_signed_v<T> && length > 0 && (field >> (std::min(length, 64U) - 1) & 1U) != 0;
      return negative ? field | ~low_bits(length) : field;
    });
  }
  if (name == "bfi") {
    return lanewise<T, u64, u64, std::uint8_t, std::uint8_t>(
        [](u64 a, u64 b, u32 position, u32 length) {
          return position >= 64
                     ? b
                     : (b & ~(low_bits(length) << position)) | (a & low_bits(length)) << position;
        });
  }
  return nullptr;
}

template <class T>
Handler find_bit(bool as_shift) {
  static constexpr auto highest = [](T a) {
    return static_cast<u32>(
               std::bit_width(static_cast<std::make_unsigned_t<T>>(std::cmp_less(a, 0) ? ~a : a))) -
           1;
  };
  if (!as_shift) return lanewise<u32, T>(highest);
  return lanewise<u32, T>([](T a) { return highest(a) == ~0U ? ~0U : bits<T> - 1 - highest(a); });
}

/// `part` is 0 for .lo, 1 for .hi and 2 for .wide. The last operand is added.
template <class T>
Handler multiply_add(int part) {
  if (part == 0) return lanewise<T, u64, u64, u64>([](u64 a, u64 b, u64 c) { return a * b + c; });
  if (part == 1)
    return lanewise<T, T, T, u64>(
        [](T a, T b, u64 c) { return static_cast<u64>(product(a, b) >> bits<T>) + c; });
  return part == 2 ? lanewise<u64, T, T, u64>(
                         [](T a, T b, u64 c) { return static_cast<u64>(product(a, b)) + c; })
                   : nullptr;
}

/// Registers: result, a, b, carry in, carry out.
template <class T>
void add_with_carry(Warp& warp, const Instruction& instruction, Mask mask) {
  const std::vector<Register>& r = instruction.registers;
  for_lanes(mask, [&](unsigned lane) {
    const Signed128 a = from_bits<std::make_unsigned_t<T>>(warp[r[1]][lane]);
    const Signed128 b =
        Signed128{from_bits<std::make_unsigned_t<T>>(warp[r[2]][lane])} + warp[r[3]][lane];
    const Signed128 result = instruction.mode != 0 ? a - b : a + b;
    warp[r[0]][lane] = to_bits(static_cast<T>(result));
    warp[r[4]][lane] = (result >> bits<T>) != 0 ? 1 : 0;
  });
}

bool decode_multiply(Statement& statement, Register result, Register addend, Class type) {
  const int part = statement.take_one_of({"lo", "hi", "wide"});
  const Handler handler =
      for_integer(statement.type(), [&]<class T>(T) { return multiply_add<T>(part); });
  statement.emit(handler, {result, statement.at(1), statement.at(2), addend}, type);
  return handler != nullptr;
}

bool decode_carry(Statement& statement, bool carry_out) {
  const std::string_view name = statement.name;
  Register a = statement.at(1);
  if (name.starts_with("mad")) {
    a = statement.temporary();
    if (!decode_multiply(statement, a, statement.constant(0), Class::uncounted)) return false;
  }
  const Handler handler =
      for_integer(statement.type(), []<class T>(T) { return add_with_carry<T>; });
  const Register carry_in = name.ends_with('c') ? carry : statement.constant(0);
  statement
      .emit(handler,
            {statement.at(0), a, statement.at(statement.operands.size() - 1), carry_in,
             carry_out ? carry : sink},
            Class::integer)
      .mode = name.starts_with("sub") ? 1 : 0;
  return handler != nullptr;
}

Handler funnel_shift(Statement& statement) {
  const bool left = statement.take_one_of({"l", "r"}) == 0;
  const Register amount = statement.temporary();
  statement.emit(statement.take_one_of({"clamp", "wrap"}) == 0
                     ? lanewise<u32, u32>([](u32 by) { return std::min(by, 32U); })
                     : lanewise<u32, u32>([](u32 by) { return by & 31U; }),
                 {amount, statement.at(3)});
  statement.operands[3].registers = {amount};
  if (left)
    return lanewise<u32, u32, u32, u32>(
        [](u64 low, u64 high, u32 by) { return (high << 32U | low) << by >> 32U; });
  return lanewise<u32, u32, u32, u32>(
      [](u64 low, u64 high, u32 by) { return (high << 32U | low) >> by; });
}

Handler untyped(Statement& statement) {
  const std::string_view name = statement.name;
  if (name == "and") return lanewise<u64, u64, u64>(std::bit_and<>{});
  if (name == "or") return lanewise<u64, u64, u64>(std::bit_or<>{});
  if (name == "xor") return lanewise<u64, u64, u64>(std::bit_xor<>{});
  if (name == "not" && statement.type() == "pred") return not_handler();
  if (name == "shf") return funnel_shift(statement);
  if (name == "mul24" && statement.take("lo")) {
    if (statement.type() == "u32")
      return lanewise<u32, u32, u32>(
          [](u32 a, u32 b) { return (a & 0xFFFFFFU) * (b & 0xFFFFFFU); });
    return lanewise<u32, int, int>(
        [](int a, int b) { return std::int64_t{a << 8 >> 8} * (b << 8 >> 8); });
  }
  if (name == "bmsk" && statement.take("clamp")) {
    return lanewise<u32, u32, u32>([](u32 position, u32 width) {
      return low_bits(std::min(width, 32U)) << std::min(position, 32U);
    });
  }
  if (name == "prmt") {
    return lanewise<u32, u32, u32, u32>([](u64 a, u64 b, u32 selectors) {
      u32 result = 0;
      for (u32 i = 0; i < 4; ++i, selectors >>= 4U) {
        const auto byte = static_cast<std::uint8_t>((b << 32U | a) >> 8 * (selectors & 7U));
        result |= ((selectors & 8U) != 0 ? (byte >> 7U) * 0xFFU : u32{byte}) << 8 * i;
      }
      return result;
    });
  }
  if (name == "lop3") {
    return lanewise<u32, u32, u32, u32, u32>([](u32 a, u32 b, u32 c, u32 table) {
      u32 result = 0;
      for (u32 bit = 0; bit < 32; ++bit)
        result |= (table >> ((a >> bit & 1U) * 4 + (b >> bit & 1U) * 2 + (c >> bit & 1U)) & 1U)
                  << bit;
      return result;
    });
  }
  return nullptr;
}

}  // namespace

Handler not_handler() {
  return lanewise<bool, u64>([](u64 a) { return (a & 1U) == 0; });
}

bool decode_integer(Statement& statement) {
  const std::string_view name = statement.name;
  const bool carry_out = statement.take("cc");
  if (carry_out || name == "addc" || name == "subc" || name == "madc")
    return decode_carry(statement, carry_out);
  if (name == "mul" || name == "mad") {
    return decode_multiply(statement, statement.at(0),
                           name == "mad" ? statement.at(3) : statement.constant(0), Class::integer);
  }
  Handler handler = untyped(statement);
  if (handler == nullptr) {
    handler = for_integer(statement.type(), [&]<class T>(T) {
      if (name == "bfind") return find_bit<T>(statement.take("shiftamt"));
      const Handler found = arithmetic<T>(name);
      return found != nullptr ? found : bitwise<T>(name);
    });
  }
  return statement.emit_plain(handler, Class::integer);
}

}  // namespace gpusim
