#pragma once

#include "runtime/backend.hpp"

namespace costate::program {

struct LoadedGpus {
  const GpuModule* module = nullptr;  // Null if there is no GPU to use.
  std::string why_none = {};
};

/// Loads the GPU module, the first time, and asks it for GPUs.
const LoadedGpus& load_gpus();

}  // namespace costate::program
