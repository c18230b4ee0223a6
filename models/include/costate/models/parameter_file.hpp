#pragma once

// Any Parameters as a safetensors file, with a tensor for each block, as in a PyTorch state dict.

#include <costate/models/files/tensor_checks.hpp>
#include <costate/models/files/tensor_match.hpp>
#include <costate/registry/parameters.hpp>

namespace costate {

struct LoadOptions {
  /// From the file's names to those of the blocks. A key that ends with a dot, or is empty, is a
  /// prefix: {"module.", ""} undoes DataParallel. Only the longest key that fits a tensor applies.
  std::map<std::string, std::string> rename = {};
  /// Refuses tensors that no block takes, except for PyTorch's `num_batches_tracked`.
  bool strict = false;
};

/// The file is replaced whole or not at all.
template <class T>
void save_parameters(const std::filesystem::path& path, const Parameters<T>& parameters) {
  TensorFile file;
  for (const ParameterBlock& block : parameters.blocks())
    file.tensors[block.name] = detail::finite_tensor<T>("save_parameters", block.name, block.shape,
                                                        parameters[block.handle]);
  write_safetensors(path, file);
}

/// Sets every block to the tensor of its name, or throws and sets none. Other tensors are ignored
/// unless `options` is strict.
template <class T>
void load_parameters(const std::filesystem::path& path, Parameters<T>& parameters,
                     const LoadOptions& options = {}) {
  const detail::TensorMatch match(path, parameters.blocks(), options.rename, options.strict);
  for (const ParameterBlock& block : parameters.blocks())
    detail::require_tensor<T>(path, match.tensors(), match.name_in_file(block), block.shape);
  for (const ParameterBlock& block : parameters.blocks())
    parameters.set(block.handle, match.tensors().at(match.name_in_file(block)).values);
}

}  // namespace costate
