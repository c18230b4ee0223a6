#pragma once

// What is checked between a block of values and a file.

#include <costate/math.hpp>
#include <costate/models/files/safetensors.hpp>
#include <costate/nn/layer.hpp>
#include <costate/registry/parameters.hpp>
#include <costate/simd/pack.hpp>

namespace costate::detail {

template <class T>
Tensor finite_tensor(const char* operation, const std::string& name, std::vector<Index> shape,
                     const Vector<T>& values) {
  require(all_finite(values.data(), static_cast<int>(values.size())), operation, ": '", name,
          "' holds NaN or infinity.");
  return {std::move(shape), values.template cast<double>(), sizeof(T) == 4};
}

/// It must be there, have this shape, and be finite in T.
template <class T>
void require_tensor(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                    const std::string& name, const std::vector<Index>& shape) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail_file(path, "tensor '", name, "' is missing.");
  const Tensor& tensor = found->second;
  if (tensor.shape != shape) {
    fail_file(path, "tensor '", name, "' has shape ", shape_text(tensor.shape), " where ",
              shape_text(shape), " is expected.");
  }
  for (const double value : tensor.values) {
    if (!is_finite(value)) fail_file(path, "tensor '", name, "' holds NaN or infinity.");
    if (fabs(value) > largest_finite<T>)
      fail_file(path, "tensor '", name, "' holds ", value, ", which is too large for float.");
  }
}

/// The same for a block's tensor, which must also make sense in that block.
template <class T>
void require_block(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                   const ParameterBlock& block) {
  require_tensor<T>(path, tensors, block.name, block.shape);
  if (block.name.ends_with("running_var") && tensors.at(block.name).values.minCoeff() < 0)
    fail_file(path, "tensor '", block.name, "' holds a negative variance.");
}

}  // namespace costate::detail
