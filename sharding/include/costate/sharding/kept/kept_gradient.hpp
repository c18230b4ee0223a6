#pragma once

// The backward half of a Solver. After the fast path it goes back over the steps that are still
// there. Otherwise it runs the task that `Path::backward` would, which solves forward again.

#include <costate/sharding/calls/pull_back.hpp>
#include <costate/sharding/kept/kept_solve.hpp>
#include <costate/sharding/kept/tape_room.hpp>

namespace costate::detail {

template <class T, class F>
class KeptGradient {
  using Forward = KeptSolve<T, F>;
  using Base = GradientJob<Problem<T, F>, GivenSeed<T>>;
  using Rows = GradientRows<T, typename GivenSeed<T>::Bound>;
  static constexpr const char* operation = "Solver::backward";

  struct Job : Base {
    using Base::Base;
    using Base::refuse_copied_time;
    using Base::required_reads;
  };

 public:
  /// `forward` must outlive this.
  explicit KeptGradient(Forward& forward)
      : forward_(&forward),
        seeds_(forward.states),
        spare_(forward.states),
        event_seeds_(1, forward.rows().event_times.columns),
        job_(forward.problem,
             {storage_of(seeds_), storage_of(forward.states), event_seeds_,
              slack_for<T, F>(forward.problem.options), /*unchanged=*/false},
             operation),
        task_(KeptTask<Rows, typename Forward::SomeTeam>::of(job_)),
        required_reads_(job_.required_reads()) {
    forward.bind(job_, *task_);
    forward.prepare(job_, *task_);
    if constexpr (FieldOf<Problem<T, F>>::traits.user_code) {
      double_tape_.reserve(forward.problem.options.memory_per_row);
      if (sizeof(T) == 4) float_tape_.reserve(forward.problem.options.memory_per_row);
    }
  }

  RowReport backward(std::span<const T> dloss_dy, const RowDerivatives<T>& room,
                     std::span<const double> dloss_devent_times) {
    check(dloss_dy.size(), room, dloss_devent_times.size());
    RowReport report = forward_->report();
    if (report.status == Status::ok) {
      T* const last = seeds_.data() + seeds_.size() - std::ssize(dloss_dy);
      std::fill(seeds_.data(), last, T(0));
      std::ranges::copy(dloss_dy, last);
      event_seeds_.setZero();
      std::ranges::copy(dloss_devent_times, event_seeds_.data());
      const SolveMark mark(problem().parameters.layout->registry);
      const TapeRoom<double>::Loan doubles(double_tape_);
      const TapeRoom<float>::Loan floats(float_tape_);
      if (!run_fast(room, report)) report = run_generally(room);
    }
    if (report.status == Status::ok && !room.parameters.empty()) finish(room.parameters, report);
    if (report.status == Status::ok) return report;
    const auto spoil = [](auto... spans) { (std::ranges::fill(spans, not_a_number<T>()), ...); };
    spoil(room.y0, room.context, room.signal, room.times, room.parameters);
    if (!problem().options.keep_good_rows) throw SolveError(operation, 0, report);
    return report;
  }

 private:
  [[nodiscard]] KeptProblem<T, F>& problem() const { return forward_->problem; }

  void check(std::size_t seeds, const RowDerivatives<T>& room, std::size_t events) const {
    require(forward_->has_solved, operation,
            ": there is no solve to go back over. Call solve first, and again if it has thrown.");
    forward_->require_states(operation, "dloss_dy", seeds);
    const auto require_room = [](const char* name, std::size_t given, Index wanted) {
      if (given > 0) require_size(operation, name, given, wanted);
    };
    require_room("y0", room.y0.size(), problem().state_size());
    require_room("context", room.context.size(), problem().context_size());
    require_room("signal", room.signal.size(), problem().samples.size());
    require_room("times", room.times.size(), problem().time_count());
    require_room("parameters", room.parameters.size(), problem().parameters.layout->size);
    require(events == 0 || forward_->report().status != Status::ok ||
                static_cast<int>(events) == forward_->report().events,
            operation, ": there were ", forward_->report().events,
            " events, but dloss_devent_times has ", events, " values.");
    if constexpr (Forward::traits.stacked) {
      require(room.parameters.empty() || job_.plan().conclusions.empty(), operation,
              ": the gradient by the weights of a SpectralNorm needs memory of its own. Leave "
              "`parameters` empty, or use costate::solve.");
    }
    problem().require_same_parameters(operation);
  }

  /// False if the general task must run.
  bool run_fast([[maybe_unused]] const RowDerivatives<T>& room,
                [[maybe_unused]] RowReport& report) {
    if constexpr (Forward::may_be_fast) {
      if (!forward_->was_fast || !room.times.empty() ||
          job_.call.adjoint.strategy != Adjoint::discrete)
        return false;
      const Rows& rows = task_->rows();
      std::ranges::fill(room.parameters, T(0));
      if (!forward_->fast->backward(forward_->team(), seeds_.data(), rows.y0_bar.data,
                                    rows.context_bar.data,
                                    room.parameters.empty() ? nullptr : room.parameters.data()))
        return false;
      copy_out(room);
      if (!room.parameters.empty()) require_reads(forward_->fast->reads().data);
      report.gradient_error = not_a_number<double>();
      report.rtol = rows.refinement.rtol;
      return true;
    } else {
      return false;
    }
  }

  COSTATE_RARE RowReport run_generally(const RowDerivatives<T>& room) {
    using Sums = typename RowProducts<T>::Sums;
    problem().products.sums = room.parameters.empty() ? Sums::unwanted : Sums::at_once;
    // As in `pull_back`: a difference from the solve is only rounding if that solve repeats.
    const auto run = [&](bool unchanged) {
      forward_->prepare(job_, *task_);
      task_->rows().seed.unchanged = unchanged;
      return task_->run(forward_->team());
    };
    const bool rounds_otherwise = forward_->was_fast || Forward::traits.fixed_size;
    Failure failure = run(rounds_otherwise && forward_->solves_as_before(spare_.data()));
    if (!rounds_otherwise && failure.outcome.report.status == Status::changed_dynamics &&
        forward_->solves_as_before(spare_.data()))
      failure = run(/*unchanged=*/true);
    failure.throw_if_occurred(operation);

    const WorkBase<T>& work = task_->work();
    const RowReport& report = work.rows.outcomes()->report;
    if (report.status != Status::ok) return report;
    copy_out(room);
    std::copy_n(work.statistics + GradientStatistics::times, room.times.size(), room.times.data());
    std::copy_n(work.gradient, room.parameters.size(), room.parameters.data());
    if (room.parameters.empty()) return report;
    const double* const jump_bars = work.statistics + task_->rows().at.jumps;
    for (std::size_t i = 0; i < job_.schedule().jumps.size(); ++i) {
      if (jump_bars[i] != 0) job_.refuse_copied_time(job_.schedule().jumps[i].time, work.gradient);
    }
    require_reads(work.statistics + task_->rows().at.reads);
    return report;
  }

  void copy_out(const RowDerivatives<T>& room) const {
    const Rows& rows = task_->rows();
    std::copy_n(rows.y0_bar.data, room.y0.size(), room.y0.data());
    std::copy_n(rows.context_bar.data, room.context.size(), room.context.data());
    std::copy_n(rows.samples_bar.data, room.signal.size(), room.signal.data());
  }

  /// `reads` has a count for each block.
  void require_reads(const auto* reads) const {
    for (const int place : required_reads_) {
      const int block = place - task_->rows().at.reads;
      if (reads[block] == 0)
        refuse_unread(operation,
                      problem().parameters.layout->blocks[static_cast<std::size_t>(block)]);
    }
  }

  void finish(std::span<T> gradient, RowReport& report) const {
    for (const ParameterBlock& block : problem().parameters.layout->blocks) {
      if (block.role != Role::trained)
        std::fill_n(gradient.data() + block.handle.offset, block.handle.size, T(0));
    }
    if (all_finite(gradient.data(), static_cast<int>(gradient.size()))) return;
    report.status = Status::non_finite_gradient;
    report.time = problem().times.at(0, 0);
  }

  Forward* forward_;
  Matrix<T> seeds_;
  Matrix<T> spare_;
  Matrix<double> event_seeds_;
  Job job_;
  std::unique_ptr<KeptTask<Rows, typename Forward::SomeTeam>> task_;
  std::vector<int> required_reads_;
  TapeRoom<double> double_tape_;
  TapeRoom<float> float_tape_;
};

}  // namespace costate::detail
