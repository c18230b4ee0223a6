#pragma once

// A solve whose accepted steps are recorded, or shown to a callback.

#include <costate/dynamics/solve/plain_solve.hpp>

namespace costate::detail {

/// How the steps of a row lie in doubles: their number, the time reached, and then each step.
struct StepRecords {
  static constexpr int header = 2;

  /// A column over one step.
  struct Column {
    double first;
    DenseTerms<double> terms;
  };

  /// A step has its two ends, and then its columns.
  COSTATE_HD static std::ptrdiff_t place(int step, int columns) {
    return header + step * (2 + columns * static_cast<std::ptrdiff_t>(sizeof(Column) / 8));
  }
};

/// It gets a row's place in the batch, and returns false to stop the row. Only the CPU calls it.
template <class T>
struct StepCallback {
  const void* functor = nullptr;
  bool (*call)(const void* functor, std::ptrdiff_t row, double t, Tile<T> y, int size) = nullptr;
};

/// Where the steps of one row go.
template <class T>
struct StepLog {
  std::ptrdiff_t index;
  StepCallback<T> callback;
  double* records;  // Null for none.
  int room;         // Later steps are only counted.
};

template <class T, class Dynamics>
class LoggedSolve {
 public:
  COSTATE_HD LoggedSolve(Arena& arena, const Dynamics& field, const SolverSettings<T>& solver,
                         const AdjointSettings& /*adjoint*/, const Setting<T>& setting,
                         int time_count)
      : forward_(arena, field, solver, setting, time_count),
        step_(forward_.make_step(arena, /*keep_tapes=*/false)),
        logs_(arena.per_row<StepLog<T>>()),
        reached_(arena.tile<T>(2 * step_.size)) {}

  [[nodiscard]] COSTATE_HD const ForwardSolve<T, Dynamics>& core() const { return forward_; }
  [[nodiscard]] COSTATE_HD const Outputs<T>& outputs() const { return forward_.outputs(); }
  /// The caller fills these before the first `forward`.
  [[nodiscard]] COSTATE_HD StepLog<T>* logs() const { return logs_; }
  /// The state that the callback saw last.
  [[nodiscard]] COSTATE_HD Tile<T> reached() const { return reached_; }

  COSTATE_HD void forward(Team auto team) const {
    forward_.begin(team, step_);
    for (int attempt = 0; forward_.continues(team, attempt); ++attempt) {
      forward_.attempt(team, step_);
      forward_.save_outputs(team, step_);
      team.for_each_row(Log{}, *this);
    }
    forward_.finish(team, step_);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Log {
    COSTATE_HD void operator()(int row, const LoggedSolve& self) const {
      const Step<T>& step = self.step_;
      Outcome& outcome = self.forward_.setting().outcomes[row];
      if (step.accepted(0, row) == 0 || !outcome.live) return;
      // An event ends the step early.
      const double last = self.outputs().end(row);
      const double end = reaches(step.start(row), step.end(row), last) ? last : step.end(row);
      if (end == step.start(row)) return;

      const StepLog<T>& log = self.logs_[row];
      if (log.records != nullptr) self.record(row, log, end);
#ifndef __CUDA_ARCH__
      if (log.callback.call == nullptr) return;
      step.interpolate(*self.forward_.method().scheme, row, end, self.reached_,
                       self.reached_.from(step.size));
      const Tile<T> y{&self.reached_(0, row), self.reached_.stride};
      if (log.callback.call(log.callback.functor, log.index, end, y, step.size)) return;
      outcome.fail(Status::stopped, end);
      self.forward_.progress().controls[row].set_moving(false);
#endif
    }
  };

 private:
  COSTATE_HD void record(int row, const StepLog<T>& log, double end) const {
    const auto count = static_cast<int>(log.records[0]++);
    log.records[1] = end;
    if (count >= log.room) return;
    double* const values = log.records + StepRecords::place(count, step_.size);
    values[0] = step_.start(row);
    values[1] = step_.end(row);
    for (int i = 0; i < step_.size; ++i) {
      const DenseTerms<T> d = step_.dense_terms(*forward_.method().scheme, TileIndex<T>{i, row});
      reinterpret_cast<StepRecords::Column*>(values + 2)[i] = {
          step_.states(i, row),
          {d.rise, d.first, d.last, {d.added[0], d.added[1], d.added[2], d.added[3]}}};
    }
  }

  ForwardSolve<T, Dynamics> forward_;
  Step<T> step_;
  StepLog<T>* logs_;
  Tile<T> reached_;
};

}  // namespace costate::detail
