#pragma once

// The gradient of a solve that is over, from derivatives that the caller worked out.

#include <costate/sharding/calls/gradient_job.hpp>
#include <costate/sharding/calls/solve_job.hpp>

namespace costate::detail {

/// Throws unless the problem still gives `states`, bit for bit.
template <DeviceSet Devices, class P>
void require_same_solve(const Devices& devices, const P& problem, const RowStorage& states) {
  run_job<SolveJob<P>>(devices, problem, GivenStates{states, /*compared=*/true});
}

/// All processes get the same answer.
template <DeviceSet Devices, class P>
bool solves_as_before(const Devices& devices, const P& problem, const RowStorage& states) {
  try {
    require_same_solve(devices, problem, states);
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

/// Whether the solve ran other code than its gradient will, which rounds otherwise.
template <DeviceSet Devices, class T, class F>
bool rounds_otherwise([[maybe_unused]] const Devices& devices,
                      [[maybe_unused]] const Problem<T, F>& problem) {
  if constexpr (traits_of<F>().network && requires { engine_of(devices).changes_kernels({}); }) {
    return engine_of(devices).changes_kernels(workload_of<T>(problem.dynamics));
  } else {
    return traits_of<F>().fixed_size;
  }
}

/// Hand-written dynamics may sum in another order each time, and so take other steps.
template <class T, class F>
double slack_for(const Options& options) {
  return traits_of<F>().hand_written ? 10 * strictest(options.rtol, options.rtols)
                                     : 16 * epsilon<T>;
}

/// `states` are what the solve gave. Both they and `derivatives` have all times, or the last.
template <DeviceSet Devices, class T, class F>
Gradient<T> pull_back(const Devices& devices, const Problem<T, F>& problem,
                      const RowStorage& states, const RowStorage& derivatives,
                      const Matrix<double>& by_events, const std::optional<GpuRows>& results = {}) {
  require_differentiable<F>();
  const double slack = slack_for<T, F>(problem.options);
  const auto run = [&](bool unchanged) {
    return run_job<GradientJob<Problem<T, F>, GivenSeed<T>>>(
        devices, problem, GivenSeed<T>{derivatives, states, by_events, slack, unchanged},
        "backward", results);
  };
  // Without reports, nobody would see that a changed row has been left out.
  if (results && problem.options.keep_good_rows && !traits_of<F>().hand_written) {
    require_same_solve(devices, problem, states);
    return run(/*unchanged=*/true);
  }
  if (problem.options.method.stiff == nullptr && rounds_otherwise(devices, problem))
    return run(solves_as_before(devices, problem, states));
  // Any backward pass may round a little otherwise than `solve` did.
  try {
    return run(/*unchanged=*/false);
  } catch (const UsageError&) {
    if (!solves_as_before(devices, problem, states)) throw;
    return run(/*unchanged=*/true);
  }
}

}  // namespace costate::detail
