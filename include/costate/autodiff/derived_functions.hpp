#pragma once

// The functions of <cmath> that follow from the others, for every kind of number.

#include <costate/autodiff/number_kinds.hpp>

namespace costate::detail {

// Keeps the C library's scalar functions visible beside the overloads below.
using ::copysign, ::fdim, ::fma, ::isfinite, ::isinf, ::isnan, ::ldexp, ::modf, ::nearbyint,
    ::scalbn, ::signbit;

template <class A, class B, class C>
  requires MixedNumbers<A, B, C>
COSTATE_HD auto hypot(const A& a, const B& b, const C& c) {
  using N = CommonNumber<A, B, C>;
  return hypot(hypot(N(a), N(b)), N(c));
}

template <class A, class B, class C>
  requires MixedNumbers<A, B, C>
COSTATE_HD auto fma(const A& a, const B& b, const C& c) {
  return a * b + c;
}

template <class A, class B>
  requires MixedNumbers<A, B>
COSTATE_HD auto fdim(const A& a, const B& b) {
  return where(a <= b, 0, a - b);
}

/// Packs have their own.
template <class A, class B>
  requires(Enriched<A> || Enriched<B>) && MixedNumbers<A, B>
COSTATE_HD auto copysign(const A& size, const B& sign) {
  using N = CommonNumber<A, B>;
  return fabs(N(size)) * unit_sign(N(sign));
}

/// In two factors, since the power alone may overflow.
template <OwnNumber N>
COSTATE_HD N ldexp(const N& x, int exponent) {
  return x * ::ldexp(1.0, exponent / 2) * ::ldexp(1.0, exponent - exponent / 2);
}

template <OwnNumber N>
COSTATE_HD N scalbn(const N& x, int exponent) {
  return ldexp(x, exponent);
}

template <OwnNumber N>
COSTATE_HD N nearbyint(const N& x) {
  return rint(x);
}

template <OwnNumber N>
COSTATE_HD N modf(N x, N* whole) {
  *whole = trunc(x);
  return x - *whole;
}

// These give what a comparison does: a bool, or a mask for `where`.

template <OwnNumber N>
COSTATE_HD auto signbit(const N& x) {
  return plain_value(unit_sign(x)) < 0;
}

template <OwnNumber N>
COSTATE_HD auto isfinite(const N& x) {
  return is_finite(plain_value(x));
}

struct IsInfinite {
  COSTATE_HD bool operator()(Real auto x) const { return is_infinite(x); }
};

template <OwnNumber N>
COSTATE_HD auto isinf(const N& x) {
  return each_lane(IsInfinite{}, plain_value(x)) != 0;
}

template <OwnNumber N>
COSTATE_HD auto isnan(const N& x) {
  return !(isfinite(x) || isinf(x));
}

}  // namespace costate::detail
