#include <costate/cuda/detail/gpu_training.cuh>

#include "instances/gpu_flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, GpuEngine, double)
template std::unique_ptr<Training<double>> start_training(const cuda::Gpus&, GpuEngine&,
                                                          Optimizer<double>);

}  // namespace costate::detail
