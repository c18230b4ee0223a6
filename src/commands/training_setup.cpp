#include "commands/training_setup.hpp"

#include <costate/models/flows/residual_network.hpp>
#include <costate/models/flows/u_network.hpp>

#include "commands/activity.hpp"
#include "commands/column_checks.hpp"
#include "commands/flow_weights.hpp"
#include "commands/images.hpp"
#include "commands/model_columns.hpp"
#include "commands/row_weights.hpp"
#include "commands/samples.hpp"
#include "commands/setup.hpp"
#include "commands/transforms.hpp"
#include "data/columns.hpp"

namespace costate::program {

using detail::fail_file;

namespace {

int conditions_of(const TrainArguments& arguments) {
  return static_cast<int>(arguments.conditions.size());
}

std::vector<std::string> model_names(const TrainArguments& arguments, const Table& table) {
  return {table.columns.begin(),
          table.columns.end() - (arguments.weights && !table.columns.empty() ? 1 : 0)};
}

void vet_names(const TrainArguments& arguments, const Table& table) {
  try {
    static_cast<void>(nlohmann::json(table.columns).dump());
  } catch (const nlohmann::json::exception&) {
    fail_file(arguments.data, "a column's name is not UTF-8. Save the file as UTF-8.");
  }
  if (std::ranges::count(table.columns, "") > 0)
    fail_file(arguments.data, "a column has no name. Give it one, or leave it out with --columns.");
  std::vector<std::string> names = table.columns;
  std::ranges::sort(names);
  const auto twin = std::ranges::adjacent_find(names);
  if (twin != names.end() && table.image_shape.empty())
    fail_file(arguments.data, "two columns are named ", quote(*twin),
              ", so `score` could not tell them apart. Rename one.");
}

template <class T>
void require_same_model(const TrainArguments& arguments, const FlowModel<T>& model) {
  const std::string path = resumed_file(arguments.out);
  const FlowConfig flow = model.flow.config();
  const char* const layers = layer_flag(arguments);
  if (detail::Access::inner(model.flow).has_own_networks && layers != nullptr)
    fail_file(path, "it has networks of its own, which ", layers,
              " does not describe. Leave that out.");
  Flags earlier = flags_to_resume(arguments.out);
  Flags now = arguments.deciding_flags;
  const auto same = [&](const char* flag) { return std::pair{flag, earlier[flag] == now[flag]}; };
  for (const auto& [flag, agrees] :
       {std::pair{"--dims", arguments.dims == flow.hidden},
        {"--num-blocks", arguments.num_blocks == flow.blocks},
        {"--layer-type", layer_type_of(arguments.layer_type, flow.image) == flow.layer_type},
        {"--nonlinearity", activation_of(arguments.nonlinearity, flow.image) == flow.activation},
        {"--batch-norm", arguments.batch_norm == flow.batch_norm},
        same("--network"),
        same("--width"),
        same("--depth"),
        same("--bounds"),
        same("--transforms")}) {
    if (!agrees && arguments.deciding_flags.contains(flag))
      fail_file(path, "it has another ", flag, ", which --resume cannot change.");
  }
}

template <class T>
void require_resumable(const TrainArguments& arguments, const Table& table,
                       const FlowModel<T>& model) {
  const std::string path = resumed_file(arguments.out);
  const std::string& first = model.flow.parameters().blocks().front().name;
  if (sizeof(T) == 4 && !read_safetensors(path).tensors.at(first).single)
    fail_file(path, "it is in double. Add --precision double, or digits would be lost.");
  const std::vector<std::string> names = model_names(arguments, table);
  const bool named = !model.columns.empty() && !names.empty();
  if (model.flow.features() != size_of(arguments, table).features ||
      ModelColumns(model).conditions() != conditions_of(arguments) ||
      (named && !std::ranges::equal(model.columns, names, {}, folded, folded))) {
    fail_file(path,
              "it was trained on other columns than these. Give the same DATA, --columns and "
              "--condition.");
  }
  require_same_model(arguments, model);
  require_within(arguments.data, table, model.flow.transform().columns);
}

template <class T>
FlowModel<T> new_model(const TrainArguments& arguments, const Plan& plan, const Table& table) {
  const int features = size_of(arguments, table).features;
  std::vector<Labels> categories =
      categories_in(arguments.data, table, features, conditions_of(arguments));
  const int conditions = flow_conditions(categories, conditions_of(arguments));
  const ImageConfig image = image_config(arguments.image, table);
  typename Flow<T>::MakeNetwork make_network;
  if (plan.residual && image.shape.empty())
    make_network = ResidualNetwork{conditions, plan.width, plan.depth, arguments.seed};
  if (plan.residual && !image.shape.empty()) make_network = UNetwork{plan.width, arguments.seed};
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
  make_gaussian(flow);
  return {.flow = std::move(flow),
          .columns = model_names(arguments, table),
          .categories = std::move(categories)};
}

/// Widens any range that the model has under `name` to that of these columns.
void note_range(Attachments& attachments, const char* name, const auto& columns) {
  const Index count = columns.cols();
  if (count == 0) return;
  Tensor& range = attachments[name];
  const bool is_new = range.values.size() != 2 * count;
  if (is_new) range = {{2, count}, Vector<double>(2 * count)};
  for (Index i = 0; i < count; ++i) {
    const auto values = columns.col(i);
    range.values[i] = std::min(values.minCoeff(), is_new ? values[0] : range.values[i]);
    range.values[count + i] =
        std::max(values.maxCoeff(), is_new ? values[0] : range.values[count + i]);
  }
}

}  // namespace

Table read_training_data(const TrainArguments& arguments,
                         const std::optional<std::vector<std::string>>& resumed) {
  ColumnChoice choice{arguments.columns, false, arguments.conditions, arguments.categories,
                      arguments.conditions.size()};
  if (arguments.weights) choice.last.push_back(*arguments.weights);
  for (const std::string& name : arguments.categories) {
    detail::require(place_of_name(arguments.conditions, name).has_value(),
                    "--categories: ", quote(name),
                    " is not a --condition, and only a condition can be a category.");
  }
  Table table = read_data(arguments.data, choice, {500'000, arguments.seed}, arguments.reading);
  if (table.values.cols() == std::ssize(choice.last))
    fail_file(arguments.data, "every column is a condition or a weight, so none is left to model.");
  // The other commands have a model to tell them how many columns there are.
  if (table.may_be_one_column && arguments.columns.empty() && choice.last.empty() &&
      !arguments.resume) {
    fail_file(arguments.data,
              "it has no header, and a line such as 1,5 could be one number or two. Give --decimal "
              "comma for one, or --decimal point for two.");
  }
  if (table.image_shape.empty()) table.image_shape = arguments.image.shape;
  const bool images = !table.image_shape.empty();
  for (const char* flag : {"--weights", "--bounds", "--transforms", "--depth"})
    detail::require(!images || !arguments.deciding_flags.contains(flag), flag,
                    " is for tables, and not for images.");
  if (arguments.weights) prepare_weights(arguments.data, table);
  if (table.values.rows() < 2) fail_file(arguments.data, "training takes at least two rows.");
  vet_names(arguments, table);
  // The noise that is added to a pixel gives even a constant one a density.
  if (!images) vet_columns(arguments, table, resumed);
  return table;
}

DataSize size_of(const TrainArguments& arguments, const Table& table) {
  return {table.values.rows(),
          static_cast<int>(table.values.cols()) - conditions_of(arguments) -
              (arguments.weights ? 1 : 0),
          !table.image_shape.empty()};
}

template <class T>
Start<T> make_start(const TrainArguments& arguments, const Plan& plan, Table table,
                    std::optional<FlowModel<T>> resumed) {
  const bool is_new = !resumed;
  if (resumed) require_resumable(arguments, table, *resumed);
  FlowModel<T> model = resumed ? std::move(*resumed) : new_model<T>(arguments, plan, table);
  Flow<T>& flow = model.flow;
  require_images(arguments.data, table, flow.config().image);
  const bool fits = is_new && !flow.is_for_images();
  TransformOptions options;
  if (fits) {
    options = transform_options(arguments, table, flow.features());
    warn_of_spikes(table, options.known);
    warn_of_dependence(table, options.known);
  }

  History history{detach_held_out(model.attachments), {}};
  std::optional<UnfinishedRun<T>> earlier = detach_run(resumed_file(arguments.out), model);
  if (earlier) history.unfinished = earlier->state;
  Matrix<double> data =
      ModelColumns(model.columns, flow.features(), flow.conditions(), model.categories)
          .for_flow(arguments.data, std::move(table), flow.features());
  note_range(model.attachments, ModelColumns::range_attachment,
             data.middleCols(flow.features(), flow.conditions()));
  if (fits || model.attachments.contains(feature_range_attachment))
    note_range(model.attachments, feature_range_attachment, data.leftCols(flow.features()));
  if (fits) flow.set_standardization(Standardization::of(data.leftCols(flow.columns())));
  TrainingRows rows(arguments, history, std::move(data), flow.is_for_images() ? 128 : 2048);
  if (fits && transforms_anything(options) && rows.training.rows() >= 2) {
    const Activity activity("Choosing the transforms");
    rows.weights ? fit_transform(flow, rows.some(32'768), options)
                 : fit_transform(flow, rows.training, options);
  }
  return {std::move(model), std::move(rows), std::move(earlier)};
}

template Start<float> make_start(const TrainArguments&, const Plan&, Table,
                                 std::optional<FlowModel<float>>);
template Start<double> make_start(const TrainArguments&, const Plan&, Table,
                                  std::optional<FlowModel<double>>);

template <class T>
FlowOptions training_options(const TrainArguments& arguments, const Plan& plan,
                             const Flow<T>& flow) {
  if (!plan.matches()) require_smooth(arguments.solver, flow);
  FlowOptions options = make_options(arguments.solver, 1e-3, flow.config());
  // The exact trace costs a tangent a feature, and Hutchinson's one.
  if (!arguments.solver.trace && flow.features() > 4) options.trace = Trace::hutchinson;
  options.noise_seed = arguments.seed;
  options.kinetic_weight = arguments.kinetic;
  options.jacobian_weight = arguments.jacobian;
  options.objective = plan.objective;
  return options;
}

template FlowOptions training_options(const TrainArguments&, const Plan&, const Flow<float>&);
template FlowOptions training_options(const TrainArguments&, const Plan&, const Flow<double>&);

OptimizerConfig optimizer_config(const TrainArguments& arguments, const Plan& plan) {
  return {.rule = arguments.optimizer == "sgd" ? OptimizerRule::sgd : OptimizerRule::adamw,
          .learning_rate = plan.learning_rate,
          .variance_decay = 0.99,
          .weight_decay = plan.weight_decay,
          .clip_norm = arguments.clip,
          .warmup_steps = plan.warmup_steps(plan.steps),
          .total_steps = plan.steps};
}

}  // namespace costate::program
