#pragma once

// The forward half of a Solver: the fast path where it applies and succeeds, and otherwise the
// task that `solve` would run.

#include <costate/sharding/calls/solve_job.hpp>
#include <costate/sharding/kept/fast_path.hpp>
#include <costate/sharding/kept/kept_problem.hpp>

namespace costate::detail {

template <class T, class F>
class KeptSolve {
 public:
  static constexpr Traits traits = traits_of<F>();
  static constexpr bool may_be_fast = !traits.piecewise && !traits.stacked;
  /// Most layers of a stack run only on whole packs of rows.
  using SomeTeam = std::conditional_t<traits.stacked, CpuTeam, FeatureTeam<T>>;

  KeptProblem<T, F> problem;
  std::conditional_t<may_be_fast, std::unique_ptr<FastPath<T, F>>, std::nullptr_t> fast = {};
  // Of the last solve.
  Matrix<T> states;
  bool has_solved = false;
  bool was_fast = false;

  KeptSolve(const F& dynamics, const Parameters<T>& parameters, RowSizes sizes,
            const Options& options)
      : problem(dynamics, parameters, sizes, options),
        job_(problem),
        task_(KeptTask<SolveRows<T>, SomeTeam>::of(job_)) {
    states.setZero(1, Index{sizes.times} * sizes.state);
    problem.samples = job_.schedule().samples;
    bind(job_, *task_);
    if constexpr (traits.stacked) is_network_fixed_ = job_.plan().has_own_values();
    if constexpr (may_be_fast) {
      KeptMemory<T, SomeTeam> memory;
      const auto task = job_.bind(memory);
      if (FastPath<T, F>::suits(options, task.solver.method, task.field.sizes()))
        fast = std::make_unique<FastPath<T, F>>(problem, task, task.field);
    }
    prepare(job_, *task_);
  }

  /// Binds a job for the most memory that it can need: that for a network which reads t.
  void bind(auto& job, auto& task) const {
    job.call.workload.time_weight = 0;
    task.bind();
    if (job.call.workload.time_weights.empty()) return;
    job.call.workload.time_weight = 1;
    task.bind();
  }

  /// Brings a task that `bind` has bound up to date. Its field holds the largest weight of t.
  void prepare(auto& job, auto& task) const {
    Workload& workload = job.call.workload;
    const T* values = problem.parameters.values.data();
    if constexpr (traits.stacked) values = job.plan().values();
    const double weight = largest_time_weight(workload.time_weights, values);
    if (workload.time_weight != weight) {
      workload.time_weight = weight;
      task.bind();
    }
    task.rows().samples.data = problem.samples.data();
  }

  SomeTeam team() {
    if constexpr (traits.stacked) {
      return {Pack<T>::width, wide_products_};
    } else {
      return FeatureTeam<T>(problem.products);
    }
  }

  RowReport solve(const RowInputs<T>& inputs, std::span<T> given) {
    constexpr const char* operation = "Solver::solve";
    has_solved = false;
    require_states(operation, "states", given.size());
    require_outside_own_solve(operation);
    problem.refresh_parameters(is_network_fixed_);
    [[maybe_unused]] const bool has_moved = problem.load(inputs, job_.schedule().samples);
    const SolveMark mark(problem.parameters.layout->registry);
    if constexpr (may_be_fast) {
      if (fast && has_moved) fast->place();
      was_fast = fast && fast->forward(team(), states.data());
    }
    if (!was_fast) solve_generally(operation);
    copy_values(given.data(), states.data() + states.size() - std::ssize(given), given.size());
    has_solved = true;
    return report();
  }

  [[nodiscard]] RowReport report() const {
    if constexpr (may_be_fast) {
      if (was_fast) return fast->report();
    }
    return task_->work().rows.outcomes()->report;
  }

  /// Whether the dynamics still give `states`, bit for bit. `spare` has room for them. If they do
  /// not, the record of the last solve is lost.
  bool solves_as_before(T* spare) {
    const auto count = static_cast<int>(states.size());
    if constexpr (may_be_fast) {
      if (was_fast) {
        has_solved = fast->forward(team(), spare) && same_bits(spare, states.data(), count);
        return has_solved;
      }
    }
    has_solved =
        !task_->run(team()).occurred && same_bits(task_->rows().states.data, states.data(), count);
    return has_solved;
  }

  /// States, and their derivatives, are given for all times or for the last.
  void require_states(const char* operation, const char* name, std::size_t given) const {
    const auto count = static_cast<Index>(given);
    if (count != states.size() && count != problem.state_size()) [[unlikely]] {
      refuse({operation, ": ", name, " has ", given, " values. It needs ", states.size(),
              " for all times, the first included, or ", problem.state_size(), " for the last."});
    }
  }

  [[nodiscard]] const SolveRows<T>& rows() const { return task_->rows(); }

 private:
  void require_outside_own_solve(const char* operation) const {
    const Snapshot<T>& own = problem.parameters;
    require(!SolveMark::is_on(own.layout->registry) || std::ranges::count(own.trainable, 1) == 0,
            operation,
            ": it has the Parameters of the solve that it runs in, whose gradient would miss that "
            "use of the trained blocks. Give it Parameters of its own.");
  }

  COSTATE_RARE void solve_generally(const char* operation) {
    prepare(job_, *task_);
    task_->run(team()).throw_if_occurred(operation);
    std::copy_n(task_->rows().states.data, states.size(), states.data());
  }

  SolveJob<Problem<T, F>> job_;
  std::unique_ptr<KeptTask<SolveRows<T>, SomeTeam>> task_;
  ProductState wide_products_;
  bool is_network_fixed_ = false;
};

}  // namespace costate::detail
