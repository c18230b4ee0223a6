#pragma once

#include <costate/sharding/arguments/dynamics.hpp>
#include <costate/sharding/arguments/initial_values.hpp>
#include <costate/sharding/arguments/schedule.hpp>
#include <costate/sharding/calls/job.hpp>
#include <costate/sharding/calls/layer_plan.hpp>
#include <costate/sharding/calls/problem_task.hpp>

#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace costate::detail {

template <class T, class F>
Workload workload_of(const F& dynamics) {
  return parts_of(dynamics).workload.template in<T>(traits_of<F>());
}

/// The field of `dynamics` for rows of so many features.
template <class T, bool Tangent, class F>
auto field_for(const F& dynamics, const Layout& layout, int state, int context, int lanes,
               const char* operation, double time_weight = 0, bool context_is_for_loss = false,
               const PlacedStack<T>* stack = nullptr) {
  const FieldShape shape{state, context, state, parts_of(dynamics).reach_beside(layout)};
  FieldRequest request{layout, shape, lanes, {}, context_is_for_loss, time_weight, stack};
  if (context > 0 && !context_is_for_loss)
    request.unread = {operation, "a context was given, but the dynamics take none"};
  return make_field<T, Tangent>(dynamics, request);
}

inline bool holds_block(std::span<const Param> handles, Param block) {
  return std::ranges::find(handles, block.block, &Param::block) != handles.end();
}

[[noreturn]] inline void refuse_unread(const char* operation, const ParameterBlock& block) {
  refuse({operation, ": the dynamics never read parameter '", block.name,
          "', so its gradient would be zero. Read it through its Param, freeze it, or set "
          "allow_unread."});
}

/// Everything that defines a solve, copied so that nothing the caller does later can change it. In
/// a tangent problem, each column of y0 and of the context is followed by its direction.
template <class T, class F, bool Tangent = false>
struct Problem {
  using Scalar = T;
  static constexpr Traits traits = traits_of<F>();
  static constexpr int parts = Tangent ? 2 : 1;

  F dynamics;
  Snapshot<T> parameters;
  InitialValues<T> initial;
  TimeLists times;
  Options options;
  const char* operation;
  bool loss_reads_context = false;
  GpuRows on_gpu = {};  // If it has columns, `initial` has no rows.
  // In a tangent problem, the rows take these in turn: the offset of a value that the row alone
  // perturbs, or -1.
  std::vector<int> own_directions = std::vector<int>(Tangent ? 1 : 0, -1);

  [[nodiscard]] bool is_on_gpu() const { return on_gpu.y0.columns > 0; }
  [[nodiscard]] Index rows() const { return is_on_gpu() ? on_gpu.y0.rows : initial.y0.rows(); }
  [[nodiscard]] int state_size() const { return static_cast<int>(initial.y0.cols()); }
  [[nodiscard]] int context_size() const { return static_cast<int>(initial.context.cols()); }
  [[nodiscard]] int time_count() const { return static_cast<int>(times.size()); }

  [[nodiscard]] auto field(int lanes, double time_weight = 0,
                           const PlacedStack<T>* stack = nullptr) const {
    return field_for<T, Tangent>(dynamics, *parameters.layout, state_size(), context_size(), lanes,
                                 operation, time_weight, loss_reads_context, stack);
  }

  /// Whether a block's derivatives are zero unless a functor reads it: it is neither a network's
  /// nor the time of a jump.
  [[nodiscard]] bool must_read(Param block) const {
    if constexpr (traits.piecewise) {
      if (holds_block(Access::declared(dynamics).jump_blocks, block)) return false;
    }
    return !holds_block(parts_of(dynamics).handles, block);
  }

  /// Puts so many copies in the place of each row. With none, the rest serves rows that are held
  /// elsewhere.
  void repeat_rows(Index copies) {
    initial.y0 = repeated_rows(initial.y0, copies);
    initial.context = repeated_rows(initial.context, copies);
    times.repeat_rows(copies);
    if constexpr (traits.piecewise) Access::declared(dynamics).repeat_rows(copies);
  }
};

template <class P>
using FieldOf = decltype(std::declval<const P&>().field(0));

template <class T, class F>
Problem<T, F> make_problem(const char* operation, const F& dynamics,
                           const Parameters<T>& parameters, InitialValues<T> initial, Times times,
                           const Options& options, bool loss_reads_context = false) {
  Problem<T, F> problem{
      dynamics, Snapshot<T>(), std::move(initial), std::move(Access::inner(times)),
      options,  operation,     loss_reads_context};
  problem.parameters.take(parameters, operation);
  return problem;
}

/// Stands in for a device's memory where a task needs to know only the widths of its inputs.
struct WidthsOnly {
  template <class U>
  static RowsView<const U> input(const Matrix<U>& rows) {
    return {.columns = static_cast<int>(rows.cols())};
  }
  static AnyRowsView input(const RowStorage& /*rows*/) { return {}; }
};

/// The checked arguments of one call on a problem.
template <class P>
class ProblemJob {
  using T = typename P::Scalar;

  std::vector<MatrixPlace> matrices_;  // Before the call, which refers to them.

 public:
  using Scalar = T;
  static constexpr Traits traits = P::traits;

  Call<T> call;

  ProblemJob(const P& problem, const char* operation)
      : call(operation, problem.parameters, problem.options, problem.rows(), workload(problem)),
        problem_(problem) {
    check();
    call.column_tolerances = column_tolerances<T>(
        problem.options, static_cast<std::size_t>(problem.state_size() / P::parts), P::parts,
        operation);
    if (problem.times.shared())
      call.particulars.add_all(
          std::span(problem.times.values().data(), static_cast<std::size_t>(problem.time_count())));
    const Dropout dropout = parts_of(problem.dynamics).dropout;
    call.particulars.add_each(problem.times.shared(), dropout.rate, dropout.random.uniform(0));
    if constexpr (traits.piecewise) {
      schedule_ = Schedule(Access::declared(problem.dynamics), problem.parameters, problem.times,
                           problem.rows(), P::parts, operation);
      schedule_.discontinuities.most_events =
          Access::most_events(problem.dynamics, problem.options.max_events);
      schedule_.discontinuities.time_epsilon =
          FieldOf<P>::traits.rounds_time ? epsilon<T> : epsilon<double>;
      call.particulars.add_all(schedule_.jump_times);
    }
  }

  [[nodiscard]] const P& problem() const { return problem_; }
  [[nodiscard]] const Schedule& schedule() const { return schedule_; }

  /// That of dynamics which are `stacked`, once the job is bound.
  [[nodiscard]] const LayerPlan<T>& plan() const { return *plan_; }

  /// Whether the sums alone are not yet a checked gradient. It is known once the job is bound.
  [[nodiscard]] bool completes_on_host() const {
    if constexpr (traits.stacked) {
      if (!plan_->conclusions.empty()) return true;
    }
    return !schedule_.jumps.empty();
  }

 protected:
  template <class Memory>
  ProblemTask<T> bind_problem(Memory& memory) const {
    return bind_problem(memory, memory);
  }

  /// What belongs to a row goes to `rows`.
  template <class Memory, class RowMemory>
  ProblemTask<T> bind_problem(Memory& memory, RowMemory& rows) const {
    const GpuRows initial = problem_.is_on_gpu() ? problem_.on_gpu
                                                 : GpuRows{storage_of(problem_.initial.y0),
                                                           storage_of(problem_.initial.context)};
    ProblemTask<T> task{call.bind(memory),
                        input_from<T>(rows, initial.y0),
                        input_from<T>(rows, initial.context),
                        bind_times(problem_.times, memory, rows),
                        parts_of(problem_.dynamics).dropout,
                        schedule_.discontinuities};
    if constexpr (P::parts == 2) {
      task.directions = {memory.replicate(std::span(problem_.own_directions)),
                         static_cast<int>(problem_.own_directions.size())};
    }
    if constexpr (traits.piecewise) {
      task.discontinuities.jumps = memory.replicate(std::span(schedule_.jump_times));
      task.discontinuities.jump_offsets = memory.replicate(std::span(schedule_.jump_offsets));
      if (const auto& changes = Access::declared(problem_.dynamics).changes) {
        task.change_times = bind_times(changes->times, memory, rows);
        task.change_inputs = rows.input(schedule_.change_inputs);
      }
      if (const auto& signal = Access::declared(problem_.dynamics).signal) {
        task.knots = bind_times(Access::inner(signal->knots), memory, rows);
        task.samples = rows.input(schedule_.samples);
      }
    }
    return task;
  }

  /// `task` is what `bind_problem` gave for the same memory. A network may shorten its steps.
  template <class Memory>
  FieldOf<P> bind_field(Memory& memory, [[maybe_unused]] ProblemTask<T>& task,
                        [[maybe_unused]] bool differentiable) {
    if constexpr (traits.stacked) {
      if (!plan_) {
        constexpr bool perturbed = P::parts == 2;
        using SomeTeam = typename Memory::HostTeam;
        const auto& network = Access::inner(network_in(problem_.dynamics));
        plan_ = std::make_unique<LayerPlan<T>>(problem_.parameters, task.refinement.refines);
        stack_ = network.template plan_dynamics<SomeTeam, perturbed>(
            *plan_, memory.lanes(), differentiable || call.options.method.stiff != nullptr,
            call.operation);
        call.workload.widest_factor = plan_->widest_factor;
        call.workload.time_weights = plan_->time_weights;
      }
      task.solver = stack_.solver_for(task);
      const PlacedStack<T> placed{stack_, plan_->bind(memory, task.parameters.values)};
      return problem_.field(memory.lanes(), time_weight(stack_.time_weight), &placed);
    } else {
      return problem_.field(memory.lanes(),
                            time_weight(largest_time_weight(call.workload.time_weights,
                                                            problem_.parameters.values.data())));
    }
  }

  /// Lets the layers of a network complete the sums of a gradient.
  void conclude([[maybe_unused]] const Conclusion<T>& results) const {
    if constexpr (traits.stacked) plan_->conclude(results);
  }

 private:
  [[nodiscard]] double time_weight(double on_host) const {
    return call.workload.time_weight.value_or(on_host);
  }

  /// A tangent solve also multiplies by the direction of each matrix.
  Workload workload(const P& problem) {
    Workload result = workload_of<T>(problem.dynamics);
    result.is_problem = true;
    if constexpr (P::parts == 2) {
      for (MatrixPlace matrix : result.matrices) {
        matrices_.push_back(matrix);
        matrix.offset += problem.parameters.layout->size;
        matrices_.push_back(matrix);
      }
      result.matrices = matrices_;
      result.parts = 2;
      result.chain_depth = 0;
    }
    return result;
  }

  void check() const {
    const char* const operation = problem_.operation;
    const Options& options = problem_.options;
    require(problem_.state_size() > 0, operation,
            ": y0 has no columns. It needs a row for each sample.");
    require(problem_.initial.context.rows() == problem_.initial.y0.rows(), operation, ": y0 has ",
            problem_.rows(), " rows, but the context has ", problem_.initial.context.rows(), ".");
    check_times(problem_.times, problem_.rows(), "times", options.steps, operation,
                parts_of(problem_.dynamics).can_stop);
    check_grid(options.grid, problem_.times, operation);
    require(problem_.initial.y0.cols() * problem_.times.size() < (Index{1} << 30), operation, ": ",
            problem_.times.size(), " times of ", problem_.state_size(),
            " values are too many for one row. Ask for fewer.");
    require(options.max_events >= 1 &&
                Index{options.max_events} * problem_.state_size() < (Index{1} << 30),
            operation, ": max_events is ", options.max_events,
            "; it must be positive, and small enough to keep a state for each.");
    require(!traits.lock_step || problem_.times.shared(), operation,
            ": rows in lock-step share their steps, so they need one list of times.");
    require(!traits.lock_step || !options.keep_good_rows, operation,
            ": rows in lock-step fail together, so keep_good_rows would keep none.");
  }

  template <class Memory, class RowMemory>
  static TimesView bind_times(const TimeLists& times, Memory& memory, RowMemory& rows) {
    TimesView view;
    view.count = static_cast<int>(times.size());
    if (times.shared()) {
      view.values.data =
          memory.replicate(std::span(times.values().data(), static_cast<std::size_t>(view.count)));
    } else {
      view.values = rows.input(times.values());
      view.lasts = rows.input(times.lasts());
    }
    return view;
  }

  const P& problem_;
  Schedule schedule_;
  // Other dynamics do not compile a plan.
  std::conditional_t<traits.stacked, std::unique_ptr<LayerPlan<T>>, std::nullptr_t> plan_ = nullptr;
  StackShape stack_;
};

}  // namespace costate::detail
