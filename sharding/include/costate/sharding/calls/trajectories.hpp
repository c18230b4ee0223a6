#pragma once

// The steps of a solve that is over, from solving it again.

#include <costate/sharding/calls/logged_job.hpp>
#include <costate/sharding/results/trajectory.hpp>

#include <vector>

namespace costate::detail {

/// `reports` and `last` are what the solve gave.
template <DeviceSet Devices, class T, class F>
std::vector<Trajectory<T>> trajectories_of(const Devices& devices, Problem<T, F> problem,
                                           const std::vector<RowReport>& reports,
                                           const Matrix<T>& last) {
  problem.operation = "trajectories";
  int most_steps = 1;
  for (const RowReport& report : reports) most_steps = std::max(most_steps, report.steps);
  // Other code, which rounds otherwise, may take a few more steps.
  const int room = most_steps + most_steps / 4 + 8;
  // A row that its callback stopped goes on here, perhaps to a failure.
  problem.options.keep_good_rows = !traits_of<F>().lock_step;
  Matrix<double> records;
  const Solution<T> again =
      run_job<LoggedJob<Problem<T, F>>>(devices, problem, StepCallback<T>(), records, room);

  const int size = problem.state_size();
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
    require(steps <= room && (report.status != Status::ok ||
                              again.reports[static_cast<std::size_t>(row)].status == Status::ok),
            "trajectories: row ", row,
            " does not solve as it did before. Change nothing that the dynamics read.");
    result.push_back(Access::make<Trajectory<T>>(own, steps, size, end, last.row(row).transpose()));
  }
  return result;
}

}  // namespace costate::detail
