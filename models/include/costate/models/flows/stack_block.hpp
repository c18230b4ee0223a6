#pragma once

// An ODE block of a flow whose network is a Stack.

#include <costate/dynamics/fields/any_field.hpp>
#include <costate/models/flows/flow_rows.hpp>
#include <costate/nn/stack/stack_network.hpp>

namespace costate::detail {

template <class T>
struct StackFlowTask : FlowTask<T> {
  const StackShape* stacks;  // One for each block. They are on the host, which drives the tile.
  Weights<T> weights;
};

template <class T, class SomeTeam, bool Differentiable>
struct StackBlock {
  using Any = AnyField<T, SomeTeam>;

  Tile<T> noise;  // Saved for the backward pass.
  FlowField<T, StackNetwork<T>> field;
  Any any;
  BlockSolve<T, Any, Differentiable> solve;

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD StackBlock(Arena& arena, int index, const StackFlowTask<T>& task,
                        const Setting<T>& setting)
      : noise(arena.tile<T>(task.stacks[index].y)),
        field({task.stacks[index], task.weights}, task.terms, noise),
        any(Any::template of<true>(field)),
        solve(arena, any, task.stacks[index].solver_for(task), task.adjoint, setting, 2) {}
};

}  // namespace costate::detail
