#pragma once

// Lets files that nvcc does not compile use flows on GPUs, with one copy of the kernels.

#include <costate/cuda/gpus.hpp>

#include "runtime/flows.hpp"
#include "runtime/networks.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a keyword and a type
#define COSTATE_STACK_TRAINING(linkage, T)                                                         \
  linkage template Exclusive::Entry GpuEngine::run(FlowGradientJob<T, StackChain<T, StreamTeam>>&, \
                                                   const Tiling&, const Epilogue&);                \
  linkage template Exclusive::Entry GpuEngine::run(FlowGradientJob<T, ImageChain<T, StreamTeam>>&, \
                                                   const Tiling&, const Epilogue&);                \
  linkage template Exclusive::Entry GpuEngine::run(                                                \
      FlowGradientJob<T, MatchingChain<T, StreamTeam>>&, const Tiling&, const Epilogue&);
#define COSTATE_FLOW_UPDATER(linkage, T)                                          \
  linkage template std::unique_ptr<Updater<FlowFit<T>>> make_updater<FlowFit<T>>( \
      const cuda::Gpus&, GpuEngine&, Optimizer<T>);
// NOLINTEND(bugprone-macro-parentheses)

namespace costate::detail {

COSTATE_FLOWS(extern, GpuEngine, float)
COSTATE_FLOWS(extern, GpuEngine, double)
COSTATE_NETWORK_JOBS(extern, GpuEngine, float)
COSTATE_NETWORK_JOBS(extern, GpuEngine, double)
COSTATE_STACK_TRAINING(extern, float)
COSTATE_STACK_TRAINING(extern, double)
COSTATE_FLOW_UPDATER(extern, float)
COSTATE_FLOW_UPDATER(extern, double)

}  // namespace costate::detail
