#pragma once

#include <costate/nn/dense/mlp_field.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/random.hpp>
#include <costate/registry/parameters.hpp>
#include <costate/sharding/arguments/dropout.hpp>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace costate {

struct MlpConfig {
  /// The widths from input to output. The input is the state, followed by the context if any.
  std::vector<int> sizes = {};
  LayerType layer_type = LayerType::plain;
  /// Follows every layer but the last.
  Activation activation = Activation::tanh;
  std::uint64_t seed = 0;
};

/// A network of dense layers, to be passed to `solve` as the dynamics.
class Mlp final {
 public:
  /// Registers each layer's blocks as `NAME.layers.N._layer.weight` and so on, as FFJORD names
  /// them. Values start uniform within 1 / sqrt(inputs), as in PyTorch.
  template <class T>
  Mlp(Parameters<T>& parameters, const std::string& name, const MlpConfig& config) {
    const std::vector<int>& sizes = config.sizes;
    detail::require(sizes.size() >= 2 && sizes.size() <= detail::NetworkShape::max_layers + 1,
                    "Mlp: sizes lists ", sizes.size(), " widths, but it needs from 2 to ",
                    detail::NetworkShape::max_layers + 1, ".");
    for (const int size : sizes) detail::require_width("Mlp", "a width", size);
    for (std::size_t l = 0; l + 1 < sizes.size(); ++l) {
      detail::DenseShape& layer = shape_.layers[shape_.depth++];
      layer.inputs = sizes[l];
      layer.outputs = sizes[l + 1];
      layer.activation = l + 2 < sizes.size() ? config.activation : Activation::identity;
      register_layer(parameters, detail::message(name, ".layers.", l), config, layer);
      matrices_.push_back({layer.weight, layer.outputs, layer.inputs, layer.weight_stride});
    }
  }

  /// The blocks that the network reads, layer by layer.
  [[nodiscard]] const std::vector<Param>& handles() const { return handles_; }

  /// A copy that drops each hidden unit with probability `rate`, and scales up the rest. A row's
  /// masks depend on `random` and on its place in the batch, and last for a whole solve.
  [[nodiscard]] Mlp with_dropout(double rate, Random random) const {
    Mlp result = *this;
    int units = 0;
    for (int l = 1; l < shape_.depth; ++l) {
      result.shape_.layers[l].mask = units;
      units += shape_.layers[l].inputs;
    }
    result.dropout_ = detail::checked_dropout(rate, random, units, "Mlp::with_dropout");
    return result;
  }

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = detail::Traits{.network = true};

  [[nodiscard]] detail::Parts parts() const {
    return {workload(), handles_, dropout_, detail::has_kink(shape_.layers[0].activation)};
  }

  [[nodiscard]] detail::Workload workload() const {
    // Weights that outgrow the cache are fetched once a product, so more rows should share them.
    const int values = handles_.back().offset + handles_.back().size - handles_.front().offset;
    return {values > 100'000 ? 32 : 16, matrices_};
  }
  [[nodiscard]] const detail::NetworkShape& shape() const { return shape_; }

  template <class T, bool Tangent>
  [[nodiscard]] detail::MlpField<T, Tangent> as_field(const detail::FieldRequest& request) const {
    static_cast<void>(request.layout.at(handles_.back(), "Mlp"));
    const detail::FieldShape& wanted = request.shape;
    constexpr int parts = Tangent ? 2 : 1;
    const int context = parts * shape_.inputs() - wanted.state;
    detail::require(
        parts * shape_.outputs() == wanted.outputs &&
            (context == wanted.context || (context == 0 && request.context_is_for_loss)),
        "Mlp: the network maps ", shape_.inputs(), " values to ", shape_.outputs(), ", but y0 has ",
        wanted.state / parts, " columns and the context ", wanted.context / parts,
        ", with any signal or means.");
    return detail::MlpField<T, Tangent>(shape_, wanted.state, wanted.context,
                                        static_cast<const T*>(request.values));
  }

  template <class T>
  void register_layer(Parameters<T>& parameters, const std::string& prefix, const MlpConfig& config,
                      detail::DenseShape& layer) {
    const auto add = [&](const std::string& name, std::vector<Index> shape, int fan_in) {
      handles_.push_back(
          detail::add_uniform(parameters, prefix + name, std::move(shape), fan_in, config.seed));
      return handles_.back().offset;
    };

    const LayerType type = config.layer_type;
    const int columns = layer.inputs + (type == LayerType::concat ? 1 : 0);
    layer.weight = add("._layer.weight", {layer.outputs, columns}, columns);
    layer.weight_stride = columns;
    layer.bias = add("._layer.bias", {layer.outputs}, columns);
    if (type == LayerType::concat) {
      layer.shift = layer.weight++;
      layer.shift_stride = columns;
    }
    if (type == LayerType::concatsquash) {
      layer.shift = add("._hyper_bias.weight", {layer.outputs, 1}, 1);
    }
    if (type == LayerType::squash || type == LayerType::concatsquash) {
      const std::string gate = type == LayerType::squash ? "._hyper" : "._hyper_gate";
      layer.gate_weight = add(gate + ".weight", {layer.outputs, 1}, 1);
      layer.gate_bias = add(gate + ".bias", {layer.outputs}, 1);
    }
  }

  detail::NetworkShape shape_;
  std::vector<Param> handles_;
  std::vector<detail::MatrixPlace> matrices_;
  detail::Dropout dropout_;
};

}  // namespace costate
