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

/// Moves the caller's own values of a block while it lives. Code that reads them directly, and not
/// through their Param, then shows in the differences and not in the gradient.
template <class T>
class MovedBlock {
 public:
  MovedBlock(T* values, const Vector<double>& by)
      : values_(values, values != nullptr ? by.size() : 0), saved_(values_) {
    values_ += by.head(values_.size()).template cast<T>();
  }
  MovedBlock(const MovedBlock&) = delete;
  MovedBlock& operator=(const MovedBlock&) = delete;
  MovedBlock(MovedBlock&&) = delete;
  MovedBlock& operator=(MovedBlock&&) = delete;
  ~MovedBlock() { std::ranges::copy(saved_, values_.data()); }

 private:
  Eigen::Map<Vector<T>> values_;
  Vector<T> saved_;
};

template <class Derived>
Vector<double> flattened(const Eigen::MatrixBase<Derived>& values) {
  return values.template reshaped<Eigen::RowMajor>().template cast<double>();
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
  detail::require(
      engine_of(devices).processes().size() == 1,
      "check_gradient: it moves every row of y0, so it runs on the devices of one process.");
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  detail::require_loss<Loss>();
  using U = std::conditional_t<detail::traits_of<F>().float_only, T, double>;
  const auto given =
      detail::make_problem("check_gradient", dynamics, parameters, std::move(initial),
                           std::move(times), options, detail::LossTakesContext<Loss>);
  const LossGradient<T> gradient = detail::differentiate(devices, given, loss);
  const detail::Problem<U, F> reference{
      dynamics,
      given.parameters.template cast<U>(),
      {given.initial.y0.template cast<U>(), given.initial.context.template cast<U>()},
      given.times,
      detail::for_differences<U>(options),
      given.operation,
      given.loss_reads_context};

  GradientCheck check;
  const detail::Differences usual = detail::differences_for<U>(gradient.loss);
  // `locate` finds the first value of an input in a copy of the problem.
  const auto check_values = [&](std::string name, const Vector<double>& claimed, double magnitude,
                                detail::Differences differences, const auto& locate,
                                T* own = nullptr) {
    detail::check_input(check, std::move(name), claimed, magnitude, differences,
                        [&](const Vector<double>& by) {
                          detail::Problem<U, F> shifted = reference;
                          auto* const values = locate(shifted);
                          using Value = std::remove_pointer_t<decltype(values)>;
                          for (Index i = 0; i < by.size(); ++i)
                            values[i] += static_cast<Value>(by[i]);
                          const detail::MovedBlock<T> moved(own, by);
                          return detail::total_loss(devices, shifted, loss, gradient.reports);
                        });
  };

  for (const ParameterBlock& block : parameters.blocks()) {
    if (block.role != Role::trained) continue;
    check_values(
        block.name, detail::flattened(gradient[block.handle]), parameters[block.handle].norm(),
        usual, [&](auto& problem) { return &problem.parameters.values[block.handle.offset]; },
        given.parameters.source->data(block.handle));
  }
  check_values("y0", detail::flattened(gradient.y0), given.initial.y0.norm(), usual,
               [](auto& problem) { return problem.initial.y0.data(); });
  check_values("context", detail::flattened(gradient.context), given.initial.context.norm(), usual,
               [](auto& problem) { return problem.initial.context.data(); });

  detail::Differences along_times = usual;
  along_times.step = detail::step_for(given.times, usual.step);
  if constexpr (detail::traits_of<F>().piecewise) {
    if (const auto& signal = detail::Access::declared(dynamics).signal) {
      for (std::size_t k = 0; k < signal->samples.size(); ++k) {
        check_values(detail::message("signal[", k, "]"), detail::flattened(gradient.signal[k]), 1,
                     usual, [&](auto& problem) {
                       return detail::Access::declared(problem.dynamics).signal->samples[k].data();
                     });
      }
      if (detail::touches_end_knots(given.times, detail::Access::inner(signal->knots), given.rows(),
                                    along_times.step))
        along_times.step = 0;
    }
  }
  if (along_times.step > 0) {
    check_values("times",
                 given.times.shared() ? gradient.times : detail::flattened(gradient.row_times), 1,
                 along_times, [](auto& problem) { return problem.times.values().data(); });
  }
  return check;
}

}  // namespace costate
