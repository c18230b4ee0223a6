#pragma once

#include <costate/errors.hpp>

#include <array>
#include <string>
#include <string_view>

namespace costate::detail {

/// The enumerator whose position in `names` is that of `name`.
template <class Enum, std::size_t Count>
Enum parse_name(std::string_view name, const std::array<const char*, Count>& names,
                const char* what) {
  std::string known;
  for (std::size_t i = 0; i < Count; ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
    known += message(i == 0 ? "" : ", ", names[i]);
  }
  throw UsageError(message("'", name, "' is not ", what, ". Choose from ", known, "."));
}

}  // namespace costate::detail
