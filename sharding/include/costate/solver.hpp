#pragma once

// A solver that you keep, for one row at a time. docs/control-loops.md introduces it.

#include <costate/sharding/kept/kept_gradient.hpp>
#include <costate/sharding/solve.hpp>

#include <exception>
#include <memory>
#include <span>

namespace costate {

/// It is made once for given dynamics and sizes. Its calls read and write the caller's arrays on
/// the calling thread, and neither allocate nor lock. One thread may use it at a time.
template <class T, class F>
class Solver {
  static_assert(!detail::traits_of<F>().lock_step,
                "A Solver takes one row, so its dynamics cannot be in lock-step or take means over "
                "a batch. Pass the dynamics themselves");

 public:
  using Sizes = detail::RowSizes;
  using Inputs = detail::RowInputs<T>;
  using Derivatives = detail::RowDerivatives<T>;

  /// Copies the dynamics and the options. Each solve reads the present values of `parameters`.
  Solver(const F& dynamics, const Parameters<T>& parameters, Sizes sizes,
         const Options& options = {}) {
    detail::require_dynamics<T, F>();
    forward_ = std::make_unique<Forward>(dynamics, parameters, sizes, options);
    if constexpr (has_derivative) {
      // Some options suit a solve and not its gradient. That matters only to `backward`.
      try {
        backward_ = std::make_unique<Backward>(*forward_);
      } catch (const UsageError&) {
        refusal_ = std::current_exception();
      }
    }
  }

  /// Writes the states at all times, the first included, or at the last, whichever fits `states`.
  /// A failure throws SolveError, unless `keep_good_rows` is set: the states are then NaN.
  RowReport solve(const Inputs& inputs, std::span<T> states) {
    return forward_->solve(inputs, states);
  }

  /// Writes the derivatives of a loss, given those by the states of the last solve: at all times,
  /// or at the last. It fails as `solve` does.
  RowReport backward(std::span<const T> dloss_dy, const Derivatives& derivatives,
                     std::span<const double> dloss_devent_times = {}) {
    detail::require_differentiable<F>();
    static_assert(has_derivative || detail::RowFunctor<F>,
                  "The dynamics have no derivative. Declare every argument of a functor `auto`, or "
                  "give hand-written dynamics a pull_back");
    if (refusal_) std::rethrow_exception(refusal_);
    return backward_->backward(dloss_dy, derivatives, dloss_devent_times);
  }

  /// The events of the last solve: their times, and which of the System's events each was.
  [[nodiscard]] std::span<const double> event_times() const {
    return {forward_->rows().event_times.data, events()};
  }
  [[nodiscard]] std::span<const int> event_kinds() const {
    return {forward_->rows().event_kinds.data, events()};
  }

 private:
  static constexpr bool has_derivative =
      !detail::FieldOf<detail::Problem<T, F>>::traits.lacks_derivative;

  using Forward = detail::KeptSolve<T, F>;
  using Backward = std::conditional_t<has_derivative, detail::KeptGradient<T, F>, std::nullptr_t>;

  [[nodiscard]] std::size_t events() const {
    if (!forward_->has_solved) return 0;
    const RowReport report = forward_->report();
    return static_cast<std::size_t>(report.status == Status::ok ? report.events : 0);
  }

  // Tasks point into these, so they stay where they are when the Solver moves.
  std::unique_ptr<Forward> forward_;
  std::unique_ptr<Backward> backward_;
  std::exception_ptr refusal_;
};

}  // namespace costate
