#include <costate/cuda.cuh>

#include "scaling_dynamics.hpp"

namespace costate::bench {

DynamicsCalls dynamics_calls_on_gpus(const std::vector<int>& gpus, const Matrix<double>& points) {
  return dynamics_calls(cuda::Gpus(cuda::GpuConfig{.devices = gpus}), points);
}

}  // namespace costate::bench
