#pragma once

// A network and its parameters in one safetensors file. docs/files.md defines the format.

#include <costate/models/files/architecture.hpp>
#include <costate/models/files/formats.hpp>

#include <limits>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace costate {
namespace detail {

template <class T>
Network read_network(const std::filesystem::path& path, const nlohmann::json& description,
                     const std::map<std::string, Tensor>& tensors, Parameters<T>& parameters) {
  const std::size_t before = parameters.blocks().size();
  Network network =
      ArchitectureReader<T>(path, tensors).build(description.at("network"), parameters);
  require(before + network.handles().size() == parameters.blocks().size(),
          "it defines a layer that the network does not use.");
  std::set<std::string> names;
  for (const Param handle : network.handles()) {
    const ParameterBlock& block = parameters.block(handle);
    require_block<T>(path, tensors, block);
    parameters.set(handle, tensors.at(block.name).values);
    names.insert(block.name);
  }
  for (const auto& [name, tensor] : tensors)
    require(names.contains(name), "tensor '", name, "' has no place in this network.");
  for (const std::string& name : description.at("frozen").get<std::vector<std::string>>())
    parameters.freeze(parameters.find(name));
  return network;
}

}  // namespace detail

/// Writes the architecture, and the blocks that the network reads. The file is replaced whole or
/// not at all, and the same network always gives the same bytes.
template <class T>
void save_network(const std::filesystem::path& path, const Network& network,
                  const Parameters<T>& parameters) {
  // `handles()` has one handle for each place, and would hide a layer of other Parameters.
  for (const std::vector<Param>& own : detail::Access::inner(network).summary.handles) {
    for (const Param handle : own) static_cast<void>(parameters.block(handle));
  }
  TensorFile file;
  nlohmann::json description{{"frozen", nlohmann::json::array()}};
  for (const Param handle : network.handles()) {
    const ParameterBlock& block = parameters.block(handle);
    file.tensors[block.name] =
        detail::finite_tensor<T>("save_network", block.name, block.shape, parameters[handle]);
    if (block.role == Role::frozen) description["frozen"].push_back(block.name);
  }
  try {
    description["network"] = detail::ArchitectureWriter<T>(parameters).describe(network);
  } catch (const UsageError& error) {
    detail::fail_file(path, "cannot write: ", error.what());
  }
  file.metadata = detail::metadata_for(path, detail::network_format, description);
  write_safetensors(path, file);
}

/// Registers the network's blocks in `parameters`, with their values and roles, or throws and
/// registers none. The file may be of either precision.
template <class T>
Network load_network(const std::filesystem::path& path, Parameters<T>& parameters) {
  TensorFile file = read_safetensors(path);
  detail::require_format(path, file, detail::network_format);
  return detail::with_description(path, file, [&](const nlohmann::json& description) {
    // Blocks cannot be unregistered, so whatever can fail is tried on others first.
    {
      Parameters<T> trial;
      detail::read_network(path, description, file.tensors, trial);
      detail::require(trial.size() <= std::numeric_limits<int>::max() - parameters.size(),
                      "with it, the Parameters would hold 2^31 values or more.");
    }
    for (const ParameterBlock& block : parameters.blocks()) {
      detail::require(!file.tensors.contains(block.name), "the Parameters have a block named '",
                      block.name,
                      "' already. Give new ones, or set their values with load_parameters.");
    }
    return detail::read_network(path, description, file.tensors, parameters);
  });
}

}  // namespace costate
