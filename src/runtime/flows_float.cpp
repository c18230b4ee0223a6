#include "runtime/flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, CpuEngine, float)
template class FlowTraining<float, CpuUpdater<float>>;

}  // namespace costate::detail
