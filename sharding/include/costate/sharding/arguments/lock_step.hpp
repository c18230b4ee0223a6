#pragma once

// Dynamics whose rows all take the same steps, on all devices. docs/lock-step.md introduces them.

#include <costate/dynamics/fields/mean_field.hpp>
#include <costate/sharding/arguments/dynamics.hpp>

#include <utility>

namespace costate {
namespace detail {

template <class F>
constexpr Traits in_lock_step() {
  static_assert(
      !traits_of<F>().piecewise,
      "Rows in lock-step share their steps, so they cannot have events, jumps or a signal");
  return traits_of<F>() | lock_step_traits;
}

}  // namespace detail

/// Makes every row take the steps that the most demanding one needs.
template <class F>
class LockStep {
 public:
  explicit LockStep(F dynamics) : dynamics_(std::move(dynamics)) {}

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = detail::in_lock_step<F>();

  [[nodiscard]] const F& wrapped() const { return dynamics_; }
  [[nodiscard]] detail::Parts parts() const { return detail::parts_of(dynamics_); }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    return detail::make_field<T, Tangent>(dynamics_, request);
  }

  F dynamics_;
};

/// Dynamics that see means over the whole batch, and therefore run in lock-step.
///
/// `terms` is a row functor that writes `count` values. A row functor gets their means as
/// `(t, y, means, p, dy)` or `(t, y, context, means, p, dy)`; other dynamics, after their context.
template <class F, class Terms>
class Coupled {
  static_assert(detail::RowFunctor<Terms>,
                "The terms must be a const functor (t, y, p, terms) or (t, y, context, p, terms)");

 public:
  Coupled(F dynamics, Terms terms, int count)
      : dynamics_(std::move(dynamics)), terms_(std::move(terms)), count_(count) {
    constexpr int most = detail::TileRank::most_sums / 2 - 1;
    detail::require(count >= 1 && count <= most, "Coupled: count is ", count,
                    "; it must be from 1 to ", most, ".");
  }

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = detail::in_lock_step<F>();

  [[nodiscard]] const F& wrapped() const { return dynamics_; }
  [[nodiscard]] detail::Parts parts() const { return detail::parts_of(dynamics_); }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    detail::FieldShape shape = request.shape;
    shape.outputs = Tangent ? 2 * count_ : count_;
    using Field = detail::RowField<T, Terms, Tangent>;
    const detail::MeanField<T, Field> means(Field(terms_, shape), shape.outputs);
    detail::FieldRequest outside = request;
    if (detail::TakesContext<Terms, detail::RowResults<double>>) outside.unread = {};
    if (detail::Assembled<F>)
      outside.unread = {"Coupled",
                        "the dynamics take no context, in which they would find the means"};
    return detail::compose<T, Tangent>(means, count_, dynamics_, outside,
                                       "Write them as (t, y, context, means, p, dy).");
  }

  F dynamics_;
  Terms terms_;
  int count_;
};

}  // namespace costate
