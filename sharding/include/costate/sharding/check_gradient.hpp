#pragma once

#include <costate/sharding/calls/differences.hpp>
#include <costate/sharding/solve.hpp>

namespace costate {
namespace detail {

template <class T, class F, class Loss, class Devices>
double total_loss(const Devices& devices, const Problem<T, F>& problem, const Loss& loss,
                  const std::vector<RowReport>& reports) {
  const Solution<T> solution = run_job<SolveJob<Problem<T, F>>>(devices, problem);
  const int size = problem.state_size();
  const Snapshot<double> parameters = problem.parameters.template cast<double>();
  Vector<double> reads(parameters.view().blocks);
  Status fault = Status::ok;
  const AnyParameters p{parameters.view(),
                        parts_of(problem.dynamics).reach_beside(*parameters.layout),
                        {reads.data(), 1},
                        {0, 0},
                        0,
                        &fault};
  double total = 0;
  for (Index row = 0; row < problem.rows(); ++row) {
    if (reports[static_cast<std::size_t>(row)].status != Status::ok) continue;
    Vector<double> states = solution.states.row(row).template cast<double>();
    Vector<double> values = problem.initial.context.row(row).template cast<double>();
    const AnyValues context{{values.data(), 1}, {0, 0}, problem.context_size(), 0, &fault};
    for (int j = 0; j <= problem.times.last_of(row); ++j) {
      const Tile<double> state = Tile<double>{states.data(), 1}.from(j * size);
      total += call_loss(loss, row, j, AnyValues{state, {0, 0}, size, 0, &fault}, context, p);
    }
  }
  return total;
}

/// A step along which all lists of times stay sorted; 0 if one repeats a time.
inline double step_for(const TimeLists& times, double share) {
  double step = largest_finite<double>;
  for (Index row = 0; row < times.values().rows(); ++row) {
    const int last = times.last_of(row) - (is_finite(times.at(row, times.last_of(row))) ? 0 : 1);
    for (int j = 1; j <= last; ++j) {
      step = std::min({step, share * fabs(times.at(row, last) - times.at(row, 0)),
                       fabs(times.at(row, j) - times.at(row, j - 1)) / 4});
    }
  }
  return step < largest_finite<double> ? step : 0;
}

/// Whether a time could be moved out of the range of the signal.
inline bool touches_end_knots(const TimeLists& times, const TimeLists& knots, Index rows,
                              double step) {
  for (Index row = 0; row < rows; ++row) {
    for (const double t : {times.at(row, 0), times.at(row, times.last_of(row))}) {
      if (t - step < knots.at(row, 0) || t + step > knots.at(row, knots.last_of(row))) return true;
    }
  }
  return false;
}

template <DeviceSet Devices>
void require_one_process(const Devices& devices) {
  require(engine_of(devices).processes().size() == 1,
          "check_gradient: it moves every row of y0, so it runs on the devices of one process.");
}

/// `loss_of(problem)` gives the loss of a copy of `given` whose inputs have been moved.
template <class T, class F, class LossOf>
GradientCheck compare_with_differences(const Problem<T, F>& given, const Parameters<T>& parameters,
                                       const LossGradient<T>& gradient, const LossOf& loss_of) {
  using U = std::conditional_t<traits_of<F>().float_only, T, double>;
  Problem<U, F> reference{
      given.dynamics,
      given.parameters.template cast<U>(),
      {given.initial.y0.template cast<U>(), given.initial.context.template cast<U>()},
      given.times,
      for_differences<U>(given.options),
      given.operation,
      given.loss_reads_context};

  // An atol that follows each column's size resolves a small state too.
  if (follows_sizes(given.options)) reference.options.atol = unset_atol;

  const Differences differences = differences_for<U>;
  GradientChecker checker([&] { return loss_of(reference); }, gradient.loss, differences);
  for (const ParameterBlock& block : parameters.blocks()) {
    if (block.role != Role::trained) continue;
    // Code that reads the caller's own values, and not through their Param, then shows in the
    // differences and not in the gradient.
    checker.check(block.name, gradient[block.handle],
                  &reference.parameters.values[block.handle.offset],
                  parameters[block.handle].norm(), given.parameters.source->data(block.handle));
  }
  checker.check("y0", gradient.y0, reference.initial.y0.data(), given.initial.y0.norm());
  checker.check("context", gradient.context, reference.initial.context.data(),
                given.initial.context.norm());

  // A time could be moved beyond a grid.
  double time_step = given.options.grid.empty() ? step_for(given.times, differences.step) : 0;
  if constexpr (traits_of<F>().piecewise) {
    if (auto& signal = Access::declared(reference.dynamics).signal) {
      for (std::size_t k = 0; k < signal->samples.size(); ++k)
        checker.check(message("signal[", k, "]"), gradient.signal[k], signal->samples[k].data());
      if (touches_end_knots(given.times, Access::inner(signal->knots), given.rows(), time_step))
        time_step = 0;
    }
    if (auto& changes = Access::declared(reference.dynamics).changes) {
      checker.check("change_inputs", gradient.change_inputs, changes->inputs.data());
      time_step = 0;  // An output could be moved across a change.
    }
  }
  if (time_step > 0) {
    checker.set_step(time_step);
    checker.check("times",
                  given.times.shared() ? Matrix<double>(gradient.times) : gradient.row_times,
                  reference.times.values().data());
  }
  return checker.result();
}

}  // namespace detail

/// Checks the gradient that `loss_gradient` gives for the same arguments: each trained block, y0,
/// the context, a signal and the times. The differences are taken in double, at a tight tolerance,
/// unless hand-written dynamics exist only in float. It moves the trained values in `parameters`
/// and puts them back, so no other thread may use them meanwhile.
template <class T, class F, class Loss, detail::DeviceSet Devices>
GradientCheck check_gradient(const Devices& devices, const F& dynamics,
                             const Parameters<T>& parameters,
                             std::type_identity_t<InitialValues<T>> initial, Times times,
                             const Loss& loss, const Options& options = {}) {
  detail::require_one_process(devices);
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  detail::require_loss<Loss>();
  const auto given =
      detail::make_problem("check_gradient", dynamics, parameters, std::move(initial),
                           std::move(times), options, detail::LossTakesContext<Loss>);
  const LossGradient<T> gradient = detail::differentiate(devices, given, loss);
  return detail::compare_with_differences(given, parameters, gradient, [&](const auto& moved) {
    return detail::total_loss(devices, moved, loss, gradient.reports);
  });
}

}  // namespace costate
