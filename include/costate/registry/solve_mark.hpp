#pragma once

#include <cstdint>
#include <utility>

namespace costate::detail {

/// While it lives, this thread runs a user's functors on a copy of one registry's values. A
/// functor that read the registry itself would get a number that the gradient knows nothing of.
class SolveMark {
 public:
  explicit SolveMark(std::uint32_t registry) : outer_(std::exchange(marked(), registry)) {}
  SolveMark(const SolveMark&) = delete;
  SolveMark& operator=(const SolveMark&) = delete;
  ~SolveMark() { marked() = outer_; }

  static bool is_on(std::uint32_t registry) { return marked() == registry; }

 private:
  static std::uint32_t& marked() {
    thread_local std::uint32_t registry = 0;  // No registry has an even number.
    return registry;
  }

  std::uint32_t outer_;
};

}  // namespace costate::detail
