#pragma once

#include <costate/detail/snapshot.hpp>
#include <costate/models/detail/flow_field.hpp>
#include <costate/models/flow.hpp>
#include <costate/models/flow_options.hpp>
#include <costate/sharding/detail/settings.hpp>
#include <costate/sharding/detail/tiling.hpp>

namespace costate::detail {

template <class T>
Tiling flow_tiling(const Flow<T>& flow, const Options& options, Index rows) {
  return {rows,
          options.tile_rows > 0 ? options.tile_rows : flow.ode_blocks()[0].network.tile_rows()};
}

/// The checked arguments of one call, which its tiles share.
template <class T>
struct FlowCall {
  const Flow<T>& flow;
  const Snapshot<T>& values;
  const FlowOptions& options;
  const char* operation;
  Random noise;
  FlowTerms terms;
  SolverSettings solver;
  AdjointSettings adjoint;
  Tiling tiling;

  FlowCall(const char* name, const Flow<T>& model, const Snapshot<T>& snapshot,
           const FlowOptions& chosen, Index rows, Index columns, bool differentiable)
      : flow(model),
        values(snapshot),
        options(chosen),
        operation(name),
        noise(chosen.noise_seed),
        terms{chosen.trace == Trace::hutchinson,
              differentiable && (chosen.kinetic_weight != 0 || chosen.jacobian_weight != 0),
              differentiable},
        solver(solver_settings<T>(chosen.solver, name)),
        adjoint(adjoint_settings(chosen.solver, name)),
        tiling(flow_tiling(model, chosen.solver, rows)) {
    require(columns == flow.features(), name, ": the data has ", columns,
            " columns, but the flow has ", flow.features(), " features.");
    require(is_finite(chosen.kinetic_weight + chosen.jacobian_weight) &&
                chosen.kinetic_weight >= 0 && chosen.jacobian_weight >= 0,
            name, ": the weights of the penalties must be finite and not negative.");
    if (chosen.noise == nullptr) return;
    require(terms.hutchinson, name, ": noise was given, but the trace is exact.");
    require(chosen.noise->rows() == rows && chosen.noise->cols() == columns, name,
            ": the noise is ", chosen.noise->rows(), " x ", chosen.noise->cols(),
            ", but the data is ", rows, " x ", columns, ".");
  }
};

}  // namespace costate::detail
