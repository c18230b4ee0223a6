#include "runtime/flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, CpuEngine, double)
template class CpuTraining<double>;

}  // namespace costate::detail
