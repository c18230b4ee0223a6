#include "runtime/flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, CpuEngine, double)
template class FlowTraining<double, CpuUpdater<double>>;

}  // namespace costate::detail
