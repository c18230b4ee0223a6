#pragma once

#include "data/input.hpp"

namespace costate::program {

/// The contents of all members if `input` is a gzip file, and otherwise `input` itself.
Input unpacked(Input input);

}  // namespace costate::program
