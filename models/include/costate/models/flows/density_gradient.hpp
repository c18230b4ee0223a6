#pragma once

#include <costate/models/flows/flow_gradient.hpp>

namespace costate {

/// The log density of each row of `data`, and its gradient by the row's features.
template <class T, detail::DeviceSet Devices>
DensityGradient log_density_gradient(const Devices& devices, const Flow<T>& flow, const Rows& data,
                                     FlowOptions options = {}) {
  constexpr const char* operation = "log_density_gradient";
  detail::require(!flow.is_for_images(), operation, ": it is for tables, and not for images.");
  options.kinetic_weight = options.jacobian_weight = 0;
  options.objective = FlowObjective::likelihood;
  options.solver.seminorm = true;  // The parameters' gradient is not wanted.

  DensityGradient result{Vector<double>(data.rows()), Matrix<double>(data.rows(), flow.features())};
  FlowGradient<T> unused;
  const auto run = [&](auto& job, const detail::Tiling& tiling) {
    return detail::run_tiles(devices, job, tiling);
  };
  detail::with_gradient_job(devices, run, operation, flow, {detail::Access::inner(data)}, options,
                            Random(options.noise_seed), unused, &result);
  return result;
}

}  // namespace costate
