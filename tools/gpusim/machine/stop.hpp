#pragma once

// Programs may ignore error codes, so a fault ends the process.

#include <cstdint>
#include <functional>
#include <sstream>
#include <string>

namespace gpusim {

inline constexpr int fault_status = 86;
inline constexpr int unsupported_status = 87;

/// The one object of a type. It is never destroyed, because CUDA calls come before and after main.
template <class T>
T& the() {
  static T* const object = new T;
  return *object;
}

/// Describes what is running, for the message of a fault.
struct Whereabouts {
  std::function<std::string()> describe;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

inline std::string hex(std::uint64_t address) { return text("0x", std::hex, address); }

[[noreturn]] void stop(int status, const std::string& message);

template <class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fault(const char* kind, const Parts&... parts) {
  stop(fault_status, text("fault: ", kind, ": ", parts...));
}

template <class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void unsupported(const Parts&... parts) {
  stop(unsupported_status, text("unsupported: ", parts...));
}

}  // namespace gpusim
