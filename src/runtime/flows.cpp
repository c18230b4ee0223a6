// The build compiles this once for each precision.

#include "runtime/flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, CpuEngine, COSTATE_SCALAR)
template class CpuUpdater<FlowFit<COSTATE_SCALAR>>;

}  // namespace costate::detail
