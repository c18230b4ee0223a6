#pragma once

// An ODE block of a flow whose network is a DenseNetwork.

#include <costate/models/flows/flow_rows.hpp>
#include <costate/models/flows/gathered_flow.hpp>

namespace costate::detail {

/// The field that suits a team.
template <class T, class SomeTeam>
struct DenseFlowField {
  using Type = FlowField<T>;
};

template <class T>
struct DenseFlowField<T, CpuTeam> {
  using Type = GatheredFlowField<T>;
};

template <class T, class SomeTeam, bool Differentiable>
struct DenseBlock {
  using Field = typename DenseFlowField<T, SomeTeam>::Type;

  Tile<T> noise;  // Saved for the backward pass.
  Field field;
  BlockSolve<T, Field, Differentiable> solve;

  COSTATE_HD DenseBlock(Arena& arena, int index, const FlowTask<T>& task, const Setting<T>& setting)
      : noise(arena.tile<T>(task.features)),
        field(make_field(arena, task.blocks[index].network, task.terms, noise)),
        solve(arena, field, task.solver, task.adjoint, setting, 2) {}

 private:
  COSTATE_HD static Field make_field([[maybe_unused]] Arena& arena, const NetworkShape& shape,
                                     FlowTerms terms, Tile<T> noise) {
    if constexpr (Field::traits.compacts_rows) {
      return {arena, shape, terms, noise};
    } else {
      return {shape, terms, noise};
    }
  }
};

}  // namespace costate::detail
