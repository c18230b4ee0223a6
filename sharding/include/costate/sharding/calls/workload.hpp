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

  template <class T>
  [[nodiscard]] Workload in(Traits of_dynamics) const {
    return {cpu_tile_rows, matrices, parts, sizeof(T), of_dynamics, gpu_tile_rows};
  }
};

}  // namespace costate::detail
