#pragma once

// The fused path: one persistent kernel, whose blocks take tiles until there are none left.

#include <costate/cuda/fused/block_team.cuh>
#include <costate/cuda/runtime/device_sums.hpp>

namespace costate::detail {

/// All that one GPU is to do in a call.
template <class Task>
struct Assignment {
  Task task;
  Tiling tiling;
  int lanes;
  std::byte* workspace;
  std::size_t workspace_per_team;
  Accumulators accumulators;
  JoinedSums joined;
  SharedLayout shared;
  const PackedMatrix* matrices;
  std::size_t arena_bytes;

  [[nodiscard]] COSTATE_HD std::byte* workspace_of(int team) const {
    return workspace + workspace_per_team * static_cast<std::size_t>(team);
  }
};

/// Clears shared memory, which pads the matrices and lets masked rows be loaded, and fills in the
/// matrices and their table.
template <class T>
__device__ void fill_shared_memory(SharedLayout layout, const PackedMatrix* matrices,
                                   const T* values) {
  clear_shared_memory(layout.bytes());
  for (int m = 0; m < layout.matrix_count; ++m) {
    const PackedMatrix matrix = matrices[m];
    const MatrixPlace from = matrix.source;
    if (thread_index() == 0) shared_at<PackedMatrix>(layout.table_at)[m] = matrix;
    for (int row = thread_index() / warp_size; row < from.rows; row += block_size() / warp_size) {
      for (int column = thread_index() % warp_size; column < from.columns; column += warp_size) {
        shared_at<T>(matrix.at)[row * matrix.stride + column] =
            values[from.offset + row * from.stride + column];
      }
    }
  }
}

template <class Task>
__device__ void take_tiles(Team auto team, const Assignment<Task>& given) {
  using Work = typename Task::Work;
  // Shared, because they outlive every call, and would hold registers all that time.
  __shared__ Work* work;
  auto& accumulator = shared_object<Accumulator>();
  __shared__ RowRange range;
  if (thread_index() == 0) {
    const auto block = static_cast<int>(blockIdx.x);
    block_facts() = {given.lanes, given.shared.table_at, given.shared.squares_at,
                     given.task.parameters.values};
    Arena arena(given.workspace_of(block), given.lanes,
                {shared_at<std::byte>(given.shared.arena_at), given.arena_bytes, true});
    work = lay_out<Work>(arena, given.task);
    memset(&range, 0, sizeof range);  // Its copies read its padding too.
    range = given.tiling[block];
    accumulator = given.accumulators.for_tile(block, range.first);
  }
  __syncthreads();
  while (range.count > 0) {
    run_tile(team, behind_barrier(*work), range, accumulator);
    if (thread_index() == 0) {
      const Index tile = gridDim.x + atomicAdd(given.accumulators.tiles_claimed, 1);
      range = tile < given.tiling.tiles() ? given.tiling[tile] : RowRange{0, 0};
      if (range.count > 0)
        accumulator = given.accumulators.for_tile(static_cast<int>(blockIdx.x), range.first);
    }
    __syncthreads();
  }
}

template <class T, class Task>
__global__ __launch_bounds__(
    block_threads, sizeof(T) == 4
                       ? most_resident_blocks
                       : 1) void fused_network(const __grid_constant__ Assignment<Task> given) {
  fill_shared_memory(given.shared, given.matrices, given.task.parameters.values);
  take_tiles(BlockTeam<T>(), given);
}

template <class T, class Task>
__global__ __launch_bounds__(block_threads,
                             1) void fused_functor(const __grid_constant__ Assignment<Task> given) {
  fill_shared_memory(given.shared, given.matrices, given.task.parameters.values);
  take_tiles(RowTeam(), given);
}

/// The kernel of a job, and the task that it takes.
template <class Job>
struct FusedKernel {
  using Task = typename Job::Task;
  static constexpr bool may_be_layered = Job::traits.network || Job::traits.streamed;

  static Task task_of(const Task& task) { return task; }
  static const void* function() {
    using T = typename Job::Scalar;
    if constexpr (Job::traits.streamed) {
      return nullptr;
    } else if constexpr (Job::traits.network) {
      return reinterpret_cast<const void*>(fused_network<T, Task>);
    } else {
      return reinterpret_cast<const void*>(fused_functor<T, Task>);
    }
  }
};

}  // namespace costate::detail
