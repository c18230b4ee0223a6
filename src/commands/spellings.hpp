#pragma once

#include <string>
#include <vector>

namespace costate::program {

/// Rewrites FFJORD's flags as this program's: `--num_blocks 2`, `--multiscale True` and the like.
std::vector<std::string> in_own_spelling(const std::vector<std::string>& arguments);

}  // namespace costate::program
