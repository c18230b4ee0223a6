#pragma once

// The resident path: a persistent kernel for a narrow Mlp in float, alone or in a flow. Its blocks
// keep the network and the sums of its gradient in shared memory.

#include <costate/cuda/fused/fused.cuh>
#include <costate/cuda/resident/resident_network.cuh>
#include <costate/models/flows/density.hpp>
#include <costate/models/flows/flow_gradient.hpp>
#include <costate/sharding/calls/gradient_task.hpp>
#include <costate/sharding/calls/solve_job.hpp>

namespace costate::detail {

template <>
struct DenseFlowField<float, WarpTeam> {
  using Type = FlowField<float, ResidentNetwork</*HasTangents=*/true>>;
};

/// A task whose tiles the first warp carries, while the others serve its network.
template <class Inner, class Net, bool Differentiable>
struct ResidentTask : Inner {
  struct Work : Inner::Work {
    COSTATE_HD Work(Arena& arena, const ResidentTask& given) : Inner::Work(arena, given) {}

    __device__ bool run(RowTeam /*block*/, const RowRange& range) {
      bool has_sums = false;
      if (thread_index() < warp_size) {
        has_sums = Inner::Work::run(WarpTeam(), range);
        Net::dismiss();
      } else {
        Net::template serve<Differentiable>();
      }
      return __syncthreads_or(has_sums ? 1 : 0) != 0;
    }
  };
  static constexpr bool differentiable = Differentiable;
};

// The resident form of each task that has one.

using FusedChain = DenseChain<float, StreamTeam>;
using ResidentChain = DenseChain<float, WarpTeam>;
using FusedMlp = NetworkField<float, DenseNetwork<float, DropoutLayer<float, DenseLayer<float>>>>;
using ResidentMlp = NetworkField<float, ResidentNetwork<false>>;

inline auto as_resident(const FlowGradientTask<FusedChain>& task) {
  return ResidentTask<FlowGradientTask<ResidentChain>, ResidentNetwork<true>, true>{{task}};
}

inline auto as_resident(const FlowMapTask<FusedChain>& task) {
  return ResidentTask<FlowMapTask<ResidentChain>, ResidentNetwork<true>, false>{
      {task, task.direction, task.z, task.log_density, task.reports}};
}

inline auto as_resident(const SolveTask<float, FusedMlp, false, false>& task) {
  return ResidentTask<SolveTask<float, ResidentMlp, false, false>, ResidentNetwork<false>, false>{
      {task, ResidentMlp(task.field)}};
}

template <class Seed>
auto as_resident(const GradientTask<float, FusedMlp, Seed, false>& task) {
  return ResidentTask<GradientTask<float, ResidentMlp, Seed, false>, ResidentNetwork<false>, true>{
      {task, ResidentMlp(task.field)}};
}

inline constexpr int most_resident_threads =
    ResidentLayout::most_features / ResidentLayout::features_of_warp * warp_size;

/// Without a gradient, fewer registers let a multiprocessor hold more blocks.
template <class Task>
__global__ __launch_bounds__(
    most_resident_threads,
    Task::differentiable
        ? 1
        : 2) void resident_network(const __grid_constant__ Assignment<Task> given) {
  clear_shared_memory(given.shared.bytes());
  if (thread_index() == 0) {
    resident_state().owner = nullptr;
    resident_state().differentiable = Task::differentiable;
  }
  take_tiles(RowTeam(), given);
}

/// As FusedKernel.
template <class Job>
struct ResidentKernel {
  using Task = decltype(as_resident(std::declval<const typename Job::Task&>()));
  static constexpr bool may_be_layered = false;

  static Task task_of(const typename Job::Task& task) { return as_resident(task); }
  static const void* function() { return reinterpret_cast<const void*>(resident_network<Task>); }
};

}  // namespace costate::detail
