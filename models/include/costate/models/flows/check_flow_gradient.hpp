#pragma once

#include <costate/models/flows/density.hpp>
#include <costate/models/flows/flow_gradient.hpp>
#include <costate/sharding/calls/differences.hpp>
#include <costate/solvers/methods/dop853.hpp>

namespace costate {
namespace detail {

/// Calls `on_block(done)` before it turns to each trained block.
template <class T, DeviceSet Devices, class OnBlock>
GradientCheck check_flow_gradient(const Devices& devices, const Flow<T>& flow, const Rows& data,
                                  const FlowOptions& options, const OnBlock& on_block) {
  const FlowGradient<T> gradient = loss_gradient(devices, flow, data, options);
  Flow<double> reference = flow.template copy<double>();
  FlowOptions tight = options;
  tight.solver = for_differences<double>(options.solver);
  // At so tight a tolerance a high order takes far fewer evaluations, unless there are kinks.
  const Activation activation = flow.config().activation;
  if (tight.solver.steps == 0 && activation != Activation::relu && activation != Activation::elu)
    tight.solver.method = dop853;
  const auto loss = [&] {
    // Only the gradient's pass has the penalties or flow matching, and sums over processes.
    const bool penalised = options.kinetic_weight != 0 || options.jacobian_weight != 0;
    const bool matches = options.objective == FlowObjective::matching;
    if (penalised || matches || gradient.failed_rows > 0 ||
        engine_of(devices).processes().size() > 1)
      return loss_gradient(devices, reference, data, tight).loss;
    return -log_density(devices, reference, data, tight).mean();
  };

  GradientChecker checker(loss, gradient.loss, differences_for<double>);
  for (const ParameterBlock& block : flow.parameters().blocks()) {
    if (block.role != Role::trained) continue;
    on_block(checker.result().entries.size());
    Parameters<double>& values = reference.parameters();
    checker.check(block.name, gradient[block.handle], values.edit(values.find(block.name)).data());
  }
  return checker.result();
}

}  // namespace detail

/// Checks the gradient that `loss_gradient` gives for the same arguments, block by block, against
/// differences of the loss taken in double at a tight tolerance.
template <class T, detail::DeviceSet Devices>
GradientCheck check_gradient(const Devices& devices, const Flow<T>& flow, const Rows& data,
                             const FlowOptions& options = {}) {
  return detail::check_flow_gradient(devices, flow, data, options, [](std::size_t /*done*/) {});
}

}  // namespace costate
