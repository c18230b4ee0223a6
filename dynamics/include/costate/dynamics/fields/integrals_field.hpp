#pragma once

// Dynamics f with an integrand g, as one system for y followed by the integrals q:
//
//   y' = f(t, y),   q' = g(t, y, y').
//
// A row functor f joins g in one functor, which keeps the forward mode and the sparse Jacobian of
// stiff methods. Any other f is the inner field of a ComposedField, whose outer functor passes y'
// on and adds q'.

#include <costate/dynamics/fields/composed_field.hpp>

namespace costate::detail {

/// Writes the rates of the integrals to `dy`, after the `slope` of y.
template <class Integrand, class Time, class State, class Context, class Slope, class P, class N>
COSTATE_HD void write_rates(const Integrand& integrand, Time& t, const State& state,
                            Context& context, Slope& slope, P& p, const RowResults<N>& dy) {
  const int columns = slope.size();
  State y = state.slice(0, columns);
  int written = 0;
  RowResults<N> rates = dy;
  rates.values += columns * dy.stride;
  rates.count -= columns;
  rates.extent = &written;
  if constexpr (TakesExtra<Integrand>) {
    call_user(integrand, t, y, context, slope, p, rates);
  } else {
    call_in_context(integrand, t, y, context, p, rates);
  }
  // The rates must not hide that the slope was left short.
  if (*dy.extent == columns) *dy.extent += written;
}

/// What a functor has written to `dy`, for reading only.
template <class N>
struct WrittenValues {
  RowResults<N> dy;

  [[nodiscard]] COSTATE_HD int size() const { return dy.count; }
  COSTATE_HD N operator[](std::ptrdiff_t index) const {
    return check_index(index, dy.count, dy.fault) ? dy.values[index * dy.stride] : *dy.spare;
  }
};

template <class F, class Integrand>
struct WithIntegrand {
  static constexpr bool branch_free = BranchFree<F> && BranchFree<Integrand>;

  F dynamics;
  Integrand integrand;
  int count;

  template <class N>
  COSTATE_HD void operator()(auto t, auto state, auto context, auto p, RowResults<N> dy) const {
    auto y = state.slice(0, state.size() - count);
    RowResults<N> own = dy;
    own.count -= count;
    call_in_context(dynamics, t, y, context, p, own);
    WrittenValues<N> slope{own};
    write_rates(integrand, t, state, context, slope, p, dy);
  }
};

template <class Integrand>
struct AfterSlope {
  static constexpr bool branch_free = BranchFree<Integrand>;

  Integrand integrand;

  COSTATE_HD void operator()(auto t, auto state, auto context, auto slope, auto p, auto dy) const {
    for (int i = 0; i < slope.size(); ++i) dy[i] = slope[i];
    write_rates(integrand, t, state, context, slope, p, dy);
  }
};

}  // namespace costate::detail
