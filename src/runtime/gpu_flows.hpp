#pragma once

// Lets files that nvcc does not compile use flows on GPUs, with one copy of the kernels.

#include <costate/cuda/gpus.hpp>

#include "runtime/flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(extern, GpuEngine, float)
COSTATE_FLOWS(extern, GpuEngine, double)
extern template std::unique_ptr<Training<float>> start_training(const cuda::Gpus&, GpuEngine&,
                                                                Optimizer<float>);
extern template std::unique_ptr<Training<double>> start_training(const cuda::Gpus&, GpuEngine&,
                                                                 Optimizer<double>);

}  // namespace costate::detail
