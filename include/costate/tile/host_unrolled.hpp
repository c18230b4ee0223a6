#pragma once

#include <costate/config.hpp>

namespace costate::detail {

/// body(0), ..., body(Count - 1), for a body that nvcc would not let `unrolled` call.
template <int Count, class Body>
COSTATE_INLINE void host_unrolled([[maybe_unused]] const Body& body) {
  if constexpr (Count > 0) {
    host_unrolled<Count - 1>(body);
    body(Count - 1);
  }
}

}  // namespace costate::detail
