#pragma once

#include <costate/nn/dense/dense_network.hpp>
#include <costate/nn/dense/dropout_layer.hpp>
#include <costate/nn/dense/perturbed_layer.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/network_field.hpp>
#include <costate/nn/stack/layer_summary.hpp>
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

namespace detail {

class DenseLayers : public LibraryLayer {
 public:
  NetworkShape shape;
  std::vector<Param> blocks;
  std::vector<MatrixPlace> matrices;
  std::vector<TimeWeights> time_weights;
  Dropout dropout;

  template <class T>
  DenseLayers(Parameters<T>& parameters, const std::string& name, const MlpConfig& config)
      : config_(config) {
    const std::vector<int>& sizes = config.sizes;
    require(sizes.size() >= 2 && sizes.size() <= NetworkShape::max_layers + 1, "Mlp: sizes lists ",
            sizes.size(), " widths, but it needs from 2 to ", NetworkShape::max_layers + 1, ".");
    for (const int size : sizes) require_width("Mlp", "a width", size);
    for (std::size_t l = 0; l + 1 < sizes.size(); ++l) {
      DenseShape& layer = shape.layers[shape.depth++];
      layer.inputs = sizes[l];
      layer.outputs = sizes[l + 1];
      layer.activation = l + 2 < sizes.size() ? config.activation : Activation::identity;
      register_layer(parameters, message(name, ".layers.", l), layer);
      matrices.push_back({layer.weight, layer.outputs, layer.inputs, layer.weight_stride});
      std::ranges::copy(layer.time_weights(), std::back_inserter(time_weights));
    }
  }

  [[nodiscard]] const MlpConfig& config() const { return config_; }
  [[nodiscard]] const std::vector<Param>& handles() const { return blocks; }
  [[nodiscard]] int inputs() const { return shape.inputs(); }
  [[nodiscard]] int outputs() const { return shape.outputs(); }
  [[nodiscard]] bool has_kink() const { return detail::has_kink(shape.layers[0].activation); }
  [[nodiscard]] Workload workload() const {
    return {.cpu_tile_rows = cpu_tile_rows_for(blocks),
            .matrices = matrices,
            .chain_depth = dropout.units == 0 ? shape.depth : 0,
            .time_weights = time_weights};
  }

  [[nodiscard]] Shape output_shape(Shape input) const {
    require(dropout.units == 0, "Mlp: one with dropout cannot be a layer. Pass the one without.");
    require(input.back() == inputs(), "Mlp: it takes ", inputs(),
            " values along the last axis, but its input is ", shape_text(input), ".");
    input.back() = outputs();
    return input;
  }
  void summarise(LayerSummary& summary) const { summary.has_kink = summary.has_kink || has_kink(); }
  void add_to(auto& builder) const {
    for (int l = 0; l < shape.depth; ++l) builder.add_dense("Mlp", shape.layers[l]);
  }

 private:
  template <class T>
  void register_layer(Parameters<T>& parameters, const std::string& prefix, DenseShape& layer) {
    const auto add = [&](const std::string& name, std::vector<Index> extents, int fan_in) {
      blocks.push_back(
          add_uniform(parameters, prefix + name, std::move(extents), fan_in, config_.seed));
      return blocks.back().offset;
    };

    const LayerType type = config_.layer_type;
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

  MlpConfig config_;
};

}  // namespace detail

/// A chain of dense layers, to be passed to `solve` as the dynamics, or listed as a layer.
class Mlp final {
 public:
  /// Registers each layer's blocks as `NAME.layers.N._layer.weight` and so on, as FFJORD names
  /// them. Values start uniform within 1 / sqrt(inputs), as in PyTorch.
  template <class T>
  Mlp(Parameters<T>& parameters, const std::string& name, const MlpConfig& config)
      : costate_inner_(parameters, name, config) {}

  /// The blocks that the network reads, layer by layer.
  [[nodiscard]] const std::vector<Param>& handles() const { return costate_inner_.blocks; }

  /// A copy that drops each hidden unit with probability `rate`, and scales up the rest. A row's
  /// masks depend on `random` and on its place in the batch, and last for a whole solve.
  [[nodiscard]] Mlp with_dropout(double rate, Random random) const {
    Mlp result = *this;
    detail::NetworkShape& shape = result.costate_inner_.shape;
    int units = 0;
    for (int l = 1; l < shape.depth; ++l) {
      shape.layers[l].mask = units;
      units += shape.layers[l].inputs;
    }
    result.costate_inner_.dropout =
        detail::checked_dropout(rate, random, units, "Mlp::with_dropout");
    return result;
  }

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = detail::Traits{.network = true};

  [[nodiscard]] detail::Parts parts() const {
    return {costate_inner_.workload(), handles(), costate_inner_.dropout,
            costate_inner_.has_kink()};
  }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    using Layer = std::conditional_t<Tangent, detail::PerturbedLayer<T>, detail::DenseLayer<T>>;
    using Net = detail::DenseNetwork<T, detail::DropoutLayer<T, Layer>>;
    constexpr int parts = Tangent ? 2 : 1;
    const detail::NetworkShape& shape = costate_inner_.shape;
    static_cast<void>(request.layout.at(handles().back(), "Mlp"));
    detail::require_network_fits("Mlp", shape.inputs(), shape.outputs(), parts, request);
    return detail::NetworkField<T, Net>(shape, parts, request.shape.state, request.shape.context,
                                        request.time_weight);
  }

  detail::DenseLayers costate_inner_;
};

}  // namespace costate
