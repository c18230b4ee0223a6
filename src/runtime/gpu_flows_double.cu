#include <costate/cuda/runtime/gpu_updater.cuh>

#include "runtime/gpu_flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, GpuEngine, double)
template std::unique_ptr<Training<double>> start_training(const cuda::Gpus&, GpuEngine&,
                                                          Optimizer<double>);

}  // namespace costate::detail
