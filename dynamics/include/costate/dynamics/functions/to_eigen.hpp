#pragma once

// Eigen matrices of a functor's numbers, which mix with constant matrices of double. Eigen stays on
// the host, so this is for the CPU alone.

#include <costate/dynamics/fields/row_arguments.hpp>
#include <costate/matrix.hpp>

template <costate::detail::OwnNumber N>
struct Eigen::NumTraits<N> : Eigen::NumTraits<double> {
  using Real = N;
  using NonInteger = N;
  using Nested = N;
};

template <costate::detail::OwnNumber N, class Op>
struct Eigen::ScalarBinaryOpTraits<N, double, Op> {
  using ReturnType = N;
};

template <costate::detail::OwnNumber N, class Op>
struct Eigen::ScalarBinaryOpTraits<double, N, Op> {
  using ReturnType = N;
};

// Reflections and rotations are left out where an entry is small, and its derivative with them.
#define COSTATE_REFUSE_DECOMPOSITION(N)                                                      \
  static_assert(!costate::detail::OwnNumber<N>,                                              \
                "Eigen's QR, SVD and eigenvalue solvers lose derivatives. In dynamics, use " \
                "partialPivLu(), llt() or inverse().")

template <costate::detail::OwnNumber N>
class Eigen::JacobiRotation<N> {
  COSTATE_REFUSE_DECOMPOSITION(N);
};

template <class Vectors, class Coefficients, int Side>
  requires costate::detail::OwnNumber<typename Vectors::Scalar>
class Eigen::HouseholderSequence<Vectors, Coefficients, Side> {
  COSTATE_REFUSE_DECOMPOSITION(typename Vectors::Scalar);
};

template <class Factored>
  requires costate::detail::OwnNumber<typename Factored::Scalar>
class Eigen::FullPivHouseholderQR<Factored> {
  COSTATE_REFUSE_DECOMPOSITION(typename Factored::Scalar);
};
#undef COSTATE_REFUSE_DECOMPOSITION

// Eigen's triangular solves skip an entry that equals zero, and would lose its derivative. Eigen 5
// compares it with a double.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define COSTATE_COMPARE_SLOPES(...)                                          \
  template <>                                                                \
  inline bool equal_strict(const __VA_ARGS__& x, const __VA_ARGS__& y) {     \
    return is_zero(x - y);                                                   \
  }                                                                          \
  template <>                                                                \
  inline bool equal_strict(const __VA_ARGS__& x, const double& y) {          \
    return is_zero(x - y);                                                   \
  }                                                                          \
  template <>                                                                \
  inline bool not_equal_strict(const __VA_ARGS__& x, const __VA_ARGS__& y) { \
    return !is_zero(x - y);                                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace Eigen::numext {  // NOLINT(readability-identifier-naming)
COSTATE_COMPARE_SLOPES(costate::detail::Dual<double>)
COSTATE_COMPARE_SLOPES(costate::detail::Dual<double, 1>)
COSTATE_COMPARE_SLOPES(costate::detail::Recorded<double>)
COSTATE_COMPARE_SLOPES(costate::detail::Dual<costate::detail::Dual<double>, 1>)
COSTATE_COMPARE_SLOPES(costate::detail::Dual<costate::detail::Recorded<double>, 1>)
}  // namespace Eigen::numext
#undef COSTATE_COMPARE_SLOPES

namespace costate {
namespace detail {

template <int Height, int Width>
auto filled_by_rows(int count, const auto& value) {
  static_assert(Height > 0 && Width > 0, "to_eigen needs a fixed size, as in to_eigen<3>(y)");
  require(count == Height * Width, "to_eigen: the matrix is ", Height, " x ", Width,
          ", but its argument has ", count, " values.");
  Eigen::Matrix<decltype(value(0)), Height, Width> matrix;
  for (int i = 0; i < Height * Width; ++i) matrix(i / Width, i % Width) = value(i);
  return matrix;
}

}  // namespace detail

/// A copy of a functor's `y`, context or `learned`, taken in row-major order.
template <int Height, int Width = 1>
auto to_eigen(const auto& values) {
  return detail::filled_by_rows<Height, Width>(values.size(), [&](int i) { return values[i]; });
}

/// The same for a block of parameters. `p` is the functor's own argument.
template <int Height, int Width = 1>
auto to_eigen(const auto& p, Param block) {
  return detail::filled_by_rows<Height, Width>(block.size, [&](int i) { return p(block, i); });
}

}  // namespace costate
