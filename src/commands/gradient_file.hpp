#pragma once

#include <costate/models/files/safetensors.hpp>
#include <costate/registry/parameter_gradient.hpp>

#include <string>

#include "commands/outputs.hpp"

namespace costate::program {

template <class T>
void save_gradient(const std::string& path, const ParameterGradient<T>& gradient) {
  TensorFile file;
  // Nothing else tells it from a state dict, which must not be replaced.
  file.metadata["format"] = gradient_format;
  for (const ParameterBlock& block : gradient.blocks()) {
    if (block.role != Role::trained) continue;
    file.tensors[block.name] = {block.shape, gradient[block.handle].template cast<double>(),
                                sizeof(T) == 4};
  }
  write_safetensors(path, file);
}

}  // namespace costate::program
