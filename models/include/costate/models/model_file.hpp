#pragma once

// A flow in one safetensors file. docs/files.md defines the format.

#include <costate/models/files/flow_networks.hpp>
#include <costate/models/files/formats.hpp>
#include <costate/models/files/state_dict.hpp>
#include <costate/models/files/transform_entry.hpp>
#include <costate/models/optimizer.hpp>

#include <optional>
#include <string>
#include <vector>

namespace costate {

template <class T = float>
struct FlowModel {
  Flow<T> flow;
  /// The names of the features, and then of the conditions; empty if they have none.
  std::vector<std::string> columns = {};
  /// Present if training can go on from here.
  std::optional<typename Optimizer<T>::State> optimizer = {};
  /// Whatever the writer wants to keep with the model.
  std::map<std::string, std::string> notes = {};
  std::map<std::string, Tensor> attachments = {};
  /// Empty, or the labels of each condition of the data, of which a number has none. The flow has a
  /// condition for each label, which is 1 in the rows that have the label and otherwise 0.
  std::vector<std::vector<std::string>> categories = {};
};

namespace detail {

inline constexpr const char* attachment_prefix = "attachments.";

template <class T>
void check_names(const FlowModel<T>& model, const char* context) {
  const Flow<T>& flow = model.flow;
  Index conditions = 0;
  for (const std::vector<std::string>& labels : model.categories)
    conditions += std::max<Index>(std::ssize(labels), 1);
  require(model.categories.empty() || conditions == flow.conditions(), context,
          "the categories take ", conditions, " conditions where the flow has ", flow.conditions(),
          ".");
  const Index columns =
      model.categories.empty() ? flow.columns() : flow.features() + std::ssize(model.categories);
  require(model.columns.empty() || std::ssize(model.columns) == columns, context, "there are ",
          model.columns.size(), " column names for ", columns, " columns.");
}

template <class T>
void read_optimizer(const nlohmann::json& description, StateDict& tensors, FlowModel<T>& model) {
  const Parameters<T>& parameters = model.flow.parameters();
  auto& state = model.optimizer.emplace();
  state.rule = parse_name<OptimizerRule>(
      description.at("rule").get<std::string>(),
      std::array{name_of(OptimizerRule::adamw), name_of(OptimizerRule::sgd)}, "an optimizer");
  state.steps = integer_in<std::int64_t>(description.at("steps"));
  require(state.steps > 0 && state.steps < std::int64_t{1} << 40,
          "the optimizer's steps are not from 1 to 2^40.");
  state.velocity.resize(parameters.size());
  state.variance.resize(parameters.size());
  for (const ParameterBlock& block : parameters.blocks()) {
    const auto take = [&](const char* prefix, Vector<T>& into) {
      into.segment(block.handle.offset, block.handle.size) =
          tensors.take<T>(prefix + block.name, block.shape);
    };
    take("optimizer.velocity.", state.velocity);
    take("optimizer.variance.", state.variance);
  }
  require(state.variance.minCoeff() >= 0, "the optimizer holds a negative variance.");
}

inline ImageConfig read_image(const nlohmann::json& description) {
  if (!description.contains("image")) return {};
  const nlohmann::json& image = description.at("image");
  return {integers_in(image.at("shape")), image.at("multiscale").get<bool>(),
          integers_in(image.at("strides")), image.at("alpha").get<double>(),
          integer_in<int>(image.at("levels"))};
}

inline nlohmann::json describe_image(const ImageConfig& image) {
  return {{"shape", image.shape},
          {"multiscale", image.multiscale},
          {"strides", image.strides},
          {"alpha", image.alpha},
          {"levels", image.levels}};
}

template <class T>
Flow<T> read_flow(const std::filesystem::path& path, const nlohmann::json& description,
                  StateDict& tensors) {
  const int conditions = integer_in<int>(description.value("conditions", nlohmann::json(0)));
  const ImageConfig image = read_image(description);
  if (!description.contains("networks")) {
    return tensors.take_flow<T>(parse_layer_type(description.at("layer_type").get<std::string>()),
                                parse_activation(description.at("nonlinearity").get<std::string>()),
                                conditions, image);
  }
  Flow<T> flow = build_own_networks<T>(path, description, tensors.left(), conditions, image);
  tensors.take_blocks(flow.parameters());
  return flow;
}

template <class T>
FlowModel<T> read_model(const std::filesystem::path& path, const nlohmann::json& description,
                        StateDict& tensors) {
  FlowModel<T> model{read_flow<T>(path, description, tensors)};
  Flow<T>& flow = model.flow;
  if (!flow.is_for_images()) {
    flow.set_standardization({tensors.take<double>("standardization.mean", {flow.columns()}),
                              tensors.take<double>("standardization.scale", {flow.columns()})});
  }
  if (description.contains("transform"))
    flow.set_transform(read_transform(description.at("transform"), tensors, flow.features()));
  const auto frozen = description.at("frozen").get<std::vector<std::string>>();
  for (const FlowBlock& block : Access::inner(flow).blocks)
    flow.parameters().thaw(block.sqrt_end_time);
  for (const std::string& name : frozen) flow.parameters().freeze(flow.parameters().find(name));

  description.at("columns").get_to(model.columns);
  if (description.contains("categories")) description.at("categories").get_to(model.categories);
  check_names(model, "");
  description.at("notes").get_to(model.notes);
  if (description.contains("optimizer")) {
    read_optimizer(description.at("optimizer"), tensors, model);
  }
  model.attachments = tensors.take_all(attachment_prefix);
  tensors.require_empty();
  return model;
}

template <class T>
FlowModel<T> model_in(const std::filesystem::path& path, TensorFile file) {
  require_format(path, file, flow_format);
  StateDict tensors(path, std::move(file.tensors));
  return with_description(path, file, [&](const nlohmann::json& description) {
    return read_model<T>(path, description, tensors);
  });
}

}  // namespace detail

/// The file is replaced whole or not at all, and the same model always gives the same bytes.
template <class T>
void save_model(const std::filesystem::path& path, const FlowModel<T>& model) {
  const Flow<T>& flow = model.flow;
  detail::check_names(model, "save_model: ");
  const bool resumable = model.optimizer && model.optimizer->steps > 0;
  detail::require(!resumable || (model.optimizer->velocity.size() == flow.parameters().size() &&
                                 model.optimizer->variance.size() == flow.parameters().size()),
                  "save_model: the optimizer's state belongs to another model.");
  detail::refuse_stray_blocks(path, flow);

  TensorFile file;
  const bool own_networks = detail::Access::inner(flow).has_own_networks;
  nlohmann::json description =
      own_networks ? detail::describe_own_networks(path, flow)
                   : nlohmann::json{{"layer_type", name_of(flow.config().layer_type)},
                                    {"nonlinearity", name_of(flow.config().activation)}};
  description["columns"] = model.columns;
  description["frozen"] = nlohmann::json::array();
  description["notes"] = model.notes;
  if (flow.conditions() > 0) description["conditions"] = flow.conditions();
  if (!model.categories.empty()) description["categories"] = model.categories;
  if (!flow.transform().columns.empty())
    description["transform"] = detail::write_transform(flow.transform(), file.tensors);
  for (const ParameterBlock& block : flow.parameters().blocks()) {
    const auto add = [&](const char* prefix, const Vector<T>& values) {
      const std::string name = prefix + block.name;
      file.tensors[name] = detail::finite_tensor("save_model", name, block.shape, values);
    };
    add("", flow.parameters()[block.handle]);
    if (block.role == Role::frozen) description["frozen"].push_back(block.name);
    if (!resumable) continue;
    add("optimizer.velocity.",
        model.optimizer->velocity.segment(block.handle.offset, block.handle.size));
    add("optimizer.variance.",
        model.optimizer->variance.segment(block.handle.offset, block.handle.size));
  }
  for (const auto& [name, tensor] : model.attachments) {
    detail::require(file.tensors.emplace(detail::attachment_prefix + name, tensor).second,
                    "save_model: attachment '", name, "' would take the place of a parameter.");
  }
  if (resumable)
    description["optimizer"] = {{"rule", name_of(model.optimizer->rule)},
                                {"steps", model.optimizer->steps}};
  if (flow.is_for_images()) {
    description["image"] = detail::describe_image(flow.config().image);
  } else {
    file.tensors["standardization.mean"] = {{flow.columns()}, flow.standardization().mean};
    file.tensors["standardization.scale"] = {{flow.columns()}, flow.standardization().scale};
  }

  file.metadata = detail::metadata_for(path, detail::flow_format, description);
  write_safetensors(path, file);
}

/// Reads a model of either precision, to be computed with in T.
template <class T = float>
FlowModel<T> load_model(const std::filesystem::path& path) {
  return detail::model_in<T>(path, read_safetensors(path));
}

/// Reads an FFJORD state dict that was saved as safetensors. The end times come in frozen.
/// A state dict does not record its images, so a flow of those needs `image`.
template <class T = float>
Flow<T> import_ffjord(const std::filesystem::path& path, LayerType layer_type,
                      Activation activation, const ImageConfig& image = {}) {
  detail::StateDict tensors(path, read_safetensors(path).tensors);
  tensors.discard_counters();
  try {
    Flow<T> flow = tensors.take_flow<T>(layer_type, activation, /*conditions=*/0, image);
    tensors.require_empty();
    return flow;
  } catch (const UsageError& error) {
    detail::fail_file(path, error.what());
  }
}

}  // namespace costate
