#include "runtime/solves.hpp"

namespace costate::detail {

COSTATE_SOLVES(, float)
COSTATE_SOLVES(, double)

}  // namespace costate::detail
