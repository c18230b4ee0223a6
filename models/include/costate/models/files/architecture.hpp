#pragma once

// A network's architecture as JSON. docs/files.md defines the format.
//
// A layer with parameters is defined once, and `layers` refers to it by type and name, so a layer
// that is listed twice shares its weights again. Definitions are in the order of registration,
// which a reader thereby repeats. It finds a layer's large tensors in the file before it makes the
// layer, so no number in a header can make a network larger than the file.

#include <costate/models/files/layer_entries.hpp>
#include <costate/models/files/tensor_checks.hpp>
#include <costate/nn/network.hpp>

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace costate::detail {

/// Holds writer and reader to the same limits, so that what is written can be read.
class LayerWalk {
 public:
  /// Calls `action` for the layer at `index` of a list. An error names that place.
  void visit(const char* noun, int index, const auto& action) {
    try {
      require(++count_ <= most_layers, "there are more than ", most_layers,
              " layers and definitions.");
      require(depth_++ <= most_nested_blocks, "blocks are nested more than ", most_nested_blocks,
              " deep.");
      action();
      --depth_;
    } catch (const UsageError& error) {
      throw UsageError(message(noun, " ", index, ": ", error.what()));
    }
  }

 private:
  int count_ = 0;
  int depth_ = 0;
};

/// A later network may share the layers of an earlier one. Failures are UsageErrors.
template <class T>
class ArchitectureWriter {
 public:
  /// Any registry will do that is laid out like the networks' own.
  explicit ArchitectureWriter(const Parameters<T>& parameters) : blocks_(&parameters.blocks()) {}

  nlohmann::json describe(const Network& network) {
    FieldWriter out;
    out("input", network.input_shape());
    out.object["layers"] = list(Access::inner(network).layers);
    nlohmann::json& definitions = out.object["definitions"] = nlohmann::json::array();
    for (auto& entry : std::exchange(definitions_, {})) {
      walk_.visit("definition", static_cast<int>(definitions.size()),
                  [&] { definitions.push_back(std::move(entry.second)); });
    }
    return std::move(out.object);
  }

  // The rest is for the entries.

  nlohmann::json list(const LayerVector& layers) {
    auto all = nlohmann::json::array();
    layers.for_each([&](const auto& layer) {
      walk_.visit("layer", static_cast<int>(all.size()), [&] { all.push_back(item(layer)); });
    });
    return all;
  }

  /// Returns what refers to it.
  template <class Layer>
  nlohmann::json define(const Layer& layer) {
    const std::vector<Param>& handles = layer.handles();
    nlohmann::json reference{{"type", LayerEntry<Layer>::type},
                             {"name", name_before(LayerEntry<Layer>::first_block, handles[0])}};
    // A SpectralNorm has its first blocks in common with the layer inside, but not its last.
    if (defined_.insert(handles.back().block).second) {
      FieldWriter out{reference};
      LayerEntry<Layer>::write(layer, out, *this);
      definitions_[handles.back().block] = std::move(out.object);
    }
    return reference;
  }

 private:
  template <class Layer>
  nlohmann::json item(const Layer& layer) {
    if constexpr (std::is_same_v<Layer, ErasedLayer>) {
      throw UsageError(
          "a file cannot describe a layer of your own. Save the values with save_parameters, and "
          "build the network in code before you load them.");
    } else if constexpr (HasWeights<Layer>) {
      return define(layer);
    } else {
      FieldWriter out;
      out("type", LayerEntry<Layer>::type);
      LayerEntry<Layer>::write(layer, out, *this);
      return std::move(out.object);
    }
  }

  [[nodiscard]] std::string name_before(std::string_view part, Param handle) const {
    const std::string& name = blocks_->at(static_cast<std::size_t>(handle.block)).name;
    return name.size() > part.size() ? name.substr(0, name.size() - part.size() - 1) : "";
  }

  const std::vector<ParameterBlock>* blocks_;
  LayerWalk walk_;
  std::set<int> defined_;
  std::map<int, nlohmann::json> definitions_;  // Of this network, by their last blocks.
};

/// A tensor that does not fit is a FileError, and any other failure a UsageError.
template <class T>
class ArchitectureReader {
 public:
  ArchitectureReader(std::filesystem::path path, const std::map<std::string, Tensor>& tensors)
      : path_(std::move(path)), tensors_(&tensors) {}

  /// Registers the network's blocks, with initial values. Give every call the same `parameters`.
  Network build(const nlohmann::json& description, Parameters<T>& parameters) {
    parameters_ = &parameters;
    FieldReader in(description);
    for (int index = 0; const nlohmann::json& definition : in.list("definitions"))
      walk_.visit("definition", index++, [&] { read(definition, nullptr, LayerVector::Known{}); });
    const auto input = in.get<Shape>("input");
    Network network(input);
    Access::inner(network) = {"Network", input, list(in.list("layers"))};
    in.require_all_taken();
    return network;
  }

  // The rest is for the entries.

  [[nodiscard]] Parameters<T>& parameters() const { return *parameters_; }

  void expect(const std::string& name, const std::vector<Index>& shape) const {
    require_tensor<T>(path_, *tensors_, name, shape);
  }

  LayerVector list(const nlohmann::json& items) {
    LayerVector layers;
    for (const nlohmann::json& item : items)
      walk_.visit("layer", layers.size(), [&] { read(item, &layers, LayerVector::Known{}); });
    return layers;
  }

  template <class Layer>
  [[nodiscard]] const Layer& defined(const std::string& name) const {
    const auto found = defined_.find({LayerEntry<Layer>::type, name});
    require(found != defined_.end(), "no ", LayerEntry<Layer>::type, " named '", name,
            "' is defined.");
    return *static_cast<const Layer*>(found->second.get());
  }

 private:
  /// Without a list to add it to, `item` is a definition.
  template <class... Layers>
  void read(const nlohmann::json& item, LayerVector* layers, TypeList<Layers...> /*known*/) {
    FieldReader in(item);
    const auto type = in.get<std::string>("type");
    require((read_as<Layers>(type, in, layers) || ...), "'", type,
            "' is not a type of layer. Is the file from a newer costate?");
    in.require_all_taken();
  }

  template <class Layer>
  bool read_as(const std::string& type, FieldReader& in, LayerVector* layers) {
    if constexpr (std::is_same_v<Layer, ErasedLayer>) {
      return false;
    } else {
      if (type != LayerEntry<Layer>::type) return false;
      if constexpr (HasWeights<Layer>) {
        const auto name = in.get<std::string>("name");
        if (layers != nullptr) {
          layers->push<false>(defined<Layer>(name));
        } else {
          defined_[{type, name}] =
              std::make_shared<const Layer>(LayerEntry<Layer>::read(in, *this));
        }
      } else {
        require(layers != nullptr, "a ", type, " has no parameters, and so no definition.");
        const auto layer = LayerEntry<Layer>::read(in, *this);
        layers->push<false>(Access::inner(layer));
      }
      return true;
    }
  }

  std::filesystem::path path_;
  const std::map<std::string, Tensor>* tensors_;
  Parameters<T>* parameters_ = nullptr;
  LayerWalk walk_;
  /// By type and name.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const void>> defined_;
};

}  // namespace costate::detail
