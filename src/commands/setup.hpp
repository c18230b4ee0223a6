#pragma once

// From arguments to the library's devices and options.

#include <fmt/format.h>

#include <string>

#include "commands/arguments.hpp"
#include "commands/files.hpp"
#include "commands/outputs.hpp"
#include "runtime/launch.hpp"
#include "runtime/solver_choices.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

Workers make_workers(const SolverArguments& arguments, const Launch& launch);

/// `tolerance` stands in for a missing --rtol.
FlowOptions make_options(const SolverArguments& arguments, double tolerance,
                         const FlowConfig& flow);

/// The same for a command that takes gradients.
template <class T>
FlowOptions gradient_options(const SolverArguments& arguments, double tolerance,
                             const Flow<T>& flow) {
  detail::require(
      !detail::Access::inner(flow).has_kink || arguments.allow_discontinuous,
      "with relu the trace jumps, and the gradient misses how the jumps move. Use a smooth "
      "--nonlinearity, or give --allow-discontinuous to take that gradient all the same.");
  return make_options(arguments, tolerance, flow.config());
}

/// The kinds that the flags name, or those that suit the data.
LayerType layer_type_of(const std::optional<std::string>& name, const ImageConfig& image);
Activation activation_of(const std::optional<std::string>& name, const ImageConfig& image);

/// In nats, and for images in bits a dimension too.
template <class T>
std::string density_text(const Flow<T>& flow, double negative_log_density) {
  if (!flow.is_for_images()) return fmt::format("{:g} nats", negative_log_density);
  return fmt::format("{:g} nats, or {:g} bits a dimension", negative_log_density,
                     bits_per_dimension(flow, negative_log_density));
}

/// What to say after a density that is only an estimate.
inline const char* trace_remark(const FlowOptions& options) {
  return options.trace == Trace::hutchinson ? ", by Hutchinson's estimate" : "";
}

/// A tolerance whose error is near what the precision can show.
double fine_tolerance(const SolverArguments& arguments);

/// Calls `command.template operator()<T>()` for the precision that was asked for.
template <class Command>
int in_precision(const SolverArguments& arguments, const Command& command) {
  return arguments.precision == "double" ? command.template operator()<double>()
                                         : command.template operator()<float>();
}

}  // namespace costate::program
