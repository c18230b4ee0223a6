#pragma once

#include <costate/dynamics/traits.hpp>

#include <cstdint>
#include <span>

namespace costate::detail {

/// Where a matrix that layers multiply by lies among the parameters.
struct MatrixPlace {
  int offset;
  int rows;
  int columns;
  int stride;
};

/// What a device needs to know of a model in order to cut its batch and choose its kernels.
struct Workload {
  int cpu_tile_rows = 32;
  std::span<const MatrixPlace> matrices = {};  // None for a functor.
  int parts = 1;
  int scalar_bytes = 0;
  Traits traits = {};
  int gpu_tile_rows = 0;  // 0 to go by the batch's size.
  int widest_factor = 0;  // That of a LayerPlan, once the job is bound.
  int chain_depth = 0;    // The layers of each Mlp, if the model has nothing else and no dropout.
  bool differentiable = true;
  bool plans_from_values = false;  // The host works something out from the weights for each call.

  template <class T>
  [[nodiscard]] Workload in(Traits of_dynamics) const {
    Workload result = *this;
    result.scalar_bytes = sizeof(T);
    result.traits = of_dynamics;
    result.plans_from_values = plans_from_values || of_dynamics.stacked;
    return result;
  }
};

}  // namespace costate::detail
