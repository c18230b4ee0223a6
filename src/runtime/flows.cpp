// The build compiles this once for each precision.

#include "runtime/flows.hpp"
#include "runtime/networks.hpp"

namespace costate::detail {

COSTATE_FLOWS(, CpuEngine, COSTATE_SCALAR)
COSTATE_NETWORK_JOBS(, CpuEngine, COSTATE_SCALAR)
template class CpuUpdater<FlowFit<COSTATE_SCALAR>>;

}  // namespace costate::detail
