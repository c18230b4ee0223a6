#include <costate/cuda/runtime/gpu_updater.cuh>

#include "runtime/gpu_flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, GpuEngine, float)
template std::unique_ptr<Training<float>> start_training(const cuda::Gpus&, GpuEngine&,
                                                         Optimizer<float>);

}  // namespace costate::detail
