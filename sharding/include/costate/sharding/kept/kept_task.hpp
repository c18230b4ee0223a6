#pragma once

// A job that is bound once, and whose one tile then runs on the calling thread as often as wanted.

#include <costate/sharding/workers/cpu_engine.hpp>
#include <costate/tile/feature_team.hpp>

#include <memory>
#include <optional>

namespace costate::detail {

/// Memory whose pages are touched at once, so that no later call waits for the system to map them.
class MappedWorkspace {
 public:
  std::byte* reserve(std::size_t bytes) {
    std::byte* const memory = workspace_.reserve(bytes);
    if (bytes > touched_) std::fill_n(memory, bytes, std::byte{0xFF});
    touched_ = std::max(touched_, bytes);
    return memory;
  }

 private:
  Workspace workspace_;
  std::size_t touched_ = 0;
};

template <class T, class SomeTeam>
struct KeptMemory : HostMemory {
  using HostTeam = SomeTeam;

  KeptMemory() : HostMemory(0, 1, SomeTeam::has_packs ? Pack<T>::width : 1) {}
};

/// `Rows` is the part of a task that does not depend on its field, and so not on the method.
template <class Rows, class SomeTeam>
class KeptTask {
 public:
  using T = typename Rows::Scalar;

  /// `job` must outlive the result.
  template <class Job>
  static std::unique_ptr<KeptTask> of(Job& job) {
    Keeper keeper;
    if (job.call.options.method.stiff != nullptr)
      return StiffLink<std::unique_ptr<KeptTask>, Keeper, Job>::run(keeper, job, {1, 1});
    return std::make_unique<Bound<Job&>>(job);
  }

  KeptTask() = default;
  KeptTask(const KeptTask&) = delete;
  KeptTask& operator=(const KeptTask&) = delete;
  virtual ~KeptTask() = default;

  /// A second call allocates only if the task has grown.
  virtual void bind() = 0;

  /// The caller may redirect its views before `run`.
  [[nodiscard]] Rows& rows() const { return *rows_; }
  /// After `run`, it holds the row's outcome and its sums.
  [[nodiscard]] const WorkBase<T>& work() const { return *work_; }

  /// One tile has no sums to join, so this is `run_tile` without them.
  Failure run(SomeTeam team) {
    constexpr RowRange row{0, 1};
    Failure failure{};
    work_->rows.start(team, row);
    run_work(team, row);
    work_->rows.note_failure(team, row, &failure);
    return failure;
  }

 private:
  virtual void run_work(SomeTeam team, RowRange row) = 0;

  /// `Job` is a reference, unless it is the stiff form of a job, which nobody else keeps.
  template <class Job>
  class Bound;

  /// Stands in for an engine.
  struct Keeper {
    template <class Stiff>
    std::unique_ptr<KeptTask> run(Stiff& job, const Tiling& /*tiling*/) const {
      return std::make_unique<Bound<Stiff>>(std::move(job));
    }
  };

  Rows* rows_ = nullptr;
  WorkBase<T>* work_ = nullptr;
};

template <class Rows, class SomeTeam>
template <class Job>
class KeptTask<Rows, SomeTeam>::Bound final : public KeptTask {
  using Task = typename std::remove_reference_t<Job>::Task;
  using Driven = decltype(driven_by_host<SomeTeam>(std::declval<const Task&>()));
  using Work = typename Driven::Work;

 public:
  explicit Bound(Job&& job) : job_(std::forward<Job>(job)) {}

  void bind() override {
    KeptMemory<T, SomeTeam> memory;
    Driven& own = driven_.emplace(driven_by_host<SomeTeam>(task_.emplace(job_.bind(memory))));
    Arena arena(workspace_.reserve(footprint(own, memory.lanes()).main), memory.lanes());
    this->rows_ = &own;
    this->work_ = lay_out<Work>(arena, own);
  }

 private:
  void run_work(SomeTeam team, RowRange row) override {
    static_cast<void>(static_cast<Work*>(this->work_)->run(team, row));
  }

  Job job_;
  std::optional<Task> task_;
  std::optional<Driven> driven_;  // It may refer to `task_`.
  MappedWorkspace workspace_;
};

}  // namespace costate::detail
