#include "runtime/flows.hpp"

namespace costate::detail {

COSTATE_FLOWS(, CpuEngine, float)
template class CpuTraining<float>;

}  // namespace costate::detail
