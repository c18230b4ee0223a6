#pragma once

// A SolveJob whose steps are recorded, or shown to a callback.

#include <costate/dynamics/solve/logged_solve.hpp>
#include <costate/sharding/calls/solve_job.hpp>

namespace costate::detail {

template <class T>
struct LogRequest {
  StepCallback<T> callback = {};
  RowsView<double> records = {};
  int room = 0;  // For so many steps of each row.
};

template <class T>
using StepState = Eigen::Map<const Vector<T>, 0, Eigen::InnerStride<>>;

/// `on_step` must outlive the result.
template <class T, class Callback>
StepCallback<T> step_callback(const Callback& on_step) {
  const auto call = [](const void* erased, Index row, double t, Tile<T> tile, int size) -> bool {
    const Callback& functor = *static_cast<const Callback*>(erased);
    const StepState<T> y(tile.data, size, Eigen::InnerStride<>(tile.stride));
    if constexpr (std::is_void_v<decltype(functor(row, t, y))>) {
      functor(row, t, y);
      return true;
    } else {
      return functor(row, t, y);
    }
  };
  return {&on_step, call};
}

struct OpenLog {
  template <class T>
  COSTATE_HD void operator()(int row, StepLog<T>* logs, const LogRequest<T>& request,
                             RowRange range) const {
    const Index index = range.first + row;
    logs[row] = {index, request.callback, nullptr, request.room};
    if (request.room == 0) return;
    logs[row].records = request.records.row(index);
    logs[row].records[0] = 0;
  }
};

/// A row that its callback has stopped stays where it is.
struct HoldStopped {
  template <class T>
  COSTATE_HD void operator()(int row, Outcome* outcomes, const Outputs<T>& outputs,
                             Tile<T> reached) const {
    const RowReport& report = outcomes[row].report;
    if (report.status != Status::stopped) return;
    outcomes[row].live = true;
    for (int j = 0; j <= outputs.last[row]; ++j) {
      if (reaches(outputs.start(row), outputs.times(j, row), report.time))
        copy_row(outputs.state(j), reached, outputs.size, row);
    }
  }
};

template <class T, class Dynamics, bool Piecewise>
struct LoggedTask : SolveTask<T, Dynamics, Piecewise, false, LoggedSolve> {
  using Plain = SolveTask<T, Dynamics, Piecewise, false, LoggedSolve>;

  LogRequest<T> request;

  template <class Other>
  [[nodiscard]] LoggedTask<T, Other, Piecewise> with_field(const Other& other) const {
    return {Plain::with_field(other), request};
  }

  struct Work : Plain::Work {
    const LogRequest<T>& request;

    COSTATE_HD Work(Arena& arena, const LoggedTask& given)
        : Plain::Work(arena, given), request(given.request) {}

    [[nodiscard]] COSTATE_HD bool run(Team auto team, RowRange range) {
      team.for_each_index(range.count, OpenLog{}, logged().logs(), request, range);
      this->forward(team, range);
      team.for_each_row(HoldStopped{}, this->rows.outcomes(), this->solve.outputs(),
                        logged().reached());
      this->store(team, range);
      return true;
    }

    [[nodiscard]] COSTATE_HD const LoggedSolve<T, Dynamics>& logged() const {
      if constexpr (Piecewise) {
        return this->solve.of_segment();
      } else {
        return this->solve;
      }
    }
  };
};

template <class P>
class LoggedJob : public SolveJob<P> {
  using T = typename P::Scalar;

 public:
  using Task = LoggedTask<T, FieldOf<P>, P::traits.piecewise>;

  /// `records` receives a row of StepRecords for each row, with room for so many steps.
  LoggedJob(const P& problem, StepCallback<T> callback, Matrix<double>& records, int room)
      : SolveJob<P>(problem), callback_(callback), records_(records), room_(room) {
    const Index width = room > 0 ? StepRecords::place(room, problem.state_size()) : 0;
    require(width < (Index{1} << 31), problem.operation, ": ", room, " steps of ",
            problem.state_size(), " columns are too many to keep. Use a callback.");
    records.resize(problem.rows(), width);
  }

  template <class Memory>
  Task bind(Memory& memory) {
    auto plain = SolveJob<P>::bind(memory);
    plain.solver.always_dense = room_ > 0;
    return {{plain, plain.field}, {callback_, output_to(memory, records_), room_}};
  }

 private:
  StepCallback<T> callback_;
  Matrix<double>& records_;
  int room_;
};

}  // namespace costate::detail
