#include "commands/setup.hpp"

#include <costate/nn/layer_kinds.hpp>

namespace costate::program {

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
  solver.allow_discontinuous = arguments.allow_discontinuous;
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

}  // namespace costate::program
