#pragma once

#include <cstdint>
#include <span>

namespace costate::detail {

/// What the type of some dynamics says about how they can run.
struct Traits {
  bool network = false;
  bool uses_eigen = false;
  bool float_only = false;
  bool streamed = false;  // On a GPU, the host must drive them.
  bool lock_step = false;
  bool piecewise = false;
  bool hand_written = false;
  bool fixed_size = false;  // Only of a functor that stands alone.

  friend constexpr Traits operator|(Traits a, Traits b) {
    return {a.network || b.network,          a.uses_eigen || b.uses_eigen,
            a.float_only || b.float_only,    a.streamed || b.streamed,
            a.lock_step || b.lock_step,      a.piecewise || b.piecewise,
            a.hand_written || b.hand_written};
  }
};

// Each trait alone, to be joined by |.
inline constexpr Traits network_traits{.network = true};
inline constexpr Traits float_traits{.float_only = true};
inline constexpr Traits streamed_traits{.streamed = true};
inline constexpr Traits lock_step_traits{.streamed = true, .lock_step = true};
inline constexpr Traits piecewise_traits{.piecewise = true};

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

  template <class T>
  [[nodiscard]] Workload in(Traits of_dynamics) const {
    return {cpu_tile_rows, matrices, parts, sizeof(T), of_dynamics, gpu_tile_rows};
  }
};

}  // namespace costate::detail
