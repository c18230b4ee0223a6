#pragma once

#include <costate/solvers/methods.hpp>

#include <array>

namespace costate::program {

/// In the order of the enumerators.
inline constexpr std::array adjoint_names{"automatic", "checkpointed", "backsolve", "discrete"};

/// A method that cannot adapt gets 64 evaluations a block.
inline int default_steps(const Tableau& method) {
  return method.embedded_order > 0 ? 0 : 64 / method.stages;
}

}  // namespace costate::program
