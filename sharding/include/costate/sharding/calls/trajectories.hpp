#pragma once

// The steps of a solve that is over, from solving it again.

#include <costate/sharding/calls/logged_job.hpp>
#include <costate/sharding/calls/pull_back.hpp>
#include <costate/sharding/results/trajectory.hpp>

#include <vector>

namespace costate::detail {

/// `reports` and `last` are what the solve gave.
template <DeviceSet Devices, class T, class F>
std::vector<Trajectory<T>> trajectories_of(const Devices& devices, const Problem<T, F>& problem,
                                           const std::vector<RowReport>& reports,
                                           const Matrix<T>& last) {
  int most_steps = 1;
  for (const RowReport& report : reports) most_steps = std::max(most_steps, report.steps);
  // Other code, which rounds otherwise, may take a few more steps.
  const int room = most_steps + most_steps / 4 + 8;
  // A row that its callback stopped goes on here, perhaps to a failure. Lock-step refuses the
  // option.
  Problem<T, F> lenient = problem;
  lenient.options.keep_good_rows = !traits_of<F>().lock_step;
  lenient.operation = "trajectories";
  Matrix<double> records;
  const Solution<T> again =
      run_job<LoggedJob<Problem<T, F>>>(devices, lenient, StepCallback<T>(), records, room);

  const int size = problem.state_size();
  const auto require_same = [&] {
    for (Index row = 0; row < last.rows(); ++row) {
      if (reports[static_cast<std::size_t>(row)].status != Status::ok) continue;
      const auto now = again.states.row(row).segment(problem.times.last_of(row) * size, size);
      require(
          (now - last.row(row)).norm() <= slack_for<T, F>(problem.options) * last.row(row).norm(),
          "trajectories: row ", row,
          " does not solve as it did before. Change nothing that the dynamics read.");
    }
  };
  try {
    together(engine_of(devices).processes(), require_same);
  } catch (const UsageError&) {
    // The difference is only rounding if the solve itself repeats.
    if (!solves_as_before(devices, problem, storage_of(last))) throw;
  }

  std::vector<Trajectory<T>> result;
  result.reserve(reports.size());
  for (Index row = 0; row < records.rows(); ++row) {
    const RowReport& report = reports[static_cast<std::size_t>(row)];
    const double* const own = &records(row, 0);
    int steps = static_cast<int>(own[0]);
    double end = steps > 0 ? own[1] : problem.times.at(row, 0);
    if (report.status == Status::stopped) {
      end = report.time;
      const int held = std::min(steps, room);
      for (steps = 0; steps < held && own[StepRecords::place(steps, size)] != end;) ++steps;
    }
    require(steps <= room, "trajectories: row ", row, " took ", report.steps,
            " steps, and now takes ", steps, ".");
    result.push_back(Access::make<Trajectory<T>>(own, steps, size, end, last.row(row).transpose()));
  }
  return result;
}

}  // namespace costate::detail
