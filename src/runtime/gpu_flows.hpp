#pragma once

// Lets files that nvcc does not compile use flows on GPUs, with one copy of the kernels.

#include <costate/cuda/gpus.hpp>

#include "runtime/flows.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a keyword and a type
#define COSTATE_STACK_TRAINING(linkage, T)                                                         \
  linkage template Exclusive::Entry GpuEngine::run(FlowGradientJob<T, StackChain<T, StreamTeam>>&, \
                                                   const Tiling&, const Epilogue&);                \
  linkage template Exclusive::Entry GpuEngine::run(FlowGradientJob<T, ImageChain<T, StreamTeam>>&, \
                                                   const Tiling&, const Epilogue&);
// NOLINTEND(bugprone-macro-parentheses)

namespace costate::detail {

COSTATE_FLOWS(extern, GpuEngine, float)
COSTATE_FLOWS(extern, GpuEngine, double)
COSTATE_STACK_TRAINING(extern, float)
COSTATE_STACK_TRAINING(extern, double)
extern template std::unique_ptr<Updater<float>> make_updater(const cuda::Gpus&, GpuEngine&,
                                                             Optimizer<float>);
extern template std::unique_ptr<Updater<double>> make_updater(const cuda::Gpus&, GpuEngine&,
                                                              Optimizer<double>);

}  // namespace costate::detail
