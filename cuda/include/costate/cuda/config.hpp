#pragma once

#include <costate/cuda/runtime/usable_gpus.hpp>
#include <costate/sharding/workers/deadline.hpp>
#include <costate/sharding/workers/processes.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate::cuda {

/// How a network runs. A functor always runs in one kernel, a thread a row.
enum class Kernels : std::uint8_t {
  automatic,  ///< The resident kernel for a narrow Mlp in float; else `fused` if it fits.
  fused,      ///< One kernel carries each tile through its whole solve and adjoint.
  layered,    ///< cuBLAS products and elementwise kernels, replayed as graphs.
};

struct GpuConfig {
  /// CUDA's numbers of the GPUs. Empty for all that can be used or, among several processes, for
  /// the one of this process's rank within its machine.
  std::vector<int> devices = {};
  Processes processes = {};
  Kernels kernels = Kernels::automatic;
  /// Seconds that an all-reduce may wait for the other GPUs.
  double timeout = detail::default_timeout;
  /// Multiplies float matrices on tensor cores, whose factors keep three decimal digits.
  bool tf32 = false;
};

struct Availability {
  int gpus = 0;
  std::string why_none;
};

/// How many GPUs from sm_75 on this process can see. It is safe to call without a driver, and
/// takes no memory on any GPU.
inline Availability availability() {
  const detail::GpuList found = detail::visible_gpus().without(detail::why_too_old);
  return {static_cast<int>(found.devices.size()), found.why_none()};
}

}  // namespace costate::cuda
