#pragma once

// Elementary functions of packs. Those that networks spend their time in are vectorised from
// Taylor series on a reduced range; the others call the C library for each lane.

#include <costate/simd/pack_pair.hpp>

COSTATE_HOST_PRAGMAS_BEGIN

namespace costate::detail {

// Keeps the C library's scalar functions visible beside the overloads below.
using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::cos, ::cosh,
    ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::floor, ::fmod, ::hypot, ::lgamma, ::log, ::log10,
    ::log1p, ::log2, ::pow, ::remainder, ::rint, ::round, ::sin, ::sinh, ::sqrt, ::tan, ::tanh,
    ::tgamma, ::trunc;

inline namespace COSTATE_VECTOR_ABI {

/// 1/K! + r/(K+1)! + ... + r^(Last-K)/Last!. Taking the terms in pairs halves the chain of
/// dependent operations, which is what bounds the speed.
template <int K, int Last, Packed P>
COSTATE_INLINE P exponential_series(P r, double inverse_factorial) {
  const P pair = multiply_add(r, inverse_factorial / (K + 1), inverse_factorial);
  if constexpr (K + 1 == Last) {
    return pair;
  } else {
    return multiply_add(exponential_series<K + 2, Last>(r, inverse_factorial / ((K + 1) * (K + 2))),
                        r * r, pair);
  }
}

// The high part has few bits, so its product with an exponent is exact (Cody and Waite, 1980).
inline constexpr double log_two_high = 0.693145751953125;
inline constexpr double log_two_low = 1.42860682030941723212e-6;

/// exp(x) = power (1 + rest), where power is a power of two and |rest| < 0.42.
template <class P>
struct SplitExponential {
  P power;
  P rest;
};

template <bool MayOverflow = true, Packed P>
COSTATE_INLINE SplitExponential<P> split_exponential(P x) {
  constexpr int bias = Bits<typename P::Scalar>::bias;
  // At these limits the exponent field is all zeros or all ones: the power is 0 or infinity.
  x = fmax(x, P(-bias * log_two));
  if constexpr (MayOverflow) x = fmin(x, P((bias + 1) * log_two));
  const Power<P> power = power_below(multiply_add(x, 1 / log_two, bias + 0.5));
  const P r =
      multiply_add(power.exponent, -log_two_low, multiply_add(power.exponent, -log_two_high, x));
  constexpr int degree = sizeof(typename P::Scalar) == 4 ? 7 : 13;
  return {power.value, multiply_add(r * r, exponential_series<2, degree>(r, 0.5), r)};
}

template <Packed P>
COSTATE_INLINE P exp(P x) {
  const auto [power, rest] = split_exponential(x);
  return power * (rest + 1);
}

template <Packed P>
COSTATE_INLINE P expm1(P x) {
  const auto [power, rest] = split_exponential(x);
  return where(is_finite(power), multiply_add(power, rest, power - 1), power * (rest + 1));
}

template <Packed P>
COSTATE_INLINE P tanh(P x) {
  // With m = exp(-2|x|) - 1 nothing overflows, and nothing cancels near zero.
  const auto [power, rest] = split_exponential<false>(fabs(x) * -2);
  const P m = multiply_add(power, rest, power - 1);
  return copysign(m / (m + 2), x);
}

/// Good from x = -1/2 on.
template <Packed P>
COSTATE_INLINE P log1p_unit(P x) {
  // log(1 + x) = 2 atanh(s), where s = x / (2 + x) is at most 1/3.
  constexpr int terms = sizeof(typename P::Scalar) == 4 ? 7 : 16;
  const P s = x / (x + 2);
  P series = 2.0 / (2 * terms - 1);
#pragma GCC unroll 16
  for (int k = terms - 2; k >= 0; --k) series = multiply_add(series, s * s, 2.0 / (2 * k + 1));
  return s * series;
}

template <class T>
Pack<T> log(Pack<T> x) {
  const auto ordinary = is_finite(x) && x >= smallest_normal<T>;
  auto [exponent, significand] = to_binary(where(ordinary, x, 1));
  // Around 1 the exponent must be 0, or the two terms would cancel.
  const auto high = significand > 1.5;
  exponent += where(high, 1, 0);
  const Pack<T> rest = log1p_unit(where(high, significand / 2, significand) - 1);
  Pack<T> result = multiply_add(exponent, log_two_high, multiply_add(exponent, log_two_low, rest));
  if (!(!ordinary).any()) return result;
  for (int i = 0; i < Pack<T>::width; ++i) {
    if (ordinary.lanes[i] == 0) result.lanes[i] = ::log(x.lanes[i]);
  }
  return result;
}

#define COSTATE_EACH_LANE(function)                                               \
  template <class T>                                                              \
  Pack<T> function(Pack<T> x) {                                                   \
    for (int i = 0; i < Pack<T>::width; ++i) x.lanes[i] = ::function(x.lanes[i]); \
    return x;                                                                     \
  }                                                                               \
  template <class Half>                                                           \
  PackPair<Half> function(PackPair<Half> x) {                                     \
    return {function(x.low), function(x.high)};                                   \
  }
COSTATE_EACH_LANE(sqrt)
COSTATE_EACH_LANE(cbrt)
COSTATE_EACH_LANE(exp2)
COSTATE_EACH_LANE(log1p)
COSTATE_EACH_LANE(log2)
COSTATE_EACH_LANE(log10)
COSTATE_EACH_LANE(sin)
COSTATE_EACH_LANE(cos)
COSTATE_EACH_LANE(tan)
COSTATE_EACH_LANE(asin)
COSTATE_EACH_LANE(acos)
COSTATE_EACH_LANE(atan)
COSTATE_EACH_LANE(sinh)
COSTATE_EACH_LANE(cosh)
COSTATE_EACH_LANE(asinh)
COSTATE_EACH_LANE(acosh)
COSTATE_EACH_LANE(atanh)
COSTATE_EACH_LANE(erf)
COSTATE_EACH_LANE(erfc)
COSTATE_EACH_LANE(tgamma)
COSTATE_EACH_LANE(lgamma)  // NOLINT(*-mt-unsafe): nothing reads signgam
COSTATE_EACH_LANE(round)
COSTATE_EACH_LANE(trunc)
COSTATE_EACH_LANE(rint)
COSTATE_EACH_LANE(floor)
COSTATE_EACH_LANE(ceil)
#undef COSTATE_EACH_LANE

template <class T>
SineAndCosine<Pack<T>> sine_and_cosine(const Pack<T>& x) {
  constexpr double pi = 3.14159265358979323846;
  const Pack<T> half_turns = floor(multiply_add(x, 1 / pi, 0.5));
  const Pack<T> sign = 1 - 2 * (half_turns - 2 * floor(half_turns / 2));
  const Pack<T> r = multiply_add(half_turns, -pi, x);
  Pack<T> sine = 1;
  Pack<T> cosine = 1;
#pragma GCC unroll 16
  for (int k = sizeof(T) == 4 ? 12 : 22; k > 0; k -= 2) {
    sine = multiply_add(sine, r * r * (-1.0 / (k * (k + 1))), 1);
    cosine = multiply_add(cosine, r * r * (-1.0 / (k * (k - 1))), 1);
  }
  return {sign * r * sine, sign * cosine};
}

#define COSTATE_EACH_LANE_OF_TWO(function)                                                    \
  template <class T>                                                                          \
  Pack<T> function(Pack<T> x, std::type_identity_t<Pack<T>> y) {                              \
    for (int i = 0; i < Pack<T>::width; ++i) x.lanes[i] = ::function(x.lanes[i], y.lanes[i]); \
    return x;                                                                                 \
  }                                                                                           \
  template <Arithmetic S, class T>                                                            \
  Pack<T> function(S x, Pack<T> y) {                                                          \
    return function(Pack<T>(x), y);                                                           \
  }
COSTATE_EACH_LANE_OF_TWO(pow)
COSTATE_EACH_LANE_OF_TWO(fmod)
COSTATE_EACH_LANE_OF_TWO(remainder)
COSTATE_EACH_LANE_OF_TWO(atan2)
COSTATE_EACH_LANE_OF_TWO(hypot)
#undef COSTATE_EACH_LANE_OF_TWO

}  // namespace COSTATE_VECTOR_ABI
}  // namespace costate::detail

COSTATE_HOST_PRAGMAS_END
