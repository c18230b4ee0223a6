#pragma once

// Flows take long to compile, so the program, tests and benchmarks share one copy a precision.

#include <costate/models/flows/check_flow_gradient.hpp>
#include <costate/models/flows/density.hpp>
#include <costate/models/training/trainer.hpp>

#ifndef __CUDACC__  // nvcc would compile the CPU's solver for the GPU.
#include "runtime/solves.hpp"
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a keyword and types
#define COSTATE_FLOW_JOBS(linkage, Engine, T, ...)                                 \
  linkage template Totals Engine::run(FlowMapJob<T, __VA_ARGS__>&, const Tiling&); \
  linkage template Totals Engine::run(FlowGradientJob<T, __VA_ARGS__>&, const Tiling&);
#define COSTATE_MATCHING_JOB(linkage, Engine, T)                                               \
  linkage template Totals Engine::run(FlowGradientJob<T, MatchingChain<T, Engine::HostTeam>>&, \
                                      const Tiling&);
#define COSTATE_FLOWS(linkage, Engine, T)                                \
  COSTATE_FLOW_JOBS(linkage, Engine, T, DenseChain<T, Engine::HostTeam>) \
  COSTATE_FLOW_JOBS(linkage, Engine, T, StackChain<T, Engine::HostTeam>) \
  COSTATE_FLOW_JOBS(linkage, Engine, T, ImageChain<T, Engine::HostTeam>) \
  COSTATE_MATCHING_JOB(linkage, Engine, T)
// NOLINTEND(bugprone-macro-parentheses)

namespace costate::detail {

COSTATE_FLOWS(extern, CpuEngine, float)
COSTATE_FLOWS(extern, CpuEngine, double)
extern template class CpuUpdater<FlowFit<float>>;
extern template class CpuUpdater<FlowFit<double>>;

}  // namespace costate::detail
