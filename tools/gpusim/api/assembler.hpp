#pragma once

// What PTX does not tell about a kernel, and ptxas does.

#include <string>
#include <string_view>

#include "machine/counts.hpp"

namespace gpusim {

/// Assembles one kernel of `ptx` with the program that `--ptxas` names.
Resources assemble(std::string_view ptx, const std::string& kernel, int architecture);

}  // namespace gpusim
