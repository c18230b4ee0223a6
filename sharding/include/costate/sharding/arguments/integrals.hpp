#pragma once

#include <costate/dynamics/fields/integrals_field.hpp>
#include <costate/sharding/arguments/dynamics.hpp>

#include <utility>

namespace costate {

/// Dynamics whose state is followed by `count` integrals over time, such as that of a running cost.
/// y0 has those columns too, but neither the dynamics nor the integrand see them.
///
/// `integrand` is a row functor that writes their `count` rates. To read the slope that the
/// dynamics give, it takes `(t, y, context, dy, p, rates)`.
template <class F, class Integrand>
class Integrals {
  static_assert(detail::RowFunctor<Integrand> || detail::TakesExtra<Integrand>,
                "The integrand must be a const functor (t, y, p, rates), (t, y, context, p, rates) "
                "or (t, y, context, dy, p, rates)");
  static_assert(!detail::traits_of<F>().piecewise, "Put the System around the Integrals");

 public:
  Integrals(F dynamics, Integrand integrand, int count)
      : dynamics_(std::move(dynamics)), integrand_(std::move(integrand)), count_(count) {
    // The functors that wrap these two take dual numbers, whether or not they do.
    detail::require_differentiable<F>();
    detail::require_differentiable<Integrand>();
    detail::require(count >= 1, "Integrals: count is ", count, "; it must be at least 1.");
  }

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = detail::traits_of<F>() | detail::Traits{};

  [[nodiscard]] const F& wrapped() const { return dynamics_; }
  [[nodiscard]] detail::Parts parts() const {
    detail::Parts parts = detail::parts_of(dynamics_);
    parts.workload.chain_depth = 0;
    return parts;
  }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    constexpr int parts = Tangent ? 2 : 1;
    // A functor's own field goes unused, but making it checks the functor against the rows.
    [[maybe_unused]] const auto inner = field_of_dynamics<T, Tangent>(request);
    if constexpr (detail::RowFunctor<F> && !detail::BatchFunctor<F, T>) {
      using Both = detail::WithIntegrand<F, Integrand>;
      return detail::RowField<T, Both, Tangent>({dynamics_, integrand_, count_}, request.shape);
    } else {
      return detail::compose<T, Tangent>(inner, request.shape.state / parts - count_,
                                         detail::AfterSlope<Integrand>{integrand_}, request,
                                         /*remedy=*/"");
    }
  }

  /// The dynamics word their errors as if y0 had no integrals, so this explains them.
  template <class T, bool Tangent>
  [[nodiscard]] auto field_of_dynamics(detail::FieldRequest whole) const {
    constexpr int parts = Tangent ? 2 : 1;
    if (detail::TakesExtra<Integrand> ||
        detail::TakesContext<Integrand, detail::RowResults<double>>) {
      whole.unread = {};
      whole.context_is_for_loss = true;
    }
    const int columns = whole.shape.state / parts;
    const auto require_room = [&](bool has_room) {
      detail::require(has_room, "Integrals: y0 has ", columns,
                      " columns, which leaves no room for the integrals. Add ", count_,
                      " after those of the dynamics, usually filled with zeros.");
    };
    require_room(columns > count_);
    detail::FieldRequest own = whole;
    own.shape.outputs = own.shape.state = parts * (columns - count_);
    try {
      return detail::make_field<T, Tangent>(dynamics_, own);
    } catch (const UsageError& error) {
      require_room(!dynamics_fit<T, Tangent>(whole));
      detail::refuse({error.what(), " Inside Integrals, the dynamics see only ", columns - count_,
                      " of the ", columns, " columns of y0."});
    }
  }

  template <class T, bool Tangent>
  [[nodiscard]] bool dynamics_fit(const detail::FieldRequest& request) const {
    try {
      static_cast<void>(detail::make_field<T, Tangent>(dynamics_, request));
      return true;
    } catch (const UsageError&) {
      return false;
    }
  }

  F dynamics_;
  Integrand integrand_;
  int count_;
};

}  // namespace costate
