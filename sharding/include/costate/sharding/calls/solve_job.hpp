#pragma once

#include <costate/dynamics/solve/plain_solve.hpp>
#include <costate/dynamics/systems/piecewise_solve.hpp>
#include <costate/sharding/calls/problem.hpp>
#include <costate/sharding/tiles/tangent_check.hpp>

#include <vector>

namespace costate::detail {

template <class T>
struct Solution {
  Matrix<T> states;  // A row holds its state at each time, one after another.
  std::vector<RowReport> reports;
  Matrix<double> event_times;
  Matrix<int> event_kinds;
};

template <class T>
struct SolveRows : ProblemTask<T> {
  RowsView<T> states;
  RowsView<RowReport> reports;
  RowsView<double> event_times;
  RowsView<int> event_kinds;
};

/// Solves forward, and keeps nothing but the outputs.
template <class T, class Dynamics, bool Piecewise, bool Tangent>
struct SolveTask : SolveRows<T> {
  Dynamics field;

  template <class SomeTeam>
  [[nodiscard]] auto with_any_field() const {
    using Any = AnyField<T, SomeTeam>;
    return SolveTask<T, Any, Piecewise, Tangent>{*this, Any::template of<false>(field)};
  }

  struct Work : WorkBase<T> {
    using Solve = std::conditional_t<Piecewise, PiecewiseSolve<T, Dynamics, PlainSolve>,
                                     PlainSolve<T, Dynamics>>;

    const SolveTask& task;
    Setting<T> setting;
    Solve solve;
    TangentCheck<T> check;

    COSTATE_HD Work(Arena& arena, const SolveTask& given)
        : WorkBase<T>(arena, given),
          task(given),
          setting(task.make_setting(arena, this->rows)),
          solve(arena, task.field, task.solver, task.adjoint, setting, task.times.count),
          check(arena, Tangent && task.refinement.refines, solve.outputs()) {}

    COSTATE_HD void forward(Team auto team, RowRange range) {
      task.template load<Piecewise>(team, range, setting, solve);
      solve.forward(team);
    }

    [[nodiscard]] COSTATE_HD bool run(Team auto team, RowRange range) {
      if constexpr (Tangent) {
        check.solve_until_agreed(team, range, *this);
      } else {
        forward(team, range);
      }
      this->rows.store(team, range, task.states, solve.outputs().states, not_a_number<T>());
      this->rows.store(team, range, task.reports);
      if constexpr (Piecewise) {
        this->rows.store(team, range, task.event_times, solve.log().times, not_a_number<double>());
        this->rows.store(team, range, task.event_kinds, solve.log().kinds, -1);
      }
      return true;
    }
  };
};

template <class P>
class SolveJob : public ProblemJob<P> {
  using T = typename P::Scalar;

 public:
  using Task = SolveTask<T, FieldOf<P>, P::traits.piecewise, P::parts == 2>;

  explicit SolveJob(const P& problem) : ProblemJob<P>(problem, problem.operation) {
    // A tangent is a derivative, and would miss how a jump of the state's slope moves. Its own
    // slope jumps at every kink, which does no harm.
    this->call.jump_stride = P::parts == 2 && !problem.options.allow_discontinuous ? 2 : 0;
    this->call.follow_decay = P::parts == 2;
    solution_.states.resize(problem.rows(), problem.time_count() * problem.state_size());
    solution_.reports.resize(static_cast<std::size_t>(problem.rows()));
    solution_.event_times.resize(problem.rows(), this->schedule().discontinuities.most_events);
    solution_.event_kinds.resize(problem.rows(), this->schedule().discontinuities.most_events);
  }

  template <class Memory>
  Task bind(Memory& memory) {
    SolveRows<T> rows{this->bind_problem(memory), output_to(memory, solution_.states),
                      memory.output(solution_.reports.data(), 1),
                      output_to(memory, solution_.event_times),
                      output_to(memory, solution_.event_kinds)};
    const FieldOf<P> field = this->bind_field(memory, rows, /*differentiable=*/false);
    return {rows, field};
  }

  Solution<T> finish(const double* /*totals*/, const Tiling& /*tiling*/) {
    const P& problem = this->problem();
    int events = std::min(1, this->schedule().discontinuities.most_events);
    const bool uneven = P::traits.piecewise || !problem.times.shared();
    for (Index row = 0; uneven && row < problem.rows(); ++row) {
      const Index unused =
          (problem.time_count() - 1 - problem.times.last_of(row)) * problem.state_size();
      std::fill_n(solution_.states.data() + (row + 1) * solution_.states.cols() - unused, unused,
                  not_a_number<T>());
      events = std::max(events, solution_.reports[static_cast<std::size_t>(row)].events);
    }
    if constexpr (P::traits.piecewise) {
      solution_.event_times.conservativeResize(problem.rows(), events);
      solution_.event_kinds.conservativeResize(problem.rows(), events);
    }
    return std::move(solution_);
  }

 private:
  Solution<T> solution_;
};

}  // namespace costate::detail
