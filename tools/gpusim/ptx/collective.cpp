// Instructions that several threads carry out together. The executor gathers the threads.

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

using u32 = std::uint32_t;

Mask members(Warp& warp, const Instruction& instruction, unsigned lane) {
  return static_cast<Mask>(warp[instruction.registers.back()][lane]) & warp.live;
}

enum Shuffle : std::uint8_t { up, down, butterfly, by_index };

/// Registers: result, whether the source was in range, value, b, c, members.
void shuffle(Warp& warp, const Instruction& instruction, Mask mask) {
  const std::vector<Register>& r = instruction.registers;
  const Lanes values = warp[r[2]];
  for_lanes(mask, [&](unsigned lane) {
    const auto self = static_cast<int>(lane);
    const auto b = static_cast<int>(warp[r[3]][lane] & 31U);
    const auto segment = static_cast<int>(warp[r[4]][lane] >> 8U & 31U);
    const int bound = (self & segment) | (static_cast<int>(warp[r[4]][lane] & 31U) & ~segment);
    const int source =
        std::array{self - b, self + b, self ^ b, (self & segment) | (b & ~segment)}.at(
            static_cast<std::size_t>(instruction.mode));
    const bool in_range = instruction.mode == up ? source >= bound : source <= bound;
    const auto from = static_cast<unsigned>(in_range ? source : self);
    // A lane that takes no part gives an undefined value. This one is NaN, or a conspicuous
    // integer.
    warp[r[0]][lane] =
        (members(warp, instruction, lane) >> from & 1U) != 0 ? values.at(from) : 0x7FFFDEAD;
    warp[r[1]][lane] = in_range ? 1 : 0;
  });
}

/// Registers: result, value, members. `F` gets a lane's value and those of its members.
template <class F>
Handler across_members(F /*function*/) {
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    const Lanes values = warp[instruction.registers[1]];
    for_lanes(mask, [&](unsigned lane) {
      warp[instruction.registers[0]][lane] =
          F{}(instruction.mode, values, members(warp, instruction, lane), lane);
    });
  };
}

u32 vote(int mode, const Lanes& values, Mask group) {
  Mask ballot = 0;
  for_lanes(group, [&](unsigned lane) { ballot |= static_cast<Mask>(values[lane] & 1U) << lane; });
  return mode == 0
             ? ballot
             : u32{std::array{ballot == group, ballot != 0, ballot == 0 || ballot == group}.at(
                   static_cast<std::size_t>(mode - 1))};
}

template <class T>
Handler reduce() {
  return across_members([](int mode, const Lanes& values, Mask group, unsigned lane) {
    T result = from_bits<T>(values[lane]);
    for_lanes(group & ~(1U << lane), [&](unsigned other) {
      const T value = from_bits<T>(values[other]);
      result = std::array<T, 6>{static_cast<T>(to_bits(result) + to_bits(value)),
                                std::min(result, value),
                                std::max(result, value),
                                result & value,
                                result | value,
                                result ^ value}
                   .at(static_cast<std::size_t>(mode));
    });
    return to_bits(result);
  });
}

template <class T>
Handler match_any() {
  return across_members([](int /*mode*/, const Lanes& values, Mask group, unsigned lane) {
    Mask same = 0;
    for_lanes(group, [&](unsigned other) {
      same |= Mask{from_bits<T>(values[other]) == from_bits<T>(values[lane])} << other;
    });
    return same;
  });
}

Handler warp_handler(Statement& statement) {
  int& mode = statement.common.mode;
  if (statement.name == "shfl") {
    mode = statement.take_one_of({"up", "down", "bfly", "idx"});
    statement.operands.at(0).registers.resize(2, sink);
    return shuffle;
  }
  if (statement.name == "vote") {
    mode = statement.take_one_of({"ballot", "all", "any", "uni"});
    return across_members([](int kind, const Lanes& values, Mask group, unsigned /*lane*/) {
      return vote(kind, values, group);
    });
  }
  if (statement.name == "redux") {
    mode = statement.take_one_of({"add", "min", "max", "and", "or", "xor"});
    return statement.type() == "s32" ? reduce<std::int32_t>() : reduce<u32>();
  }
  mode = statement.take_one_of({"any"});
  return statement.type() == "b32" ? match_any<u32>() : match_any<std::uint64_t>();
}

/// Registers: result, barrier, predicate. `mode` is 0 for none, then popc, and, or.
bool decode_barrier(Statement& statement) {
  statement.take("cta");
  statement.take("aligned");
  if (statement.take("warp") && statement.take("sync")) {
    statement.common.flow = Flow::warp_sync;
    return statement.emit_plain(
        [](Warp& warp, const Instruction& instruction, Mask mask) {
          for_lanes(mask, [&](unsigned lane) {
            the<RaceDetector>().warp_barrier(
                warp.first_thread + lane, static_cast<Mask>(warp[instruction.registers[0]][lane]));
          });
        },
        Class::barrier);
  }
  std::vector<Register> r = statement.all_registers();
  if (statement.take("red")) {
    statement.common.mode = 1 + statement.take_one_of({"popc", "and", "or"});
  } else if (statement.take("sync")) {
    r.insert(r.begin(), sink);
    r.push_back(always);
  }
  if (r.size() != 3) return false;  // A barrier for only some of the block's threads.
  statement.emit(nullptr, r, Class::barrier).flow = Flow::barrier;
  return true;
}

}  // namespace

bool decode_collective(Statement& statement) {
  const std::string_view name = statement.name;
  if (name == "bar" || name == "barrier") return decode_barrier(statement);
  if (name == "trap") {
    return statement.emit_plain([](Warp& /*warp*/, const Instruction& /*instruction*/,
                                   Mask /*mask*/) { fault("trap", "the kernel trapped"); },
                                Class::control);
  }
  if (name == "activemask") {
    return statement.emit_plain(
        [](Warp& warp, const Instruction& instruction, Mask mask) {
          for_lanes(mask, [&](unsigned lane) { warp[instruction.registers[0]][lane] = mask; });
        },
        Class::warp);
  }
  if (name != "shfl" && name != "vote" && name != "redux" && name != "match") return false;
  statement.common.flow = Flow::warp_sync;
  const Handler handler = warp_handler(statement);
  return statement.take("sync") && statement.common.mode >= 0 &&
         statement.emit_plain(handler, Class::warp);
}

}  // namespace gpusim
