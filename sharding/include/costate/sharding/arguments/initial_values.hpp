#pragma once

#include <costate/errors.hpp>
#include <costate/matrix.hpp>
#include <costate/sharding/arguments/rows.hpp>

#include <type_traits>

namespace costate {

/// The rows of a solve. Pass `y0`, or `{y0, context}`: any Eigen expressions, a row a sample.
template <class T>
struct InitialValues {
  Matrix<T> y0;
  /// Inputs that belong to a row and do not change with time.
  Matrix<T> context;

  template <class Y>
  InitialValues(const Eigen::DenseBase<Y>& states)  // NOLINT(*-explicit-*)
      : InitialValues(states, Matrix<T>(states.rows(), 0)) {}

  /// Rows on a GPU are copied from it, because a path keeps its inputs.
  InitialValues(const Rows& states)  // NOLINT(*-explicit-*)
      : InitialValues(detail::to_host<T>(states)) {}
  InitialValues(const Rows& states, const Rows& contexts)
      : InitialValues(detail::to_host<T>(states), detail::to_host<T>(contexts)) {}

  template <class Y, class C>
  InitialValues(const Eigen::DenseBase<Y>& states, const Eigen::DenseBase<C>& contexts) {
    static_assert(std::is_same_v<typename Y::Scalar, T> && std::is_same_v<typename C::Scalar, T>,
                  "y0 and the context must have the scalar type of the Parameters; use .cast<T>()");
    y0 = states;
    context = contexts;
  }
};

}  // namespace costate
