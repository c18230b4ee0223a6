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
  std::vector<double> reads;  // In a tangent solve: those of each block, and then the live rows.
};

/// The caller's own rows for the states, at all times or at the last. The solve then has no other
/// result.
struct GivenStates {
  RowStorage rows;
  bool compared = false;  // They hold an earlier solve, and a row fails if it now differs.
};

template <class T>
struct SolveRows : ProblemTask<T> {
  RowsView<T> states = {};
  RowsView<const T> expected = {};  // In place of `states`.
  RowsView<RowReport> reports = {};
  RowsView<double> event_times = {};
  RowsView<int> event_kinds = {};
};

/// A state is NaN if its row has failed, or has no such time.
struct StoreStates {
  template <class T>
  COSTATE_HD void operator()(int row, const SolveRows<T>& task, RowRange range,
                             const Outputs<T>& outputs, Outcome* outcomes) const {
    const Index index = range.first + row;
    const int columns = larger(task.states.columns, task.expected.columns);
    const int end = (task.times.last_of(index) + 1) * outputs.size;
    const int first = columns == outputs.size ? end - columns : 0;
    for (int i = 0; i < columns; ++i) {
      const T value = outcomes[row].live && first + i < end ? outputs.states(first + i, row)
                                                            : not_a_number<T>();
      if (task.states.columns > 0) {
        task.states.row(index)[i] = value;
      } else if (word_of(value) != word_of(task.expected.row(index)[i])) {
        outcomes[row].live = true;  // If it fails only now, the change is the cause.
        outcomes[row].fail(Status::changed_dynamics, outputs.start(row));
      }
    }
  }
};

struct SummariseReads {
  template <class T>
  COSTATE_HD void operator()(int i, double* statistics, const TileRows& rows, Tile<T> reads,
                             int blocks) const {
    statistics[i] = i < blocks ? count_reads(reads, i) : rows.live_count();
  }
};

/// Solves forward, and keeps nothing but the outputs.
template <class T, class Dynamics, bool Piecewise, bool Tangent,
          template <class, class> class Forward = PlainSolve>
struct SolveTask : SolveRows<T> {
  Dynamics field;

  static constexpr bool differentiable = false;

  template <class Other>
  [[nodiscard]] SolveTask<T, Other, Piecewise, Tangent, Forward> with_field(
      const Other& other) const {
    return {*this, other};
  }

  struct Work : WorkBase<T> {
    using Solve =
        std::conditional_t<Piecewise, PiecewiseSolve<T, Dynamics, Forward>, Forward<T, Dynamics>>;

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
        team.for_each_index(this->counts.statistics, SummariseReads{}, this->statistics, this->rows,
                            setting.reads, task.parameters.blocks);
      } else {
        forward(team, range);
      }
      store(team, range);
      return true;
    }

    COSTATE_HD void store(Team auto team, RowRange range) {
      team.for_each_index(range.count, StoreStates{}, static_cast<const SolveRows<T>&>(task), range,
                          solve.outputs(), this->rows.outcomes());
      this->rows.store(team, range, task.reports);
      if constexpr (Piecewise) {
        this->rows.store(team, range, task.event_times, solve.log().times, not_a_number<double>());
        this->rows.store(team, range, task.event_kinds, solve.log().kinds, -1);
      }
    }
  };
};

template <class P>
class SolveJob : public ProblemJob<P> {
  using T = typename P::Scalar;

 public:
  using Task = SolveTask<T, FieldOf<P>, P::traits.piecewise, P::parts == 2>;

  explicit SolveJob(const P& problem, const GivenStates& given = {})
      : ProblemJob<P>(problem, problem.operation), given_(given) {
    // A tangent is a derivative, and would miss how a jump of the state's slope moves. Its own
    // slope jumps at every kink, which does no harm.
    this->call.jump_stride = P::parts == 2 && !problem.options.allow_discontinuous ? 2 : 0;
    this->call.follow_decay = P::parts == 2;
    this->call.workload.differentiable = false;
    if (P::parts == 2) this->call.sums = {0, problem.parameters.view().blocks + 1};
    if (given.rows.columns > 0) return;
    solution_.states.resize(problem.rows(), problem.time_count() * problem.state_size());
    solution_.reports.resize(static_cast<std::size_t>(problem.rows()));
    solution_.event_times.resize(problem.rows(), this->schedule().discontinuities.most_events);
    solution_.event_kinds.resize(problem.rows(), this->schedule().discontinuities.most_events);
  }

  template <class Memory>
  Task bind(Memory& memory) {
    SolveRows<T> rows{this->bind_problem(memory)};
    if (given_.compared) {
      rows.expected = input_from<T>(memory, given_.rows);
    } else if (given_.rows.columns > 0) {
      rows.states = memory.template output<T>(given_.rows);
    } else {
      rows.states = output_to(memory, solution_.states);
      rows.reports = memory.output(solution_.reports.data(), 1);
      rows.event_times = output_to(memory, solution_.event_times);
      rows.event_kinds = output_to(memory, solution_.event_kinds);
    }
    const FieldOf<P> field = this->bind_field(memory, rows, /*differentiable=*/false);
    return {rows, field};
  }

  Solution<T> finish(const double* totals, const Tiling& /*tiling*/) {
    solution_.reads.assign(totals, totals + this->call.sums.statistics);
    if (P::traits.piecewise && given_.rows.columns == 0) {
      int events = std::min(1, this->schedule().discontinuities.most_events);
      for (const RowReport& report : solution_.reports) events = std::max(events, report.events);
      solution_.event_times.conservativeResize(Eigen::NoChange, events);
      solution_.event_kinds.conservativeResize(Eigen::NoChange, events);
    }
    return std::move(solution_);
  }

 private:
  GivenStates given_;
  Solution<T> solution_;
};

}  // namespace costate::detail
