#pragma once

// A functor's `state_size` counts only as a constant, and beside `branch_free`.

#include <costate/dynamics/fields/row_arguments.hpp>
#include <costate/errors.hpp>

namespace costate::detail {

template <class F>
concept NamesStateSize = requires { &F::state_size; } || FixedSize<F>;

/// Refuses a `state_size` that is not `columns`, or that would be ignored.
template <class F>
void check_state_size([[maybe_unused]] int columns) {
  if constexpr (FixedSize<F>) {
    require(columns == F::state_size, "y0 has ", columns,
            " columns, but the dynamics declare a state_size of ", +F::state_size, ".");
  }
  require(!NamesStateSize<F> || (FixedSize<F> && BranchFree<F>),
          "The dynamics have a state_size that would be ignored. It takes effect only as `static "
          "constexpr int state_size`, beside `static constexpr bool branch_free = true`. Declare "
          "both, or give the member another name.");
}

}  // namespace costate::detail
