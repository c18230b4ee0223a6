#pragma once

// What `train` does to a flow's weights, besides the optimiser's steps.

#include <costate/models/flows/flow.hpp>

#include <algorithm>
#include <cstdint>

namespace costate::program {

/// All blocks end to end, in the order of registration.
template <class T>
Vector<T> flat_weights(const Flow<T>& flow) {
  const Parameters<T>& parameters = flow.parameters();
  Vector<T> values(parameters.size());
  for (const ParameterBlock& block : parameters.blocks())
    values.segment(block.handle.offset, block.handle.size) = parameters[block.handle];
  return values;
}

template <class T>
Flow<T> with_weights(const Flow<T>& like, const Vector<T>& values) {
  Flow<T> flow = like.copy();
  for (const ParameterBlock& block : flow.parameters().blocks())
    flow.parameters().edit(block.handle) = values.segment(block.handle.offset, block.handle.size);
  return flow;
}

/// Takes in the weights of `step`, as it is to every `interval` steps. The average then covers
/// about the last tenth of the steps so far, however long the run turns out to be.
template <class T>
void update_average(Vector<T>& average, const Flow<T>& flow, std::int64_t step,
                    std::int64_t interval) {
  const double share = 10 * static_cast<double>(interval) / static_cast<double>(step);
  const Vector<T> latest = flat_weights(flow);
  average = share >= 1 ? latest : Vector<T>(average + static_cast<T>(share) * (latest - average));
}

/// Zeroes the last layer of each network and resets the norms, so that the flow is the Gaussian of
/// its transform. False for a flow whose networks are not those of the program.
template <class T>
bool make_gaussian(Flow<T>& flow) {
  const std::string last =
      detail::Access::inner(flow).has_own_networks
          ? "odefunc.diffeq.output."
          : detail::message("odefunc.diffeq.layers.", flow.config().hidden.size(), ".");
  Parameters<T>& parameters = flow.parameters();
  const std::vector<ParameterBlock>& blocks = parameters.blocks();
  const auto is_last = [&](const ParameterBlock& block) {
    return block.name.find(last) != std::string::npos;
  };
  if (flow.is_for_images() || std::ranges::none_of(blocks, is_last)) return false;
  for (const ParameterBlock& block : blocks) {
    if (is_last(block)) parameters.edit(block.handle).setZero();
  }
  for (const detail::MovingNormBlocks& norm : detail::Access::inner(flow).norms) {
    for (const Param block : {norm.weight, norm.bias, norm.mean}) parameters.edit(block).setZero();
    parameters.edit(norm.variance).setOnes();
  }
  return true;
}

}  // namespace costate::program
