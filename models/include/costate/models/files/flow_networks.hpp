#pragma once

// The architecture of a flow with networks of its own, which its tensors do not tell.

#include <costate/models/files/architecture.hpp>
#include <costate/models/flows/flow.hpp>

#include <map>
#include <set>
#include <span>
#include <string>

namespace costate::detail {

/// No reader would have a place for a block that was added to the flow's registry.
template <class T>
void refuse_stray_blocks(const std::filesystem::path& path, const Flow<T>& flow) {
  const FlowStructure& structure = Access::inner(flow);
  std::set<int> placed;
  for (const Network& network : structure.networks) {
    for (const Param handle : network.handles()) placed.insert(handle.offset);
  }
  for (const FlowBlock& block : structure.blocks) {
    placed.insert(block.sqrt_end_time.offset);
    for (const DenseShape& layer :
         std::span(block.network.layers, block.network.layers + block.network.depth)) {
      // A concat layer's weight begins with its shift.
      placed.insert({layer.weight, layer.bias, layer.shift, layer.gate_weight, layer.gate_bias});
    }
  }
  for (const MovingNormBlocks& norm : structure.norms)
    placed.insert({norm.weight.offset, norm.bias.offset, norm.mean.offset, norm.variance.offset});
  for (const ParameterBlock& block : flow.parameters().blocks()) {
    if (!placed.contains(block.handle.offset)) {
      fail_file(path, "cannot write: parameter '", block.name,
                "' is no part of the flow. Keep it as an attachment.");
    }
  }
}

template <class T>
nlohmann::json describe_own_networks(const std::filesystem::path& path, const Flow<T>& flow) {
  const FlowStructure& structure = Access::inner(flow);
  nlohmann::json networks = nlohmann::json::array();
  ArchitectureWriter<T> writer(flow.parameters());
  for (const Network& network : structure.networks) {
    try {
      networks.push_back(writer.describe(network));
    } catch (const UsageError& error) {
      fail_file(path, "cannot write: network ", networks.size(), ": ", error.what());
    }
  }
  return {{"features", flow.features()},
          {"blocks", flow.config().blocks},
          {"batch_norm", !structure.norms.empty()},
          {"networks", std::move(networks)}};
}

/// The flow has its initial values.
template <class T>
Flow<T> build_own_networks(const std::filesystem::path& path, const nlohmann::json& description,
                           const std::map<std::string, Tensor>& tensors, int conditions,
                           const ImageConfig& image) {
  FieldReader in(description);
  const FlowConfig config{.features = in.get<int>("features"),
                          .conditions = conditions,
                          .blocks = in.get<int>("blocks"),
                          .batch_norm = in.get<bool>("batch_norm"),
                          .image = image};
  // A flow takes memory for these by the header's count of features.
  ArchitectureReader<T> reader(path, tensors);
  if (image.shape.empty())
    reader.expect("standardization.mean", {Index{config.features} + conditions});
  for (int norm = 0; config.batch_norm && norm <= config.blocks; ++norm)
    reader.expect(message("chain.", 2 * norm, ".weight"), {config.features});

  const nlohmann::json& networks = in.list("networks");
  std::size_t used = 0;
  Flow<T> flow(
      config, [&](Parameters<T>& parameters, const std::string& /*name*/, const Shape& /*shape*/) {
        require(used < networks.size(), "it has ", used, " networks, and the flow needs more.");
        const std::size_t index = used++;
        try {
          return reader.build(networks[index], parameters);
        } catch (const UsageError& error) {
          throw UsageError(message("network ", index, ": ", error.what()));
        }
      });
  require(used == networks.size(), "it has ", networks.size(), " networks for ", used, " blocks.");
  return flow;
}

}  // namespace costate::detail
