#pragma once

// A flow's tensors have FFJORD's names, and those names and shapes tell all of its architecture
// but the layer type, the activation and the conditions. Model files and imports both read it from
// them, so no number in a header can make a flow larger than the file that holds it.

#include <costate/models/flow.hpp>
#include <costate/models/safetensors.hpp>

#include <string>

namespace costate::detail {

inline std::string shape_text(const std::vector<Index>& shape) {
  std::string text;
  for (const Index extent : shape) text += message(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

/// Tensors that are taken out one by one, so that those left over can be reported.
class StateDict {
 public:
  StateDict(std::filesystem::path path, std::map<std::string, Tensor> tensors)
      : path_(std::move(path)), tensors_(std::move(tensors)) {}

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  void discard(const std::string& name) { tensors_.erase(name); }

  Vector<double> take(const std::string& name, const std::vector<Index>& shape) {
    const auto node = tensors_.extract(name);
    if (node.empty()) fail_file(path_, "tensor '", name, "' is missing. Is the layer type right?");
    const Tensor& tensor = node.mapped();
    if (tensor.shape != shape) {
      fail_file(path_, "tensor '", name, "' has shape ", shape_text(tensor.shape), " where ",
                shape_text(shape), " is expected.");
    }
    if (!std::all_of(tensor.values.begin(), tensor.values.end(), is_finite<double>)) {
      fail_file(path_, "tensor '", name, "' holds NaN or infinity.");
    }
    return tensor.values;
  }

  template <class T>
  Flow<T> take_flow(LayerType layer_type, Activation activation, int conditions) {
    Flow<T> flow(architecture(layer_type, activation, conditions));
    for (const ParameterBlock& block : flow.parameters().blocks()) {
      const Vector<double> values = take(block.name, block.shape);
      if (block.name.ends_with("running_var") && values.minCoeff() < 0) {
        fail_file(path_, "tensor '", block.name, "' holds a negative variance.");
      }
      flow.parameters().set(block.handle, values);
    }
    return flow;
  }

  void require_empty() const {
    if (tensors_.empty()) return;
    fail_file(path_, "tensor '", tensors_.begin()->first,
              "' has no place in this flow. Are the layer type and the nonlinearity right?");
  }

 private:
  static std::string weight_name(int position, int layer) {
    return message("chain.", position, ".odefunc.diffeq.layers.", layer, "._layer.weight");
  }

  /// The widths of the block at a position in the chain, from its input to its output.
  [[nodiscard]] std::vector<int> widths(int position, LayerType layer_type) const {
    std::vector<int> sizes;
    for (int layer = 0; has(weight_name(position, layer)); ++layer) {
      const std::string name = weight_name(position, layer);
      const Tensor& weight = tensors_.at(name);
      if (weight.shape.size() != 2 || weight.values.size() == 0) {
        fail_file(path_, "tensor '", name, "' has shape ", shape_text(weight.shape),
                  ", but a dense layer's weight is a matrix.");
      }
      const int inputs =
          static_cast<int>(weight.shape[1]) - (layer_type == LayerType::concat ? 1 : 0);
      if (sizes.empty()) sizes.push_back(inputs);
      if (inputs != sizes.back()) {
        fail_file(path_, "tensor '", name, "' has shape ", shape_text(weight.shape),
                  ", which does not fit a ", name_of(layer_type), " layer of ", sizes.back(),
                  " inputs. Is the layer type right?");
      }
      sizes.push_back(static_cast<int>(weight.shape[0]));
    }
    return sizes;
  }

  [[nodiscard]] FlowConfig architecture(LayerType layer_type, Activation activation,
                                        int conditions) const {
    const bool batch_norm = has("chain.0.running_mean");
    const int first = batch_norm ? 1 : 0;
    const std::vector<int> sizes = widths(first, layer_type);
    if (sizes.empty()) {
      fail_file(path_, "tensor '", weight_name(first, 0),
                "' is missing, so this is not a flow of dense layers.");
    }
    if (sizes.front() - sizes.back() != conditions) {
      fail_file(path_, "with ", name_of(layer_type), " layers the network would map ",
                sizes.front(), " values to ", sizes.back(), ". Is the layer type right?");
    }
    int blocks = 1;
    while (widths(first + blocks * (first + 1), layer_type) == sizes) ++blocks;
    return {.features = sizes.back(),
            .conditions = conditions,
            .hidden = {sizes.begin() + 1, sizes.end() - 1},
            .blocks = blocks,
            .layer_type = layer_type,
            .activation = activation,
            .batch_norm = batch_norm};
  }

  std::filesystem::path path_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace costate::detail
