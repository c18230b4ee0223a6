// The device's printf and assert.

#include <cstdio>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

template <class T>
T read(const Warp& warp, unsigned lane, Address address) {
  T value;
  warp.load(lane, address, &value, sizeof value);
  return value;
}

std::string read_string(const Warp& warp, unsigned lane, Address address) {
  std::string result;
  for (char letter = 0; (letter = read<char>(warp, lane, address)) != 0; ++address)
    result += letter;
  return result;
}

/// The arguments lie in one buffer, each at its own alignment.
void print(const Warp& warp, unsigned lane, const std::string& format, Address arguments) {
  const auto next = [&]<class T>(T) {
    arguments = (arguments + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    return read<T>(warp, lane, arguments - sizeof(T));
  };
  for (std::size_t at = 0; at < format.size(); ++at) {
    const std::size_t end =
        format[at] == '%' ? format.find_first_of("diouxXcpsfFeEgGaA%", at + 1) : at;
    const std::string field = format.substr(at, end - at + 1);
    if (end == std::string::npos || field.find('*', 1) != std::string::npos)
      unsupported("the format ", format);
    if (end == at || field.back() == '%') {
      static_cast<void>(std::putchar(field.back()));
    } else if (field.back() == 's') {
      std::printf(field.c_str(), read_string(warp, lane, next(Address{})).c_str());
    } else if (std::string_view("fFeEgGaA").find(field.back()) != std::string_view::npos) {
      std::printf(field.c_str(), next(double{}));
    } else if (field.find_first_of("lzp") != std::string::npos) {
      std::printf(field.c_str(), next(std::uint64_t{}));
    } else {
      std::printf(field.c_str(), next(int{}));
    }
    at = end;
  }
}

template <class T>
T argument(const Warp& warp, const Instruction& instruction, unsigned lane, std::size_t index) {
  warp.block->thread = warp.first_thread + lane;
  return read<T>(warp, lane, warp[instruction.registers.at(index)][lane]);
}

void device_printf(Warp& warp, const Instruction& instruction, Mask mask) {
  for_lanes(mask, [&](unsigned lane) {
    print(warp, lane, read_string(warp, lane, argument<Address>(warp, instruction, lane, 0)),
          argument<Address>(warp, instruction, lane, 1));
  });
}

void assertion_failed(Warp& warp, const Instruction& instruction, Mask mask) {
  const auto lane = static_cast<unsigned>(std::countr_zero(mask));
  fault("failed assertion", read_string(warp, lane, argument<Address>(warp, instruction, lane, 0)),
        ", at ", read_string(warp, lane, argument<Address>(warp, instruction, lane, 1)), ":",
        argument<unsigned>(warp, instruction, lane, 2));
}

}  // namespace

Handler system_call(std::string_view name) {
  if (name == "vprintf") return device_printf;
  return name == "__assertfail" ? assertion_failed : nullptr;
}

}  // namespace gpusim
