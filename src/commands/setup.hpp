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

template <class T>
void require_smooth(const SolverArguments& arguments, const Flow<T>& flow) {
  detail::require(
      !detail::Access::inner(flow).has_kink || arguments.allow_discontinuous,
      "with relu the trace jumps, and the gradient misses how the jumps move. Use a smooth "
      "--nonlinearity, or give --allow-discontinuous to take that gradient all the same.");
}

/// `make_options` for a command that takes gradients of the log density.
template <class T>
FlowOptions gradient_options(const SolverArguments& arguments, double tolerance,
                             const Flow<T>& flow) {
  require_smooth(arguments, flow);
  return make_options(arguments, tolerance, flow.config());
}

/// The kinds that the flags name, or those that suit the data.
LayerType layer_type_of(const std::optional<std::string>& name, const ImageConfig& image);
Activation activation_of(const std::optional<std::string>& name, const ImageConfig& image);

/// Roughly the multiply-adds in one evaluation of the network and its trace on one row.
template <class T>
double cost_of_row(const Flow<T>& flow, Trace trace) {
  const std::vector<int> shape = flow.config().image.shape;
  const double pixels = shape.empty() ? 1 : flow.features() / static_cast<double>(shape[0]);
  return static_cast<double>(flow.parameters().size()) * pixels *
         (trace == Trace::exact ? 1 + flow.features() : 2);
}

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

/// `make_options` with that tolerance.
inline FlowOptions fine_options(const SolverArguments& arguments, const FlowConfig& flow) {
  return make_options(arguments, fine_tolerance(arguments), flow);
}

/// Calls `command.template operator()<T>()` for the precision that was asked for.
template <class Command>
int in_precision(const SolverArguments& arguments, const Command& command) {
  return arguments.precision == "double" ? command.template operator()<double>()
                                         : command.template operator()<float>();
}

}  // namespace costate::program
