#pragma once

#include <cstdint>

namespace costate {

/// How a gradient is computed. docs/gradients.md compares them.
enum class Adjoint : std::uint8_t {
  automatic,     ///< `checkpointed` for adaptive steps, `discrete` for fixed ones.
  checkpointed,  ///< Solves the adjoint equation, restoring the state at every forward step.
  backsolve,     ///< Solves the adjoint equation and the state backward; keeps no checkpoints.
  discrete,      ///< Differentiates the steps that were taken, exactly.
};

}  // namespace costate
