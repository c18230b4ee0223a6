#pragma once

// Makes `std::sin(y[0])` one error that says what to write. A qualified call finds only what is in
// std, so these declarations must be there. They are never defined, and every other overload that
// fits is a better match, so they change no program that compiled without them.
//
// A conversion to double would need none of this, but it would make `on ? y[0] : 0.0` ambiguous.

#include <costate/autodiff/number_kinds.hpp>

namespace costate::detail {

/// Fails once, however many kinds of number the functor is called with.
template <bool IsAllowed>
struct QualifiedCall {
  static_assert(IsAllowed, "Call mathematical functions without std::, as in sin(y[0])");
};

struct StdArgument {
  template <AnyNumber N>
  // NOLINTNEXTLINE(*-explicit-*)
  COSTATE_HD StdArgument(const N& /*number*/) {
    static_cast<void>(sizeof(QualifiedCall<Arithmetic<N>>));
  }
};

using StdOfOne = double(StdArgument);
using StdOfTwo = double(StdArgument, StdArgument);
using StdOfThree = double(StdArgument, StdArgument, StdArgument);
using StdTest = bool(StdArgument);

}  // namespace costate::detail

// NOLINTBEGIN(bugprone-std-namespace-modification)
namespace std {
costate::detail::StdOfOne abs, fabs, sqrt, cbrt, exp, exp2, expm1, log, log2, log10, log1p, sin,
    cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, tgamma, lgamma,
    floor, ceil, round, trunc, rint, nearbyint;
costate::detail::StdOfTwo pow, fmod, remainder, atan2, hypot, fmin, fmax, fdim, copysign, ldexp,
    scalbn;
costate::detail::StdOfThree fma, hypot;
costate::detail::StdTest isfinite, isinf, isnan, signbit;
}  // namespace std
// NOLINTEND(bugprone-std-namespace-modification)
