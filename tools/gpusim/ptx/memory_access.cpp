// Loads, stores, atomics and fences, and the checks on a thread's every access.

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

using u64 = std::uint64_t;

constexpr Address window_of(Address address) { return address >> window_shift << window_shift; }

std::byte* private_bytes(const Warp& warp, unsigned lane, Address address, std::size_t bytes) {
  Block& block = *warp.block;
  const bool local = window_of(address) == local_window;
  const Address offset = address - window_of(address);
  if (offset + bytes > (local ? block.local_bytes : block.parameters.size())) {
    fault("out of bounds", bytes, " bytes at offset ", hex(offset), " of ",
          local ? "local memory" : "the kernel's parameters");
  }
  return (local ? warp.local + lane * block.local_bytes : block.parameters.data()) + offset;
}

[[gnu::always_inline]] inline Region& region_of(Block& block, Address address, std::size_t bytes) {
  if (block.recent != nullptr && block.recent->holds(address, bytes)) return *block.recent;
  if (window_of(address) != shared_window)
    return *(block.recent = &the<Memory>().reach(address, bytes, block.device));
  const Address index = ((address - shared_window) >> shared_shift) - 1;
  if (index >= block.shared.size() || !block.shared[index].holds(address, bytes)) {
    fault("out of bounds", bytes, " bytes at ", hex(address), ", outside every shared variable");
  }
  return *(block.recent = &block.shared[index]);
}

bool is_private(Address address) {
  return window_of(address) == local_window || window_of(address) == parameter_window;
}

std::uint16_t who(const Warp& warp, unsigned lane, bool is_strong) {
  return static_cast<std::uint16_t>((warp.first_thread + lane) | (is_strong ? strong : 0));
}

void count(const Warp& warp, const Instruction& instruction, Register base, Mask mask,
           std::size_t bytes) {
  if (!warp.block->count_transactions) return;
  std::vector<Address> addresses;
  for_lanes(mask, [&](unsigned lane) {
    addresses.push_back(warp.address(instruction, base, lane, bytes));
  });
  warp.count_transactions(addresses, bytes, instruction.space == Space::shared);
}

/// Registers: the values, then the address.
template <class T, std::size_t Count>
[[gnu::flatten]] void load(Warp& warp, const Instruction& instruction, Mask mask) {
  const std::vector<Register>& r = instruction.registers;
  count(warp, instruction, r[Count], mask, Count * sizeof(T));
  if (instruction.strong) the<RaceDetector>().acquire();
  for_lanes(mask, [&](unsigned lane) {
    std::array<T, Count> values;
    warp.load(lane, warp.address(instruction, r[Count], lane, sizeof values), values.data(),
              sizeof values, instruction.strong);
    for (std::size_t i = 0; i < Count; ++i) warp[r[i]][lane] = to_bits(values[i]);
  });
}

/// Registers: the address, then the values.
template <class T, std::size_t Count>
void store(Warp& warp, const Instruction& instruction, Mask mask) {
  const std::vector<Register>& r = instruction.registers;
  count(warp, instruction, r[0], mask, Count * sizeof(T));
  for_lanes(mask, [&](unsigned lane) {
    std::array<T, Count> values;
    for (std::size_t i = 0; i < Count; ++i) values[i] = from_bits<T>(warp[r[i + 1]][lane]);
    warp.store(lane, warp.address(instruction, r[0], lane, sizeof values), values.data(),
               sizeof values, instruction.strong);
  });
}

template <class T>
Handler transfer(bool is_load, std::size_t count) {
  if (count == 1) return is_load ? load<T, 1> : store<T, 1>;
  if (count == 2) return is_load ? load<T, 2> : store<T, 2>;
  return is_load ? load<T, 4> : store<T, 4>;
}

Handler transfer(std::string_view type, bool is_load, std::size_t count) {
  if (type_size(type) == 1)
    return type == "s8" ? transfer<std::int8_t>(is_load, count)
                        : transfer<std::uint8_t>(is_load, count);
  const std::string bits = type.starts_with('f') ? text('b', type.substr(1)) : std::string(type);
  return for_integer(bits, [&]<class T>(T) { return transfer<T>(is_load, count); });
}

enum Atomic : std::uint8_t {
  add,
  min,
  max,
  exchange,
  compare_and_swap,
  increment,
  decrement,
  bit_and,
  bit_or,
  bit_xor
};

template <class T>
T combine(int operation, T old, T b, T c) {
  switch (operation) {
    case add:
      return static_cast<T>(old + b);
    case min:
      return std::min(old, b);
    case max:
      return std::max(old, b);
    case exchange:
      return b;
    case compare_and_swap:
      return old == b ? c : old;
    case increment:
      return old >= b ? T{0} : static_cast<T>(old + 1);
    case decrement:
      return old == 0 || old > b ? b : static_cast<T>(old - 1);
    case bit_and:
      return from_bits<T>(to_bits(old) & to_bits(b));
    case bit_or:
      return from_bits<T>(to_bits(old) | to_bits(b));
    default:
      return from_bits<T>(to_bits(old) ^ to_bits(b));
  }
}

/// Registers: the old value, the address, and one or two operands.
template <class T>
void atomic(Warp& warp, const Instruction& instruction, Mask mask) {
  const std::vector<Register>& r = instruction.registers;
  count(warp, instruction, r[1], mask, sizeof(T));
  the<RaceDetector>().acquire();
  for_lanes(mask, [&](unsigned lane) {
    const Address address = warp.address(instruction, r[1], lane, sizeof(T));
    T old;
    warp.load(lane, address, &old, sizeof old, true);
    const T result = combine(instruction.mode, old, from_bits<T>(warp[r[2]][lane]),
                             from_bits<T>(warp[r.back()][lane]));
    warp.store(lane, address, &result, sizeof result, true);
    warp[r[0]][lane] = to_bits(old);
  });
}

/// Takes the scope, and emits a fence of that reach if `releases`.
void take_scope(Statement& statement, bool releases, Class type = Class::uncounted) {
  const bool whole_device = statement.take_one_of({"cta", "gpu", "gl", "sys"}) != 0;
  if (!releases) return;
  statement
      .emit([](Warp& /*warp*/, const Instruction& instruction,
               Mask /*mask*/) { the<RaceDetector>().fence(instruction.mode != 0); },
            {}, type)
      .mode = whole_device ? 1 : 0;
}

bool decode_access(Statement& statement) {
  const std::string_view name = statement.name;
  statement.take_space();
  const int order = statement.take_one_of({"volatile", "relaxed", "acquire", "release", "acq_rel"});
  take_scope(statement, order >= 3);
  statement.common.strong = order >= 0;
  if (name == "red") statement.operands.insert(statement.operands.begin(), Operand{{sink}});
  statement.common.offset = statement.operands.at(name == "st" ? 0 : 1).offset;
  if (name == "atom" || name == "red") {
    statement.common.mode = statement.take_one_of(
        {"add", "min", "max", "exch", "cas", "inc", "dec", "and", "or", "xor"});
    if (statement.common.mode == compare_and_swap) statement.strengthen_first_guess();
    return statement.common.mode >= 0 &&
           statement.emit_plain(for_number(statement.type(), []<class T>(T) { return atomic<T>; }),
                                Class::atomic);
  }
  statement.take("nc");
  statement.take_one_of({"weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  statement.take_one_of({"v2", "v4"});
  constexpr std::array classes{Class::global, Class::global, Class::shared, Class::local};
  return statement.emit_plain(
      transfer(statement.type(), name != "st", statement.all_registers().size() - 1),
      classes.at(static_cast<std::size_t>(statement.common.space)));
}

}  // namespace

Address Warp::address(const Instruction& instruction, Register base, unsigned lane,
                      std::size_t alignment) const {
  block->thread = first_thread + lane;
  Address address = (*this)[base][lane] + static_cast<Address>(instruction.offset);
  if (instruction.space == Space::shared)
    address = shared_window + static_cast<std::uint32_t>(address);
  if ((address & (alignment - 1)) != 0)
    fault("misaligned access", hex(address), " is not a multiple of ", alignment);
  if ((instruction.space == Space::global && window_of(address) != 0) ||
      (instruction.space == Space::local && !is_private(address))) {
    fault("out of bounds", hex(address), " is not in the space that the instruction names");
  }
  return address;
}

void Warp::load(unsigned lane, Address address, void* to, std::size_t bytes, bool is_strong) const {
  if (is_private(address))
    return void(std::memcpy(to, private_bytes(*this, lane, address, bytes), bytes));
  region_of(*block, address, bytes).load(address, to, bytes, who(*this, lane, is_strong));
}

void Warp::store(unsigned lane, Address address, const void* from, std::size_t bytes,
                 bool is_strong) const {
  if (window_of(address) == parameter_window)
    fault("out of bounds", "a write to the kernel's parameters");
  if (is_private(address))
    return void(std::memcpy(private_bytes(*this, lane, address, bytes), from, bytes));
  region_of(*block, address, bytes).store(address, from, bytes, who(*this, lane, is_strong));
}

// Global memory moves in sectors of 32 bytes. Shared memory has 32 banks of 4-byte words; a pass
// serves one word of each, and a conflict is a pass beyond the fewest that the words could take.
void Warp::count_transactions(const std::vector<Address>& addresses, std::size_t bytes,
                              bool names_shared) const {
  std::vector<Address> sectors;
  std::vector<Address> words;
  for (const Address address : addresses) {
    if (window_of(address) == 0) sectors.push_back(address / 32);
    for (Address at = 0; window_of(address) == shared_window && at < bytes; at += 4)
      words.push_back((address + at) / 4);
  }
  for (std::vector<Address>* list : {&sectors, &words}) {
    std::ranges::sort(*list);
    list->erase(std::unique(list->begin(), list->end()), list->end());
  }
  std::array<std::size_t, warp_size> passes{};
  for (const Address word : words) ++passes.at(word % warp_size);
  block->counts->global_sectors += sectors.size();
  (names_shared ? block->counts->bank_conflicts : block->counts->generic_bank_conflicts) +=
      std::ranges::max(passes) - (words.size() + warp_size - 1) / warp_size;
}

Handler local_copy_handler() {
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto bytes = static_cast<std::size_t>(instruction.offset);
    for_lanes(mask, [&](unsigned lane) {
      warp.load(lane, warp[instruction.registers[1]][lane],
                private_bytes(warp, lane, warp[instruction.registers[0]][lane], bytes), bytes);
    });
  };
}

bool decode_memory(Statement& statement) {
  const std::string_view name = statement.name;
  if (name == "ld" || name == "ldu" || name == "st" || name == "atom" || name == "red")
    return decode_access(statement);
  if (name == "membar" || name == "fence") {
    statement.take_one_of({"sc", "acq_rel", "acquire", "release"});
    take_scope(statement, true, Class::barrier);
    return true;
  }
  if (name == "prefetch" || name == "nanosleep") {  // They change only how long things take.
    statement.take_space();
    statement.take_one_of({"L1", "L2"});
    return true;
  }
  if (name != "cvta" && name != "isspacep") return false;
  statement.take_space();
  if (name == "isspacep") {
    constexpr std::array windows{Address{0}, Address{0}, shared_window, local_window};
    statement.operands.push_back(
        {{statement.constant(windows.at(static_cast<std::size_t>(statement.common.space)))}});
    return statement.emit_plain(
        lanewise<bool, u64, u64>([](u64 a, u64 window) { return window_of(a) == window; }),
        Class::move);
  }
  // Only shared addresses differ from their generic form.
  const bool from_generic = statement.take("to");
  if (statement.common.space != Space::shared)
    return statement.emit_plain(copy_handler(), Class::move);
  return statement.emit_plain(
      from_generic ? lanewise<u64, u64>([](u64 a) { return a - shared_window; })
                   : lanewise<u64, std::uint32_t>([](u64 a) { return a + shared_window; }),
      Class::move);
}

}  // namespace gpusim
