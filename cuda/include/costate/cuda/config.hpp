#pragma once

#include <costate/sharding/detail/deadline.hpp>
#include <costate/sharding/processes.hpp>

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string>
#include <vector>

namespace costate::cuda {

/// How a network runs. A functor always runs in one kernel, a thread a row.
enum class Kernels : std::uint8_t {
  automatic,  ///< `fused` if the weights fit a block's shared memory, and otherwise `layered`.
  fused,      ///< One kernel carries each tile through its whole solve and adjoint.
  layered,    ///< cuBLAS products and elementwise kernels, replayed as graphs.
};

struct GpuConfig {
  /// CUDA's numbers of the GPUs. Empty for all that are visible or, among several processes, for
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

/// How many GPUs this process can see. It is safe to call without a driver.
inline Availability availability() {
  int count = 0;  // Without a driver, the call leaves it unwritten.
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0) return {count, {}};
  if (result == cudaErrorInsufficientDriver || result == cudaErrorStubLibrary) {
    return {0, detail::message("there is no NVIDIA driver, or it is too old for CUDA ",
                               CUDART_VERSION / 1000)};
  }
  if (result == cudaSuccess || result == cudaErrorNoDevice) return {0, "no GPU is visible"};
  return {0, cudaGetErrorString(result)};
}

}  // namespace costate::cuda
