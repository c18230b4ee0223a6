#pragma once

// The entry points for dynamics of your own. docs/solving.md and docs/gradients.md introduce them.

#include <costate/sharding/results/path.hpp>

#include <type_traits>
#include <utility>

namespace costate {

/// Solves y' = dynamics(t, y) for every row of `initial`, from `times[0]` through the other times.
template <class T, class F, detail::DeviceSet Devices>
Path<T, F, Devices> solve(const Devices& devices, const F& dynamics,
                          const Parameters<T>& parameters,
                          std::type_identity_t<InitialValues<T>> initial, Times times,
                          const Options& options = {}) {
  detail::require_dynamics<T, F>();
  auto problem = detail::make_problem("solve", dynamics, parameters, std::move(initial),
                                      std::move(times), options);
  auto solution = detail::run_job<detail::SolveJob<decltype(problem)>>(devices, problem);
  return detail::Access::make<Path<T, F, Devices>>(devices, std::move(problem),
                                                   std::move(solution));
}

/// The same on the CPU, with a call of `on_step(row, t, y)` after each accepted step of each row,
/// by the thread that took it. If that returns false, the row stops there.
template <class T, class F, class Callback>
  requires std::invocable<const Callback&, Index, double, const detail::StepState<T>&>
Path<T, F> solve(const Cpu& devices, const F& dynamics, const Parameters<T>& parameters,
                 std::type_identity_t<InitialValues<T>> initial, Times times,
                 const Callback& on_step, const Options& options = {}) {
  detail::require_dynamics<T, F>();
  auto problem = detail::make_problem("solve", dynamics, parameters, std::move(initial),
                                      std::move(times), options);
  Matrix<double> no_records;
  auto solution = detail::run_job<detail::LoggedJob<decltype(problem)>>(
      devices, problem, detail::step_callback<T>(on_step), no_records, 0);
  return detail::Access::make<Path<T, F>>(devices, std::move(problem), std::move(solution));
}

/// Solves and differentiates in one pass. The loss is the sum of `loss(row, j, y)` over all rows
/// and all times, the first included, where `y` is the row's state at `times[j]`. A loss that reads
/// the parameters is `(row, j, y, p)`, or `(row, j, y, context, p)` with the row's context.
template <class T, class F, class Loss, detail::DeviceSet Devices>
LossGradient<T> loss_gradient(const Devices& devices, const F& dynamics,
                              const Parameters<T>& parameters,
                              std::type_identity_t<InitialValues<T>> initial, Times times,
                              const Loss& loss, const Options& options = {}) {
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  detail::require_loss<Loss>();
  const auto problem =
      detail::make_problem("loss_gradient", dynamics, parameters, std::move(initial),
                           std::move(times), options, detail::LossTakesContext<Loss>);
  return detail::differentiate(devices, problem, loss);
}

/// This process's share of a batch of `rows` rows. When every process passes its share, the
/// results are the same bits as on one process.
template <class T, class F, detail::DeviceSet Devices>
RowShare local_rows(const Devices& devices, const F& dynamics, const Parameters<T>& /*parameters*/,
                    Index rows, const Options& options = {}) {
  return detail::proposed_tiling(devices, detail::workload_of<T>(dynamics), options, rows).share();
}

}  // namespace costate
