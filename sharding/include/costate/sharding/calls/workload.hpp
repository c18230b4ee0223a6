#pragma once

#include <cstdint>
#include <span>

namespace costate::detail {

/// What the type of some dynamics says about how they can run.
struct Nature {
  bool network = false;
  bool uses_eigen = false;
  bool float_only = false;
  bool streamed = false;  // On a GPU, the host must drive them.
  bool lock_step = false;
  bool legged = false;
  bool hand_written = false;
  bool sprints = false;  // Only of a functor that stands alone.

  friend constexpr Nature operator|(Nature a, Nature b) {
    return {a.network || b.network,          a.uses_eigen || b.uses_eigen,
            a.float_only || b.float_only,    a.streamed || b.streamed,
            a.lock_step || b.lock_step,      a.legged || b.legged,
            a.hand_written || b.hand_written};
  }
};

// Each trait alone, to be joined by |.
inline constexpr Nature network_nature{.network = true};
inline constexpr Nature float_nature{.float_only = true};
inline constexpr Nature streamed_nature{.streamed = true};
inline constexpr Nature lock_step_nature{.streamed = true, .lock_step = true};
inline constexpr Nature legged_nature{.legged = true};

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
  int channels = 1;
  int scalar_bytes = 0;
  Nature nature = {};
  int gpu_tile_rows = 0;  // 0 to go by the batch's size.

  template <class T>
  [[nodiscard]] Workload in(Nature of_dynamics) const {
    return {cpu_tile_rows, matrices, channels, sizeof(T), of_dynamics, gpu_tile_rows};
  }
};

}  // namespace costate::detail
