#pragma once

// Fitting the states of any dynamics to observed series. docs/series.md introduces these calls.

#include <costate/nn/series/series_seed.hpp>
#include <costate/sharding/check_gradient.hpp>

#include <type_traits>
#include <utility>
#include <vector>

namespace costate {
namespace detail {

/// If one process refuses its rows, all do.
template <DeviceSet Devices, class T, class F, class Loss>
SeriesTable tabulate(const Devices& devices, const Problem<T, F>& problem, const Loss& loss,
                     const Targets& targets) {
  const Processes& processes = engine_of(devices).processes();
  const int longest = longest_list(processes, problem.times);
  SeriesTable table;
  together(processes, [&] { table = tabulate(problem, loss, Access::inner(targets), longest); });
  return table;
}

template <DeviceSet Devices, class T, class F, class Loss>
LossGradient<T> series_gradient(const Devices& devices, const Problem<T, F>& problem,
                                const Loss& loss, const SeriesTable& table) {
  using Seed = SeriesSeed<T, Loss>;
  const Rows rows(table.values);
  return run_job<GradientJob<Problem<T, F>, Seed>>(
      devices, problem, Seed{loss, {Access::inner(rows)}, table.columns}, problem.operation);
}

/// The loss of the rows that `reports` calls good, from a solve with no gradient.
template <DeviceSet Devices, class T, class F, class Loss>
double series_loss(const Devices& devices, const Problem<T, F>& problem, const Loss& loss,
                   const SeriesTable& table, const std::vector<RowReport>& reports) {
  const Solution<T> solution = run_job<SolveJob<Problem<T, F>>>(devices, problem);
  Vector<double> bars(solution.states.cols());
  Status fault = Status::ok;
  double total = 0;
  for (Index row = 0; row < problem.rows(); ++row) {
    if (reports[static_cast<std::size_t>(row)].status != Status::ok) continue;
    Vector<double> states = solution.states.row(row).template cast<double>();
    const int last = problem.times.last_of(row);
    const SeriesRow<double> series({states.data(), 1}, {bars.data(), 1}, 0, problem.state_size(),
                                   last, table.values.row(row).data() + table.columns.targets,
                                   table.columns.targets_per_time);
    for (int j = 0; j <= last; ++j) total += seed_row(loss, series.at_time(j), fault);
  }
  return total;
}

}  // namespace detail

/// Solves, compares the states with `targets`, and differentiates, in one pass. A row of `targets`
/// holds those of each time side by side, the initial time's first. `loss` is applied at each time:
/// one of those in losses.hpp, or a functor `(y, target)` or `(y, target, mask)`. The result is the
/// sum over rows and times, except that MeanSquaredError is a mean over each row's observed values.
template <class T, class F, class Loss, detail::DeviceSet Devices>
LossGradient<T> loss_gradient(const Devices& devices, const F& dynamics,
                              const Parameters<T>& parameters,
                              std::type_identity_t<InitialValues<T>> initial, Times times,
                              const Loss& loss, const Targets& targets,
                              const Options& options = {}) {
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  detail::require_series_loss<Loss>();
  const auto problem = detail::make_problem("loss_gradient", dynamics, parameters,
                                            std::move(initial), std::move(times), options);
  return detail::series_gradient(devices, problem, loss,
                                 detail::tabulate(devices, problem, loss, targets));
}

/// Checks the gradient that `loss_gradient` gives for the same arguments, as the call without
/// targets does.
template <class T, class F, class Loss, detail::DeviceSet Devices>
GradientCheck check_gradient(const Devices& devices, const F& dynamics,
                             const Parameters<T>& parameters,
                             std::type_identity_t<InitialValues<T>> initial, Times times,
                             const Loss& loss, const Targets& targets,
                             const Options& options = {}) {
  detail::require_one_process(devices);
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  detail::require_series_loss<Loss>();
  const auto given = detail::make_problem("check_gradient", dynamics, parameters,
                                          std::move(initial), std::move(times), options);
  const detail::SeriesTable table = detail::tabulate(devices, given, loss, targets);
  const LossGradient<T> gradient = detail::series_gradient(devices, given, loss, table);
  return detail::compare_with_differences(given, parameters, gradient, [&](const auto& moved) {
    return detail::series_loss(devices, moved, loss, table, gradient.reports);
  });
}

}  // namespace costate
