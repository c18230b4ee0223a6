#pragma once

// How each of LayerVector's types is written and read. An entry has
//
//   type                          its name in a file;
//   write(layer, out, writer)     which gives its settings to a FieldWriter;
//   read(in, reader)              which makes the layer from a FieldReader.
//
// That of a layer with parameters also has `first_block`, the first block's name after the layer's
// own. Most derive `write` and `read` from WeightedEntry.
//
// Configurations are taken apart by structured bindings, so a new member does not compile until it
// is dealt with here. Seeds are left out, since the tensors replace what they drew.

#include <costate/models/files/layer_fields.hpp>
#include <costate/nn/stack/layer_vector.hpp>

#include <string>
#include <vector>

namespace costate::detail {

template <class Layer>
struct LayerEntry {
  static_assert(sizeof(Layer) == 0, "Each type in LayerVector::Known needs a LayerEntry");
};

template <class Layer>
concept HasWeights = requires { LayerEntry<Layer>::first_block; };

/// The entry gives `fields(config, field)`, which serves both ways, and `expect(config, tensor)`,
/// which names the tensors that bound the layer's size.
template <class Layer>
struct WeightedEntry {
  static constexpr const char* first_block = "weight";

  static void write(const Layer& layer, FieldWriter& out, auto& /*writer*/) {
    LayerEntry<Layer>::fields(layer.config(), out);
  }
  static Layer read(FieldReader& in, auto& reader) {
    const auto name = in.get<std::string>("name");
    std::remove_cvref_t<decltype(std::declval<Layer>().config())> config;
    LayerEntry<Layer>::fields(config, in);
    // An Mlp keeps the dot after an empty name.
    const std::string prefix =
        std::is_same_v<Layer, DenseLayers> ? name + "." : block_name(name, "");
    LayerEntry<Layer>::expect(config,
                              [&](const std::string& part, const std::vector<Index>& shape) {
                                reader.expect(prefix + part, shape);
                              });
    return Layer(reader.parameters(), name, config);
  }
};

template <>
struct LayerEntry<LinearLayer> : WeightedEntry<LinearLayer> {
  static constexpr const char* type = "Linear";

  static void fields(auto& config, auto& field) {
    auto& [inputs, outputs, timed, seed] = config;
    field("inputs", inputs);
    field("outputs", outputs);
    field("timed", timed);
  }
  static void expect(const LinearConfig& config, const auto& tensor) {
    tensor("weight", {config.outputs, config.inputs + (config.timed ? 1 : 0)});
  }
};

template <>
struct LayerEntry<Conv2dLayer> : WeightedEntry<Conv2dLayer> {
  static constexpr const char* type = "Conv2d";

  static void fields(auto& config, auto& field) {
    auto& [inputs, outputs, kernel, stride, padding, transposed, timed, seed] = config;
    field("inputs", inputs);
    field("outputs", outputs);
    field("kernel", kernel);
    field("stride", stride);
    field("padding", padding);
    field("transposed", transposed);
    field("timed", timed);
  }
  static void expect(const Conv2dConfig& config, const auto& tensor) {
    tensor("weight", weight_shape(config));
  }
};

template <>
struct LayerEntry<DenseLayers> : WeightedEntry<DenseLayers> {
  static constexpr const char* type = "Mlp";
  static constexpr const char* first_block = "layers.0._layer.weight";

  static void fields(auto& config, auto& field) {
    auto& [sizes, layer_type, activation, seed] = config;
    field("sizes", sizes);
    field("layer_type", layer_type);
    field("activation", activation);
  }
  static void expect(const MlpConfig& config, const auto& tensor) {
    const int time = config.layer_type == LayerType::concat ? 1 : 0;
    for (std::size_t l = 0; l + 1 < config.sizes.size(); ++l)
      tensor(message("layers.", l, "._layer.weight"),
             {config.sizes[l + 1], config.sizes[l] + time});
  }
};

template <>
struct LayerEntry<LayerNormLayer> : WeightedEntry<LayerNormLayer> {
  static constexpr const char* type = "LayerNorm";

  static void fields(auto& config, auto& field) {
    auto& [shape, epsilon] = config;
    field("shape", shape);
    field("epsilon", epsilon);
  }
  static void expect(const LayerNormConfig& config, const auto& tensor) {
    tensor("weight", std::vector<Index>(config.shape.begin(), config.shape.end()));
  }
};

template <>
struct LayerEntry<GroupNormLayer> : WeightedEntry<GroupNormLayer> {
  static constexpr const char* type = "GroupNorm";

  static void fields(auto& config, auto& field) {
    auto& [groups, channels, epsilon] = config;
    field("groups", groups);
    field("channels", channels);
    field("epsilon", epsilon);
  }
  static void expect(const GroupNormConfig& config, const auto& tensor) {
    tensor("weight", {config.channels});
  }
};

template <>
struct LayerEntry<BatchNormLayer> : WeightedEntry<BatchNormLayer> {
  static constexpr const char* type = "BatchNorm";

  static void fields(auto& config, auto& field) {
    auto& [channels, epsilon, momentum] = config;
    field("channels", channels);
    field("epsilon", epsilon);
    field("momentum", momentum);
  }
  static void expect(const BatchNormConfig& config, const auto& tensor) {
    tensor("weight", {config.channels});
  }
};

template <template <class> class Cell>
struct LayerEntry<Recurrent<Cell>> : WeightedEntry<Recurrent<Cell>> {
  static constexpr const char* type = Cell<double>::name;
  static constexpr const char* first_block = "weight_ih_l0";

  static void fields(auto& config, auto& field) {
    auto& [inputs, hidden, bidirectional, last_only, seed, length_column, state_column] = config;
    field("inputs", inputs);
    field("hidden", hidden);
    field("bidirectional", bidirectional);
    field("last_only", last_only);
    field("length_column", length_column);
    field("state_column", state_column);
  }
  static void expect(const RecurrentConfig& config, const auto& tensor) {
    const int rows = Cell<double>::gates * config.hidden;
    for (const std::string direction : {"", config.bidirectional ? "_reverse" : ""}) {
      tensor("weight_ih_l0" + direction, {rows, config.inputs});
      tensor("weight_hh_l0" + direction, {rows, config.hidden});
    }
  }
};

/// It has the name of the layer inside, which is defined by itself.
template <class Layer>
struct SpectralEntry {
  static constexpr const char* first_block = LayerEntry<Layer>::first_block;

  static void write(const SpectralLayer<Layer>& layer, FieldWriter& /*out*/, auto& writer) {
    writer.define(layer.layer());
  }
  static SpectralLayer<Layer> read(FieldReader& in, auto& reader) {
    return {reader.parameters(), reader.template defined<Layer>(in.get<std::string>("name"))};
  }
};

template <>
struct LayerEntry<SpectralLayer<LinearLayer>> : SpectralEntry<LinearLayer> {
  static constexpr const char* type = "SpectralNorm(Linear)";
};

template <>
struct LayerEntry<SpectralLayer<Conv2dLayer>> : SpectralEntry<Conv2dLayer> {
  static constexpr const char* type = "SpectralNorm(Conv2d)";
};

// The rest are read as their public classes where those check the settings.

template <>
struct LayerEntry<Pointwise<Activation>> {
  static constexpr const char* type = "Nonlinearity";

  static void write(const auto& layer, FieldWriter& out, auto& /*writer*/) {
    out("activation", layer.function());
  }
  static Nonlinearity read(FieldReader& in, auto& /*reader*/) {
    return Nonlinearity(in.get<Activation>("activation"));
  }
};

template <>
struct LayerEntry<Pointwise<Logistic>> {
  static constexpr const char* type = "Sigmoid";

  static void write(const auto& /*layer*/, FieldWriter& /*out*/, auto& /*writer*/) {}
  static Sigmoid read(FieldReader& /*in*/, auto& /*reader*/) { return {}; }
};

template <>
struct LayerEntry<Pointwise<Leaky>> {
  static constexpr const char* type = "LeakyRelu";

  static void write(const auto& layer, FieldWriter& out, auto& /*writer*/) {
    out("slope", layer.function().slope);
  }
  static LeakyRelu read(FieldReader& in, auto& /*reader*/) {
    return LeakyRelu(in.get<double>("slope"));
  }
};

template <>
struct LayerEntry<AveragePoolLayer> {
  static constexpr const char* type = "AveragePool2d";

  static void write(const auto& layer, FieldWriter& out, auto& /*writer*/) {
    const auto& [kernel, stride] = layer.config();
    out("kernel", kernel);
    out("stride", stride);
  }
  static AveragePool2d read(FieldReader& in, auto& /*reader*/) {
    return AveragePool2d({in.get<int>("kernel"), in.get<int>("stride")});
  }
};

template <>
struct LayerEntry<ReshapeLayer> {
  static constexpr const char* type = "Reshape";

  static void write(const auto& layer, FieldWriter& out, auto& /*writer*/) {
    out("shape", layer.shape);
  }
  static Reshape read(FieldReader& in, auto& /*reader*/) { return Reshape(in.get<Shape>("shape")); }
};

template <>
struct LayerEntry<TimeLayer> {
  static constexpr const char* type = "Time";

  static void write(const auto& layer, FieldWriter& out, auto& /*writer*/) {
    out("frequencies", layer.frequencies());
  }
  static TimeLayer read(FieldReader& in, auto& /*reader*/) {
    return TimeLayer(in.get<std::vector<double>>("frequencies"));
  }
};

template <>
struct LayerEntry<ContextLayer> {
  static constexpr const char* type = "Context";

  static void write(const auto& layer, FieldWriter& out, auto& /*writer*/) {
    out("columns", layer.columns());
    out("first", layer.first());
  }
  static ContextLayer read(FieldReader& in, auto& /*reader*/) {
    return {in.get<int>("columns"), in.get<int>("first")};
  }
};

template <class Join>
struct LayerEntry<Branch<Join, LayerVector>> {
  static constexpr const char* type = Join::name;

  static void write(const auto& block, FieldWriter& out, auto& writer) {
    out.object["layers"] = writer.list(block.layers());
  }
  static Branch<Join, LayerVector> read(FieldReader& in, auto& reader) {
    return Branch<Join, LayerVector>(reader.list(in.list("layers")));
  }
};

template <>
struct LayerEntry<OdeLayer<LayerVector>> {
  static constexpr const char* type = "OdeBlock";

  static void write(const auto& block, FieldWriter& out, auto& writer) {
    out("end_time", block.end_time());
    out.object["layers"] = writer.list(block.layers());
  }
  static OdeLayer<LayerVector> read(FieldReader& in, auto& reader) {
    return {reader.list(in.list("layers")), in.get<double>("end_time")};
  }
};

}  // namespace costate::detail
