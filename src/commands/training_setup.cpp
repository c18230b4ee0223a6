#include "commands/training_setup.hpp"

#include <costate/models/flows/residual_network.hpp>

#include "commands/checkpoint.hpp"
#include "commands/column_checks.hpp"
#include "commands/images.hpp"
#include "commands/setup.hpp"
#include "data/columns.hpp"

namespace costate::program {

using detail::fail_file;

namespace {

void require_same_architecture(const TrainArguments& arguments, const FlowConfig& flow) {
  for (const auto& [flag, agrees] :
       {std::pair{"--dims", arguments.dims == flow.hidden},
        {"--num-blocks", arguments.num_blocks == flow.blocks},
        {"--layer-type", layer_type_of(arguments.layer_type, flow.image) == flow.layer_type},
        {"--nonlinearity", activation_of(arguments.nonlinearity, flow.image) == flow.activation},
        {"--batch-norm", arguments.batch_norm == flow.batch_norm}}) {
    if (!agrees && arguments.deciding_flags.contains(flag))
      fail_file(resumed_file(arguments.out), "it has another ", flag,
                ", which --resume cannot change.");
  }
}

/// One of the flags that describe layers, or null if none was given.
const char* layer_flag(const TrainArguments& arguments) {
  for (const char* flag : {"--dims", "--layer-type", "--nonlinearity", "--strides"}) {
    if (arguments.deciding_flags.contains(flag)) return flag;
  }
  return nullptr;
}

void refuse_layer_flags(const TrainArguments& arguments) {
  if (const char* const flag = layer_flag(arguments))
    fail_file(resumed_file(arguments.out), "it has networks of its own, which ", flag,
              " does not describe. Leave that out.");
}

double learning_rate(const TrainArguments& arguments, const FlowConfig& flow) {
  if (!flow.image.shape.empty()) return arguments.lr.value_or(0.001);
  return arguments.lr.value_or(arguments.matches() ? 0.006 : 0.01);
}

}  // namespace

std::int64_t steps_in_all(const TrainArguments& arguments) {
  if (arguments.iters > 0) return arguments.iters;
  return arguments.matches() ? 20'000 : 3000;
}

int batch_size(const TrainArguments& arguments, const FlowConfig& flow) {
  if (!flow.image.shape.empty()) return arguments.batch_size.value_or(200);
  return arguments.batch_size.value_or(arguments.matches() ? 512 : 128);
}

Table read_training_data(const TrainArguments& arguments) {
  Table table = read_data(arguments.data, {arguments.columns, false, arguments.conditions},
                          {500'000, arguments.seed}, arguments.reading);
  if (table.values.cols() == std::ssize(arguments.conditions))
    fail_file(arguments.data, "every column is a condition, so none is left to model.");
  // The other commands have a model to tell them how many columns there are.
  if (table.may_be_one_column && arguments.columns.empty() && arguments.conditions.empty() &&
      !arguments.resume) {
    fail_file(arguments.data,
              "it has no header, and a line such as 1,5 could be one number or two. Give --decimal "
              "comma for one, or --decimal point for two.");
  }
  if (table.values.rows() < 2) fail_file(arguments.data, "training takes at least two rows.");
  try {
    static_cast<void>(nlohmann::json(table.columns).dump());
  } catch (const nlohmann::json::exception&) {
    fail_file(arguments.data, "a column's name is not UTF-8. Save the file as UTF-8.");
  }
  if (std::ranges::count(table.columns, "") > 0)
    fail_file(arguments.data, "a column has no name. Give it one, or leave it out with --columns.");
  if (table.image_shape.empty()) table.image_shape = arguments.image.shape;
  // The noise that is added to a pixel gives even a constant one a density.
  if (!table.image_shape.empty()) return table;
  std::vector<std::string> names = table.columns;
  std::ranges::sort(names);
  if (const auto twin = std::ranges::adjacent_find(names); twin != names.end())
    fail_file(arguments.data, "two columns are named ", quote(*twin),
              ", so `score` could not tell them apart. Rename one.");
  vet_columns(arguments, table);
  return table;
}

template <class T>
FlowModel<T> starting_model(const TrainArguments& arguments, const Table& table) {
  const auto conditions = static_cast<int>(arguments.conditions.size());
  const auto features = static_cast<int>(table.values.cols()) - conditions;
  if (arguments.resume) {
    const std::string path = resumed_file(arguments.out);
    FlowModel<T> model = load_model<T>(path);
    const std::string& first = model.flow.parameters().blocks().front().name;
    if (sizeof(T) == 4 && !read_safetensors(path).tensors.at(first).single) {
      fail_file(path, "it is in double. Add --precision double, or digits would be lost.");
    }
    const bool named = !model.columns.empty() && !table.columns.empty();
    if (model.flow.features() != features || model.flow.conditions() != conditions ||
        (named && !std::ranges::equal(model.columns, table.columns, {}, folded, folded))) {
      fail_file(path,
                "it was trained on other columns than these. Give the same DATA, --columns and "
                "--condition.");
    }
    if (detail::Access::inner(model.flow).has_own_networks) refuse_layer_flags(arguments);
    require_same_architecture(arguments, model.flow.config());
    require_images(arguments.data, table, model.flow.config().image);
    return model;
  }
  const ImageConfig image = image_config(arguments.image, table);
  typename Flow<T>::MakeNetwork make_network;
  if (arguments.matches() && image.shape.empty() && layer_flag(arguments) == nullptr)
    make_network = ResidualNetwork{.conditions = conditions, .seed = arguments.seed};
  Flow<T> flow({.features = features,
                .conditions = conditions,
                .hidden = arguments.dims,
                .blocks = arguments.num_blocks,
                .layer_type = layer_type_of(arguments.layer_type, image),
                .activation = activation_of(arguments.nonlinearity, image),
                .batch_norm = arguments.batch_norm,
                .end_time = arguments.end_time,
                .train_end_time = arguments.train_end_time,
                .seed = arguments.seed,
                .image = image},
               make_network);
  require_images(arguments.data, table, image);
  if (!flow.is_for_images()) flow.set_standardization(Standardization::of(table.values));
  return {std::move(flow), table.columns};
}

template FlowModel<float> starting_model(const TrainArguments&, const Table&);
template FlowModel<double> starting_model(const TrainArguments&, const Table&);

template <class T>
FlowOptions training_options(const TrainArguments& arguments, const Flow<T>& flow) {
  FlowOptions options = gradient_options(arguments.solver, 1e-3, flow);
  // The exact trace costs a tangent a feature, and Hutchinson's one.
  if (!arguments.solver.trace && flow.features() > 4) options.trace = Trace::hutchinson;
  options.noise_seed = arguments.seed;
  options.kinetic_weight = arguments.kinetic;
  options.jacobian_weight = arguments.jacobian;
  options.objective = arguments.matches() ? FlowObjective::matching : FlowObjective::likelihood;
  return options;
}

template FlowOptions training_options(const TrainArguments&, const Flow<float>&);
template FlowOptions training_options(const TrainArguments&, const Flow<double>&);

FlowOptions evaluation_options(const TrainArguments& arguments, const FlowConfig& flow) {
  const double tolerance = arguments.solver.tf32 ? detail::finest_tf32_rtol : 1e-5;
  return {
      .solver = {.rtol = tolerance, .atol = tolerance, .max_steps = 10'000},
      .trace = flow.features > 64 || !flow.image.shape.empty() ? Trace::hutchinson : Trace::exact};
}

OptimizerConfig optimizer_config(const TrainArguments& arguments, const FlowConfig& flow) {
  return {.rule = arguments.optimizer == "sgd" ? OptimizerRule::sgd : OptimizerRule::adamw,
          .learning_rate = learning_rate(arguments, flow),
          .variance_decay = 0.99,
          .weight_decay = arguments.weight_decay,
          .clip_norm = arguments.clip,
          .warmup_steps = arguments.iters / 50,
          .total_steps = arguments.iters};
}

}  // namespace costate::program
