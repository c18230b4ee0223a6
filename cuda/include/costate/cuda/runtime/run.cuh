#pragma once

// A job on the GPUs: assign the tiles, compute them on one path or the other, join the sums.

#include <costate/cuda/layered/lock_step.cuh>
#include <costate/cuda/resident/resident.cuh>
#include <costate/cuda/runtime/tensor_check.cuh>
#include <costate/registry/solve_mark.hpp>
#include <costate/sharding/calls/stiff_link.hpp>

#include <atomic>
#include <vector>

namespace costate::detail {

template <class = void>
__global__ void do_nothing() {}
inline const void* const empty_kernel_in_use = empty_kernel() =
    reinterpret_cast<const void*>(do_nothing<>);

/// How many blocks of a persistent kernel the GPU runs at once.
inline int resident_blocks(const Gpu& gpu, const void* kernel, int threads, int shared_bytes) {
  const cudaFuncAttributes attributes = load_kernel(kernel);
  // The limit is the kernel's, and other Gpus may be about to launch it. So all set the most.
  const auto most =
      static_cast<int>(gpu.properties.sharedMemPerBlockOptin - attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes != most) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "load the fused kernel");
  }
  int each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads,
                                                      static_cast<std::size_t>(shared_bytes)),
        "size the fused kernel");
  return std::max(each, 1) * gpu.properties.multiProcessorCount;
}

template <class T>
void check_tf32_tolerance(const Call<T>& call) {
  require(!call.controller.adaptive() || call.tolerance.rtol >= static_cast<T>(finest_tf32_rtol),
          call.operation, ": rtol is ", strictest(call.options.rtol, call.options.rtols),
          ", finer than TF32 resolves. Raise it to ", finest_tf32_rtol, ", or switch TF32 off.");
}

/// Keeps the teams' workspaces within a quarter of the GPU's memory: first by recomputing more
/// steps, which changes no bit, and then with fewer teams. Returns the size of one. In lock-step
/// neither can be done, since all teams must repeat the same steps.
template <class Task>
std::size_t fit_workspaces(const Gpu& gpu, Task& task, int lanes, SharedMemory shared_memory,
                           bool lock_step, int& teams) {
  // cuBLAS chooses its kernels by alignment, and every team must get the same.
  const auto size = [&] {
    return round_up(footprint(task, lanes, shared_memory).main, std::size_t{256});
  };
  const std::size_t budget = gpu.properties.totalGlobalMem / 4;
  std::size_t bytes = size();
  if (lock_step) return bytes;
  while (bytes * static_cast<std::size_t>(teams) > budget && task.adjoint.memory_per_row > 0) {
    task.adjoint.memory_per_row = std::min(task.adjoint.memory_per_row, budget) / 2;
    bytes = size();
  }
  while (bytes * static_cast<std::size_t>(teams) > budget && teams > 1) teams /= 2;
  return bytes;
}

template <class Kernel, class Job>
auto GpuEngine::assign(Job& job, const Tiling& tiling, const KernelPlan& plan, std::size_t index) {
  using T = typename Job::Scalar;
  using Task = typename Kernel::Task;
  Gpu& gpu = gpus_[index];
  const OnDevice on(gpu.device);
  const Tiling own = tiling.part(static_cast<int>(index), static_cast<int>(gpus_.size()));
  const int lanes = plan.lanes(tiling.tile_rows);
  DeviceMemory memory(gpus_, index, replicas_, tiling, own.share(), lanes);
  Task task = Kernel::task_of(job.bind(memory));
  // Unlike the host's, a GPU's memory costs the same whether or not a solve touches it.
  task.adjoint.longest_window = 32;

  SharedLayout shared = plan.layout();
  const SharedMemory shared_memory =
      plan.layered() ? SharedMemory{nullptr, std::numeric_limits<std::size_t>::max(), false}
                     : SharedMemory{nullptr, static_cast<std::size_t>(shared.arena_bytes), true};
  if constexpr (Job::traits.network && sizeof(T) == sizeof(float)) {
    if (plan.resident())
      check_tensor_cores(gpu, check_split_product<>, "Choose the fused kernels.");
    if (plan.tf32() && !plan.layered())
      check_tensor_cores(gpu, check_tf32_product<>, "Switch TF32 off.");
  }
  const int most = plan.layered() ? streams_per_gpu
                                  : resident_blocks(gpu, Kernel::function(), plan.threads(lanes),
                                                    shared.bytes());
  int teams = static_cast<int>(std::min<Index>(own.tiles(), most));
  // In lock-step, every tile needs a team of its own.
  const int least = Job::traits.lock_step ? Coordinator::checked_tiles(own.tiles()) : 0;
  teams = std::max(teams, least);
  const std::size_t per_team =
      fit_workspaces(gpu, task, lanes, shared_memory, Job::traits.lock_step, teams);
  const std::size_t arena_bytes = footprint(task, lanes, shared_memory).shared_memory;

  // Rows that are masked out are still loaded, so new memory must hold something.
  const std::size_t bytes = per_team * static_cast<std::size_t>(teams);
  if (gpu.workspace.reserve(bytes, purpose::workspace))
    clear_async(gpu.workspace.get(), bytes, gpu.stream.get());
  const auto accumulators =
      place_in<Accumulators>(gpu.accumulators, task.sums, sizeof(T), teams, own);
  clear_async(gpu.accumulators.get(), accumulators.bytes_to_clear, gpu.stream.get());

  for (std::size_t team = 0; plan.layered() && std::cmp_less(team, teams); ++team) {
    if (gpu.tile_streams.size() == team)
      gpu.tile_streams.emplace_back(gpu.device, gpu.properties.major, tf32_);
    const Workload& workload = job.call.workload;
    const Index staged = std::max(plan.widest() * workload.parts, workload.widest_factor);
    // Room for a few layers lets them share a launch.
    TileStream& stream = gpu.tile_streams[team];
    stream.staging_bytes = 3 * sizeof(T) * static_cast<std::size_t>(staged * lanes);
    stream.staging.reserve(stream.staging_bytes, purpose::workspace);
  }
  if constexpr (Job::traits.lock_step) LockStepSums<>::prepare(gpu, teams);
  preload(add_totals<>);
  preload(read_values<>);
  return Assignment<Task>{task,
                          own,
                          lanes,
                          gpu.workspace.get(),
                          per_team,
                          accumulators,
                          place_in<JoinedSums>(gpu.sums, task.sums.total(), bins_for<T>),
                          shared,
                          plan.layered() ? nullptr : memory.replicate(std::span(plan.matrices())),
                          arena_bytes};
}

/// Carries tiles through one stream of a GPU until `next_tile` has none left.
template <class Task>
void drive(Gpu& gpu, int team, const Assignment<Task>& given, std::atomic<Index>& next_tile,
           TileRank* tile_rank) {
  const OnDevice on(gpu.device);
  TileStream& stream = gpu.tile_streams[static_cast<std::size_t>(team)];
  stream.queue.discard();
  const SolveMark mark(given.task.parameters.registry);
  using Driven = decltype(driven_by_host<StreamTeam>(given.task));
  constexpr std::size_t task_bytes = round_up(sizeof(Driven), Arena::alignment);
  stream.objects.resize(std::max(stream.objects.size(), task_bytes + given.arena_bytes));
  std::byte* const objects = stream.objects.data();
  Arena arena(given.workspace_of(team), given.lanes, {objects + task_bytes, given.arena_bytes});
  const Driven& task = *new (objects) Driven(driven_by_host<StreamTeam>(given.task));
  auto& work = *lay_out<typename Driven::Work>(arena, task);
  for (Index tile = team; tile < given.tiling.tiles();
       tile = given.accumulators.teams + next_tile++) {
    const RowRange range = given.tiling[tile];
    run_tile(StreamTeam(stream, given.lanes, tile_rank), work, range,
             given.accumulators.for_tile(team, range.first));
  }
  stream.queue.flush();
}

template <class Task>
void GpuEngine::compute_layered(const std::vector<Assignment<Task>>& assignments) {
  const std::vector<Driver> drivers = drivers_of(assignments);
  std::vector<std::atomic<Index>> next_tiles(gpus_.size());
  order_streams(drivers, /*before_work=*/true);
  run_drivers(drivers, nullptr, [&](Driver driver) {
    drive(gpus_[driver.gpu], driver.team, assignments[driver.gpu], next_tiles[driver.gpu], nullptr);
  });
  order_streams(drivers, /*before_work=*/false);
}

template <class Task>
void GpuEngine::compute_in_lock_step(const std::vector<Assignment<Task>>& assignments) {
  const std::vector<Driver> drivers = drivers_of(assignments);
  LockStepSums<> sums(
      gpus_, [&](std::size_t i) { return assignments[i].accumulators.teams; }, collectives_,
      timeout_);
  ProcessGroup* const others = group_of(processes_);
  const bool uses_nccl = collectives_.ranks() > 1;
  const auto enqueue = [&](Reduction reduction, int count) {
    or_abort(uses_nccl, [&] {
      order_streams(drivers, /*before_work=*/false);
      sums.enqueue(reduction, count);
      order_streams(drivers, /*before_work=*/true);
      // Where the hosts talk through NCCL too, two communicators must not be busy at once.
      if (others != nullptr && others->place().gpu >= 0) sums.await();
    });
  };
  const QueuedReductions queued{enqueue, [&] { or_abort(uses_nccl, [&] { sums.await(); }); }};
  const auto tiles = static_cast<int>(drivers.size());
  Coordinator coordinator(tiles, tiles, others, &queued);
  std::vector<std::atomic<Index>> next_tiles(gpus_.size());
  order_streams(drivers, /*before_work=*/true);
  run_drivers(drivers, &coordinator, [&](Driver driver) {
    coordinator.take_part(sums.reduce_buffer(driver.gpu, driver.team), [&](TileRank& tile_rank) {
      drive(gpus_[driver.gpu], driver.team, assignments[driver.gpu], next_tiles[driver.gpu],
            &tile_rank);
    });
  });
  queued.await();
  order_streams(drivers, /*before_work=*/false);
}

/// One launch takes all the tiles, unless a watchdog would end it. Then each gives a block one.
template <class Task>
void launch_fused(const Gpu& gpu, const void* kernel, int threads, const Assignment<Task>& all) {
  const int teams = all.accumulators.teams;
  if (teams == 0) return;
  const OnDevice on(gpu.device);
  const int launches =
      gpu.has_watchdog ? static_cast<int>((all.tiling.tiles() - 1) / teams + 1) : 1;
  for (int index = 0; index < launches; ++index) {
    Assignment<Task> given = all;
    given.tiling = all.tiling.part(index, launches);
    void* arguments[] = {&given};
    check(cudaLaunchKernel(kernel,
                           static_cast<unsigned>(std::min<Index>(teams, given.tiling.tiles())),
                           static_cast<unsigned>(threads), arguments,
                           static_cast<std::size_t>(given.shared.bytes()), gpu.stream.get()),
          "launch the fused kernel");
  }
}

template <class Kernel, class Task>
void GpuEngine::compute(const std::vector<Assignment<Task>>& assignments, const KernelPlan& plan) {
  if constexpr (Kernel::may_be_layered) {
    if (plan.layered()) return compute_layered(assignments);
  }
  for (std::size_t i = 0; i < gpus_.size(); ++i)
    launch_fused(gpus_[i], Kernel::function(), plan.threads(assignments[i].lanes), assignments[i]);
}

template <class Task>
void GpuEngine::join(const std::vector<Assignment<Task>>& assignments, bool reduces) {
  const JoinedSums& shape = assignments[0].joined;
  const auto step = [&](auto kernel, const Event Gpu::* before, const Event Gpu::* after) {
    for (std::size_t i = 0; i < gpus_.size(); ++i) {
      const Gpu& gpu = gpus_[i];
      const OnDevice on(gpu.device);
      if (before) record(gpu.*before, gpu.stream.get());
      launch(kernel, JoinPlace::blocks(shape.count), gpu.stream.get(), assignments[i].accumulators,
             assignments[i].joined, gpu.verdict.get<Verdict>());
      if (after) record(gpu.*after, gpu.stream.get());
    }
  };
  step(find_leading_bins<>, &Gpu::computed, nullptr);
  if (reduces) {
    collectives_.all_reduce_max(shape.count + 1,
                                [&](std::size_t i) { return assignments[i].joined.sums.leading; });
  }
  step(add_totals<>, nullptr, nullptr);
  if (reduces) {
    collectives_.all_reduce_sum(shape.count * static_cast<std::size_t>(shape.sums.bins),
                                [&](std::size_t i) { return assignments[i].joined.sums.totals; });
  }
  step(read_values<>, nullptr, &Gpu::joined);
}

template <class Kernel, class Job>
void GpuEngine::run_with(Job& job, const Tiling& tiling, const KernelPlan& plan,
                         const Epilogue& epilogue) {
  const bool reduces = job.call.sums.total() > 0 && collectives_.ranks() > 1;
  const bool uses_nccl = reduces || (Job::traits.lock_step && collectives_.ranks() > 1);
  std::vector<Assignment<typename Kernel::Task>> assignments;
  const auto prepare = [&] {
    if (Job::traits.network && plan.tf32()) check_tf32_tolerance(job.call);
    for (std::size_t i = 0; i < gpus_.size(); ++i)
      assignments.push_back(assign<Kernel>(job, tiling, plan, i));
    epilogue.prepare();
  };
  const auto work = [&] {
    if constexpr (Job::traits.lock_step) {
      compute_in_lock_step(assignments);
    } else {
      compute<Kernel>(assignments, plan);
    }
    join(assignments, reduces);
    for (std::size_t i = 0; i < gpus_.size(); ++i) {
      const OnDevice on(gpus_[i].device);
      epilogue.enqueue(i, assignments[i].joined);
    }
    wait(reduces);
  };
  or_drain([&] {
    together(processes_, prepare);
    // A GPU can finish an all-reduce that another has aborted, with sums that mean nothing. So no
    // process believes its result before it has heard that all are well.
    or_abort(uses_nccl, [&] {
      if (uses_nccl) collectives_.connect();
      together(processes_, [&] { or_abort(uses_nccl, work); });
    });
    conclude(job.call.operation, reduces);
  });
}

template <class Job>
Exclusive::Entry GpuEngine::run(Job& job, const Tiling& tiling, const Epilogue& epilogue) {
  using Task = typename Job::Task;
  static_assert(
      !Job::traits.uses_eigen,
      "These hand-written dynamics use Eigen, which does not run on GPUs. See cuda::HandWritten");
  static_assert(std::is_trivially_copyable_v<Task>,
                "Dynamics and losses are copied to the GPU byte by byte, so they must be trivially "
                "copyable: hold Params and numbers, not containers");
  if constexpr (may_turn_stiff<Job>) {
    if (job.call.options.method.stiff != nullptr)
      return StiffLink<Exclusive::Entry, GpuEngine, Job, Epilogue>::run(*this, job, tiling,
                                                                        epilogue);
  }
  Exclusive::Entry entry = enter();
  const KernelPlan chosen = plan(job.call.workload.under(job.call.options.method));
  if constexpr (requires(const Task& task) { as_resident(task); }) {
    if (chosen.resident()) {
      run_with<ResidentKernel<Job>>(job, tiling, chosen, epilogue);
      return entry;
    }
  }
  if (chosen.resident()) throw Error("costate planned a resident kernel for a job that has none.");
  run_with<FusedKernel<Job>>(job, tiling, chosen, epilogue);
  return entry;
}

template <class Job>
Totals GpuEngine::run(Job& job, const Tiling& tiling) {
  const std::size_t bytes = sizeof(double) * job.call.sums.total();
  Exclusive::Entry entry =
      run(job, tiling,
          {[&] { totals_.reserve(bytes, purpose::model); },
           [&](std::size_t index, const JoinedSums& joined) {
             if (index == 0) copy_async(totals_.get(), joined.values, bytes, gpus_[0].stream.get());
           }});
  return {totals_.get<double>(), std::move(entry)};
}

}  // namespace costate::detail
