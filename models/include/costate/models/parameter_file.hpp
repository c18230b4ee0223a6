#pragma once

// Any Parameters as a safetensors file, with a tensor for each block, as in a PyTorch state dict.

#include <costate/models/files/tensor_checks.hpp>
#include <costate/registry/parameters.hpp>

namespace costate {

/// The file is replaced whole or not at all.
template <class T>
void save_parameters(const std::filesystem::path& path, const Parameters<T>& parameters) {
  TensorFile file;
  for (const ParameterBlock& block : parameters.blocks())
    file.tensors[block.name] = detail::finite_tensor<T>("save_parameters", block.name, block.shape,
                                                        parameters[block.handle]);
  write_safetensors(path, file);
}

/// Sets every block to the tensor of its name, or throws and sets none. Other tensors are ignored.
template <class T>
void load_parameters(const std::filesystem::path& path, Parameters<T>& parameters) {
  const TensorFile file = read_safetensors(path);
  for (const ParameterBlock& block : parameters.blocks())
    detail::require_tensor<T>(path, file.tensors, block.name, block.shape);
  for (const ParameterBlock& block : parameters.blocks())
    parameters.set(block.handle, file.tensors.at(block.name).values);
}

}  // namespace costate
