// The build compiles this once for each precision. Where it has cores to spare, it also compiles
// the three parts side by side.

#include <costate/cuda/runtime/gpu_updater.cuh>

#include "runtime/gpu_flows.hpp"

namespace costate::detail {

using Scalar = COSTATE_SCALAR;

#ifdef COSTATE_DENSITIES
template Totals GpuEngine::run(FlowMapJob<Scalar, DenseChain<Scalar, StreamTeam>>&, const Tiling&);
#endif
#ifdef COSTATE_GRADIENTS
template Totals GpuEngine::run(FlowGradientJob<Scalar, DenseChain<Scalar, StreamTeam>>&,
                               const Tiling&);
COSTATE_FLOW_UPDATER(, Scalar)
#endif
#ifdef COSTATE_STACKS
COSTATE_STACK_TRAINING(, Scalar)
COSTATE_FLOW_JOBS(, GpuEngine, Scalar, StackChain<Scalar, StreamTeam>)
COSTATE_FLOW_JOBS(, GpuEngine, Scalar, ImageChain<Scalar, StreamTeam>)
COSTATE_MATCHING_JOB(, GpuEngine, Scalar)
COSTATE_NETWORK_JOBS(, GpuEngine, Scalar)
#endif

}  // namespace costate::detail
