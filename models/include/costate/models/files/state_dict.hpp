#pragma once

// A usual flow's tensors have FFJORD's names, and those names and shapes tell all of its
// architecture but the layer type, the activation, the conditions and the images. Model files and
// imports both read it from them, so no number in a header can make a flow larger than the file
// that holds it.

#include <costate/models/files/tensor_checks.hpp>
#include <costate/models/flows/flow.hpp>

#include <string>

namespace costate::detail {

/// Tensors that are taken out one by one, so that those left over can be reported.
class StateDict {
 public:
  StateDict(std::filesystem::path path, std::map<std::string, Tensor> tensors)
      : path_(std::move(path)), tensors_(std::move(tensors)) {}

  [[nodiscard]] const std::map<std::string, Tensor>& left() const { return tensors_; }
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  /// FFJORD keeps counters beside its weights.
  void discard_counters() {
    std::erase_if(tensors_, [](const auto& entry) {
      return entry.first.ends_with(".odefunc._num_evals") || entry.first.ends_with(".step");
    });
  }

  template <class T>
  Vector<T> take(const std::string& name, const std::vector<Index>& shape) {
    if (!has(name)) fail_file(path_, "tensor '", name, "' is missing. Is the layer type right?");
    require_tensor<T>(path_, tensors_, name, shape);
    return tensors_.extract(name).mapped().values.template cast<T>();
  }

  /// Those whose names start with `prefix`, without it.
  std::map<std::string, Tensor> take_all(const std::string& prefix) {
    std::map<std::string, Tensor> taken;
    for (auto entry = tensors_.lower_bound(prefix);
         entry != tensors_.end() && entry->first.starts_with(prefix); entry = tensors_.erase(entry))
      taken[entry->first.substr(prefix.size())] = std::move(entry->second);
    return taken;
  }

  template <class T>
  Flow<T> take_flow(LayerType layer_type, Activation activation, int conditions,
                    const ImageConfig& image) {
    Flow<T> flow(image.shape.empty() ? architecture(layer_type, activation, conditions)
                                     : image_architecture(layer_type, activation, image));
    take_blocks(flow.parameters());
    return flow;
  }

  template <class T>
  void take_blocks(Parameters<T>& parameters) {
    for (const ParameterBlock& block : parameters.blocks()) {
      if (has(block.name)) require_block<T>(path_, tensors_, block);
      parameters.set(block.handle, take<T>(block.name, block.shape));
    }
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
        fail_file(
            path_, "tensor '", name, "' has shape ", shape_text(weight.shape),
            ", but a dense layer's weight is a matrix. For a flow of images, give their shape.");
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
                "' is missing, so this is not a flow of dense layers. For one of images, give "
                "their shape, and say if it is multiscale.");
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

  [[nodiscard]] FlowConfig image_architecture(LayerType layer_type, Activation activation,
                                              const ImageConfig& image) const {
    FlowConfig config{
        .hidden = {}, .layer_type = layer_type, .activation = activation, .image = image};
    const std::string chain = first_image_chain(image);
    const ImageBlock first{chain + "1.", {}};
    for (std::size_t l = 0; has(image_layer_name(first, l) + ".bias"); ++l)
      config.hidden.push_back(
          static_cast<int>(tensors_.at(image_layer_name(first, l) + ".bias").values.size()));
    if (config.hidden.empty()) {
      fail_file(path_, "tensor '", image_layer_name(first, 0),
                ".bias' is missing, so this is not a ",
                image.multiscale ? "multiscale" : "single-scale", " flow of images.");
    }
    config.hidden.pop_back();
    while (has(message(chain, config.blocks + 1, ".sqrt_end_time"))) ++config.blocks;

    check_image(config);
    for (const ImageBlock& block : plan_image_blocks(config)) {
      for (std::size_t l = 0; l <= config.hidden.size(); ++l) {
        const std::string name = image_layer_name(block, l) + ".weight";
        const std::vector<Index> shape = weight_shape(image_layer(config, block, l));
        if (has(name) && tensors_.at(name).shape == shape) continue;
        fail_file(path_, "there is no tensor '", name, "' of shape ", shape_text(shape),
                  ". Are the images' shape, the layer type and the strides right?");
      }
    }
    return config;
  }

  std::filesystem::path path_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace costate::detail
