#pragma once

#include "runtime/backend.hpp"

namespace costate::program {

struct LoadedGpus {
  const GpuModule* module = nullptr;  // Null if it cannot be loaded.
  std::string why_none = {};
};

/// Loads the GPU module, the first time. That does not look at any GPU.
const LoadedGpus& load_gpus();

}  // namespace costate::program
