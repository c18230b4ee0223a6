#pragma once

// Gives each GPU a run of tiles and joins their sums. This half is plain C++; run.cuh has the half
// that launches kernels.

#include <costate/cuda/runtime/device_memory.hpp>
#include <costate/cuda/runtime/plan.hpp>
#include <costate/sharding/calls/job.hpp>
#include <costate/sharding/workers/coordinator.hpp>
#include <costate/sharding/workers/exclusive.hpp>
#include <costate/sharding/workers/thread_group.hpp>

#ifdef COSTATE_NO_NCCL
#include <costate/cuda/nccl/no_collectives.hpp>
#else
#include <costate/cuda/nccl/collectives.hpp>
#endif

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

namespace costate::detail {

/// What a caller adds to a job.
struct Epilogue {
  /// Allocates and loads what `enqueue` needs; neither is safe once a collective is under way.
  std::function<void()> prepare;
  /// Queues the work that follows the sums on one GPU.
  std::function<void(std::size_t index, const JoinedSums&)> enqueue;
};

template <class Task>
struct Assignment;

class GpuEngine {
 public:
  using HostTeam = StreamTeam;

  explicit GpuEngine(const cuda::GpuConfig& config)
      : processes_(config.processes),
        kernels_(config.kernels),
        tf32_(config.tf32),
        timeout_(Deadline::checked(config.timeout, "Gpus")),
        gpus_(open(config, left_out_)),
        limits_(common_limits()),
        totals_(gpus_[0].device),
        collectives_(members(), processes_, timeout_) {}

  [[nodiscard]] std::span<Gpu> gpus() { return gpus_; }
  [[nodiscard]] const std::vector<std::string>& left_out() const { return left_out_; }
  [[nodiscard]] const Processes& processes() const { return processes_; }
  [[nodiscard]] KernelPlan plan(const Workload& workload) const {
    return {workload, limits_, kernels_, tf32_};
  }
  [[nodiscard]] int tile_rows(const Workload& workload, Index rows) const {
    return plan(workload).tile_rows(rows);
  }
  /// Whether a solve takes other kernels than its gradient, and so rounds otherwise.
  [[nodiscard]] bool changes_kernels(Workload workload) const {
    const bool is_resident = plan(workload).resident();
    workload.differentiable = false;
    return plan(workload).resident() != is_resident;
  }
  /// The values of the last job's parameters, and which of them are trained.
  [[nodiscard]] const Replicated& parameters() const { return replicas_[0]; }
  [[nodiscard]] const Replicated& trainable() const { return replicas_[1]; }

  /// The time that the last job spent joining its sums, on the GPU that came to it last.
  [[nodiscard]] double all_reduce_seconds() const {
    float least = std::numeric_limits<float>::max();
    for (const Gpu& gpu : gpus_) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, gpu.computed.get(), gpu.joined.get()), "tell time");
      least = std::min(least, milliseconds);
    }
    return 1e-3 * least;
  }

  template <class Job>
  Totals run(Job& job, const Tiling& tiling);
  /// What the epilogue leaves in this engine may be read for as long as the result is held.
  template <class Job>
  [[nodiscard]] Exclusive::Entry run(Job& job, const Tiling& tiling, const Epilogue& epilogue);

  [[nodiscard]] bool has_failed() const { return !failure_.empty() || collective_is_stuck(); }

  /// Refuses devices that have failed, or that are in use.
  [[nodiscard]] Exclusive::Entry enter() {
    if (!failure_.empty()) throw DeviceError("These Gpus cannot be used any more. " + failure_);
    if (collective_is_stuck())
      throw DeviceError("NCCL could not end a collective, so this process's GPUs are lost to it.");
    return exclusive_.enter("Gpus");
  }
  [[nodiscard]] Exclusive::Entry reserve() { return exclusive_.reserve(); }

  /// Runs `work`. If it throws, first makes sure that no GPU is still busy with any of it.
  template <class Work>
  void or_drain(const Work& work) {
    try {
      work();
    } catch (...) {
      for (const Gpu& gpu : gpus_) gpu.drain();
      throw;
    }
  }

  void synchronise() const {
    for (const Gpu& gpu : gpus_) check(cudaStreamSynchronize(gpu.stream.get()), "finish its work");
  }

 private:
  static constexpr int streams_per_gpu = 4;

  static std::vector<Gpu> open(const cuda::GpuConfig& config, std::vector<std::string>& left_out) {
    std::vector<Gpu> gpus;
    together(config.processes, [&] {
      const GpuList chosen = choose_gpus(config, Collectives::can_join_gpus);
      if (chosen.devices.empty())
        throw DeviceError("No GPU can be used: " + chosen.why_none() + ".");
      gpus = std::vector<Gpu>(chosen.devices.begin(), chosen.devices.end());
      left_out = chosen.left_out;
      for (const Gpu& gpu : gpus) {
        require(!config.tf32 || gpu.properties.major >= 8,
                "Gpus: TF32 needs sm_80 or later, but GPU ", gpu.device, " is sm_",
                gpu.properties.major, gpu.properties.minor, ".");
      }
    });
    if (ProcessGroup* const group = group_of(config.processes)) {
      require_distinct(*group, gpus[0]);
      Fingerprint precision;
      precision.add_each(config.tf32);
      precision.require_shared(*group, "Gpus", "choice of TF32");
    }
    return gpus;
  }

  static void require_distinct(ProcessGroup& group, const Gpu& gpu) {
    Fingerprint identity;
    identity.add_all(gpu.properties.uuid.bytes);
    const std::vector<std::int64_t> all = gather(group, identity.value());
    for (auto at = all.begin(); at != all.end(); ++at) {
      const auto first = std::find(all.begin(), at, *at);
      require(first == at, "Gpus: ranks ", first - all.begin(), " and ", at - all.begin(),
              " would share a GPU, which NCCL does not allow. Start one process a GPU.");
    }
  }

  [[nodiscard]] GpuLimits common_limits() const {
    // Negated, so that the maximum over processes finds the least.
    std::array<std::int32_t, 3> least{INT32_MIN, INT32_MIN, INT32_MIN};
    for (const Gpu& gpu : gpus_) {
      least[0] = std::max(least[0], -static_cast<int>(gpu.properties.sharedMemPerBlockOptin));
      least[1] = std::max(least[1], -static_cast<int>(gpu.properties.sharedMemPerMultiprocessor));
      least[2] = std::max(least[2], -usable_architecture(gpu.device));
    }
    if (ProcessGroup* const group = group_of(processes_)) group->all_reduce_max(least);
    return {-least[0], -least[1], -least[2]};
  }

  [[nodiscard]] std::vector<Collectives::Member> members() const {
    std::vector<Collectives::Member> result;
    result.reserve(gpus_.size());
    for (const Gpu& gpu : gpus_) result.push_back({gpu.device, gpu.stream.get()});
    return result;
  }

  /// Runs the part of a call in which others may be waiting for this process. After a failure
  /// there, the ranks are out of step for good.
  template <class Work>
  void or_abort(bool reduces, const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      if (reduces) {
        failure_ = error.what();
        collectives_.abort();
      }
      throw;
    }
  }

  void wait(bool reduces) const {
    if (!reduces) return synchronise();
    // Every loop in a kernel is bounded, so only the wait for others needs a deadline.
    collectives_.wait(
        [&](std::size_t i) { return is_done(cudaEventQuery(gpus_[i].computed.get())); },
        std::numeric_limits<double>::max());
    collectives_.wait(
        [&](std::size_t i) { return is_done(cudaStreamQuery(gpus_[i].stream.get())); }, timeout_);
  }

  /// Throws for the first failed row of the batch, or else fetches the rows' results.
  void conclude(const char* operation, bool reduces) const {
    // Without an all-reduce, a process has not heard of the others' failures.
    if (!reduces || gpus_[0].verdict.get<Verdict>()->failed_anywhere) {
      Failure first{};
      for (const Gpu& gpu : gpus_) first.keep_first(gpu.verdict.get<Verdict>()->first_here);
      together(processes_, [&] { first.throw_if_occurred(operation); });
    }
    if (std::ranges::all_of(gpus_, [](const Gpu& gpu) { return gpu.downloads.empty(); })) return;
    for (const Gpu& gpu : gpus_) {
      const OnDevice on(gpu.device);
      for (const auto& [to, from, bytes] : gpu.downloads)
        copy_async(to, from, bytes, gpu.stream.get());
    }
    synchronise();
  }

  /// A host thread of the layered path, and the stream that it drives.
  struct Driver {
    std::size_t gpu;
    int team;
  };

  template <class Task>
  static std::vector<Driver> drivers_of(const std::vector<Assignment<Task>>& assignments) {
    std::vector<Driver> drivers;
    for (std::size_t i = 0; i < assignments.size(); ++i) {
      for (int team = 0; team < assignments[i].accumulators.teams; ++team)
        drivers.push_back({i, team});
    }
    return drivers;
  }

  TileStream& stream_of(Driver driver) {
    return gpus_[driver.gpu].tile_streams[static_cast<std::size_t>(driver.team)];
  }

  /// Makes the drivers' streams wait for their GPU's, or the other way round.
  void order_streams(const std::vector<Driver>& drivers, bool before_work) {
    for (const Driver driver : drivers) {
      const Gpu& gpu = gpus_[driver.gpu];
      const OnDevice on(gpu.device);
      cudaStream_t waiter = gpu.stream.get();
      cudaStream_t awaited = stream_of(driver).queue.stream();
      if (before_work) std::swap(waiter, awaited);
      order_after(waiter, awaited, gpu.ordering);
    }
  }

  /// Runs `work` for each driver on a thread of its own. In lock-step there is a `coordinator`, and
  /// the calling thread only runs that.
  void run_drivers(const std::vector<Driver>& drivers, Coordinator* coordinator,
                   const std::function<void(Driver)>& work) {
    const int count = static_cast<int>(drivers.size());
    const int first = coordinator != nullptr ? 1 : 0;
    if (!drivers_ || drivers_->size() < first + count)
      drivers_ = std::make_unique<ThreadGroup>(std::max(1, first + count));
    const auto take_part = [&](int thread) {
      if (thread >= first) return work(drivers[static_cast<std::size_t>(thread - first)]);
      if (!coordinator->run()) throw DeviceError("A tile of another process failed in lock-step.");
    };
    std::vector<std::exception_ptr> errors(static_cast<std::size_t>(drivers_->size()));
    drivers_->run([&](int thread, Communicator& /*others*/) {
      try {
        if (thread < first + count) take_part(thread);
      } catch (...) {
        errors[static_cast<std::size_t>(thread)] = std::current_exception();
      }
    });
    // A tile's own error says more than the coordinator's.
    std::rotate(errors.begin(), errors.begin() + first, errors.end());
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

  template <class Kernel, class Job>
  void run_with(Job& job, const Tiling& tiling, const KernelPlan& plan, const Epilogue& epilogue);
  template <class Kernel, class Job>
  auto assign(Job& job, const Tiling& tiling, const KernelPlan& plan, std::size_t index);
  template <class Kernel, class Task>
  void compute(const std::vector<Assignment<Task>>& assignments, const KernelPlan& plan);
  template <class Task>
  void compute_layered(const std::vector<Assignment<Task>>& assignments);
  template <class Task>
  void compute_in_lock_step(const std::vector<Assignment<Task>>& assignments);
  template <class Task>
  void join(const std::vector<Assignment<Task>>& assignments, bool reduces);

  Processes processes_;
  cuda::Kernels kernels_;
  bool tf32_;
  double timeout_;
  std::vector<std::string> left_out_;
  std::vector<Gpu> gpus_;
  GpuLimits limits_;
  std::vector<Replicated> replicas_;
  PinnedBuffer totals_;
  std::unique_ptr<ThreadGroup> drivers_;  // A thread for each stream of the layered path.
  Collectives collectives_;
  Exclusive exclusive_;
  std::string failure_;
};

}  // namespace costate::detail
