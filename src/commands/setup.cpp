#include "commands/setup.hpp"

#include <costate/models/detail/files.hpp>
#include <costate/models/layer_kinds.hpp>
#include <costate/random.hpp>

#include "commands/images.hpp"
#include "data/table.hpp"

namespace costate::program {

using detail::fail_file;
using detail::parse_name;
using detail::require;

Workers make_workers(const SolverArguments& arguments, const Launch& launch) {
  require(!arguments.tf32 || arguments.precision != "double",
          "--tf32 is a way to multiply floats, but --precision is double.");
  return Workers({arguments.devices, arguments.kernels, arguments.timeout, arguments.tf32},
                 launch.connect(arguments.timeout));
}

FlowOptions make_options(const SolverArguments& arguments, double tolerance,
                         const FlowConfig& flow) {
  const bool images = !flow.image.shape.empty();
  FlowOptions options;
  Options& solver = options.solver;
  solver.method = method_named(arguments.solver.value_or("dopri5"));
  solver.adjoint =
      parse_name<Adjoint>(arguments.adjoint.value_or("automatic"), adjoint_names, "an adjoint");
  solver.rtol = arguments.rtol.value_or(tolerance);
  solver.atol = arguments.atol.value_or(solver.rtol);
  solver.steps = arguments.steps.value_or(default_steps(solver.method));
  // A network's step is costly, and a flow that needs this many has gone wrong.
  solver.max_steps = arguments.max_steps.value_or(10'000);
  solver.tile_rows = arguments.tile_rows;
  solver.memory_per_row =
      static_cast<std::size_t>(arguments.memory_per_row.value_or(images ? 256 : 4) * (1 << 20));
  // The exact trace takes a pass through the network for each pixel.
  const bool estimates = arguments.noise || (images && flow.features > 256);
  options.trace = parse_name<Trace>(arguments.trace.value_or(estimates ? "hutchinson" : "exact"),
                                    std::array{"exact", "hutchinson"}, "a trace");
  return options;
}

LayerType layer_type_of(const std::optional<std::string>& name, const ImageConfig& image) {
  return parse_layer_type(name.value_or(image.shape.empty() ? "concatsquash" : "concat"));
}

Activation activation_of(const std::optional<std::string>& name, const ImageConfig& image) {
  return parse_activation(name.value_or(image.shape.empty() ? "tanh" : "softplus"));
}

double fine_tolerance(const SolverArguments& arguments) {
  if (arguments.tf32) return detail::finest_tf32_rtol;
  return arguments.precision == "double" ? 1e-10 : 1e-6;
}

Inputs Inputs::resized(Index rows) const {
  Inputs result{Matrix<double>(rows, data.cols()), Matrix<double>(rows, noise.cols())};
  for (Index row = 0; row < rows; ++row) {
    result.data.row(row) = data.row(row % data.rows());
    if (noise.size() > 0) result.noise.row(row) = noise.row(row % data.rows());
  }
  return result;
}

FlowOptions Inputs::with_noise(FlowOptions options, std::uint64_t seed) const {
  options.noise = noise.size() > 0 ? &noise : nullptr;
  options.noise_seed = seed;
  return options;
}

Inputs read_inputs(const ScoreArguments& arguments, const std::vector<std::string>& model_columns,
                   const FlowConfig& flow) {
  const int features = flow.features;
  const bool renames_conditions = !arguments.conditions.empty();
  require(!renames_conditions || std::ssize(arguments.conditions) == flow.conditions,
          "--condition names ", arguments.conditions.size(), " columns, but the model has ",
          flow.conditions, " conditions.");
  ColumnChoice choice{arguments.columns, arguments.columns.empty(), arguments.conditions};
  if (!model_columns.empty()) {
    const auto first_condition = model_columns.begin() + features;
    if (choice.from_model) choice.wanted.assign(model_columns.begin(), first_condition);
    if (!renames_conditions) choice.last.assign(first_condition, model_columns.end());
  }
  require(std::ssize(choice.last) == flow.conditions,
          "the model's columns have no names. Say which are its conditions with --condition.");
  // Training draws a toy's rows from the seed itself; these must be others.
  const ToyDraw fresh{10'000, ~arguments.seed};
  Table table = read_data(arguments.data, choice, fresh, arguments.reading);
  require_images(arguments.data, table, flow.image);
  Inputs inputs{std::move(table.values), {}};
  if (inputs.data.cols() != features + flow.conditions) {
    fail_file(arguments.data, "it gives ", inputs.data.cols(), " columns, but the model has ",
              features + flow.conditions, ". Choose them with --columns.");
  }
  if (arguments.solver.noise) {
    inputs.noise = read_data(*arguments.solver.noise, {}, fresh, {}).values;
    if (inputs.noise.rows() != inputs.data.rows() || inputs.noise.cols() != features) {
      fail_file(*arguments.solver.noise, "the noise is ", inputs.noise.rows(), " x ",
                inputs.noise.cols(), ", but the data is ", inputs.data.rows(), " x ", features,
                ".");
    }
  }
  return inputs;
}

}  // namespace costate::program
