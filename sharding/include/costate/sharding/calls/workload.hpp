#pragma once

#include <costate/dynamics/traits.hpp>
#include <costate/sharding/calls/time_weights.hpp>
#include <costate/solvers/tableau.hpp>

#include <optional>
#include <span>

namespace costate::detail {

/// Where a matrix that layers multiply by lies among the parameters.
struct MatrixPlace {
  int offset;
  int rows;
  int columns;
  int stride;
};

/// What a device needs to know of a model in order to cut its batch and choose its kernels.
struct Workload {
  int cpu_tile_rows = 32;
  std::span<const MatrixPlace> matrices = {};  // None for a functor.
  int parts = 1;
  int scalar_bytes = 0;
  Traits traits = {};
  int gpu_tile_rows = 0;  // 0 to go by the batch's size.
  int widest_factor = 0;  // That of a LayerPlan, once the job is bound.
  int chain_depth = 0;    // The layers of each Mlp, if the model has nothing else and no dropout.
  bool differentiable = true;
  std::span<const TimeWeights> time_weights = {};  // Those of layers are known once it is bound.
  /// The largest of those, if GPUs have newer weights than the host.
  std::optional<double> time_weight = {};
  bool is_problem = false;  // It is the dynamics of a Problem, and not a flow or a model.

  /// On a GPU, the host drives a network under a stiff method.
  [[nodiscard]] Workload under(const Tableau& method) const {
    Workload result = *this;
    if (method.stiff == nullptr) return result;
    result.traits.stiff = true;
    result.traits.streamed = traits.streamed || traits.network;
    return result;
  }

  template <class T>
  [[nodiscard]] Workload in(Traits of_dynamics) const {
    Workload result = *this;
    result.scalar_bytes = sizeof(T);
    result.traits = of_dynamics;
    return result;
  }
};

}  // namespace costate::detail
