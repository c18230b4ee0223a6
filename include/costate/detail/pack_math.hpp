#pragma once

// Elementary functions of packs. Those that networks spend their time in are vectorised from
// Taylor series on a reduced range; the others call the C library for each lane.

#include <costate/detail/pack.hpp>

#include <cstdint>

namespace costate::detail {

// Keeps the C library's scalar functions visible beside the overloads below.
using ::acos, ::asin, ::atan, ::atan2, ::cbrt, ::cos, ::cosh, ::erf, ::exp, ::expm1, ::log, ::log1p,
    ::pow, ::sin, ::sinh, ::sqrt, ::tan, ::tanh;

inline namespace COSTATE_VECTOR_ABI {

/// 1/K! + r/(K+1)! + ... + r^(Last-K)/Last!. Taking the terms in pairs halves the chain of
/// dependent operations, which is what bounds the speed.
template <int K, int Last, class T>
COSTATE_INLINE Pack<T> exponential_series(Pack<T> r, double inverse_factorial) {
  const Pack<T> pair = multiply_add(r, inverse_factorial / (K + 1), inverse_factorial);
  if constexpr (K + 1 == Last) {
    return pair;
  } else {
    return multiply_add(exponential_series<K + 2, Last>(r, inverse_factorial / ((K + 1) * (K + 2))),
                        r * r, pair);
  }
}

/// exp(x) = power (1 + rest), where power is a power of two and |rest| < 0.42.
template <class T>
struct SplitExponential {
  Pack<T> power;
  Pack<T> rest;
};

template <class T>
COSTATE_INLINE SplitExponential<T> split_exponential(Pack<T> x) {
  using P = Pack<T>;
  using Integers = typename VectorOf<std::int32_t, P::width>::Type;
  constexpr double log2 = 0.693147180559945309417;
  // The high part has few bits, so its product with the exponent is exact (Cody and Waite, 1980).
  constexpr double log2_high = 0.693145751953125;
  constexpr double log2_low = 1.42860682030941723212e-6;
  constexpr int bias = Bits<T>::bias;

  // At these limits the exponent field is all zeros or all ones: the power is 0 or infinity.
  x = fmin(fmax(x, P(-bias * log2)), P((bias + 1) * log2));
  const auto field = __builtin_convertvector(multiply_add(x, 1 / log2, bias + 0.5).lanes, Integers);
  const P exponent = P::of(__builtin_convertvector(field, typename P::Vector)) - bias;
  const P r = multiply_add(exponent, -log2_low, multiply_add(exponent, -log2_high, x));
  constexpr int degree = sizeof(T) == 4 ? 7 : 13;
  return {P::from_words(__builtin_convertvector(field, typename P::Words) << Bits<T>::mantissa),
          multiply_add(r * r, exponential_series<2, degree>(r, 0.5), r)};
}

template <class T>
COSTATE_INLINE Pack<T> exp(Pack<T> x) {
  const auto [power, rest] = split_exponential(x);
  return power * (rest + 1);
}

template <class T>
COSTATE_INLINE Pack<T> expm1(Pack<T> x) {
  const auto [power, rest] = split_exponential(x);
  return where(is_finite(power), multiply_add(power, rest, power - 1), power * (rest + 1));
}

template <class T>
COSTATE_INLINE Pack<T> tanh(Pack<T> x) {
  // With m = exp(-2|x|) - 1 nothing overflows, and nothing cancels near zero.
  const auto [power, rest] = split_exponential(fabs(x) * -2);
  const Pack<T> m = multiply_add(power, rest, power - 1);
  const auto sign = x.words() & ~Bits<T>::magnitude_mask;
  return Pack<T>::from_words(fabs(m / (m + 2)).words() | sign);
}

template <class T>
COSTATE_INLINE Pack<T> log1p_unit(Pack<T> x) {
  // log(1 + x) = 2 atanh(s), where s = x / (2 + x) is at most 1/3.
  constexpr int terms = sizeof(T) == 4 ? 7 : 16;
  const Pack<T> s = x / (x + 2);
  Pack<T> series = 0;
#pragma GCC unroll 16
  for (int k = terms - 1; k >= 0; --k) series = multiply_add(series, s * s, 2.0 / (2 * k + 1));
  return s * series;
}

#define COSTATE_EACH_LANE(function)                                               \
  template <class T>                                                              \
  Pack<T> function(Pack<T> x) {                                                   \
    for (int i = 0; i < Pack<T>::width; ++i) x.lanes[i] = ::function(x.lanes[i]); \
    return x;                                                                     \
  }
COSTATE_EACH_LANE(sqrt)
COSTATE_EACH_LANE(cbrt)
COSTATE_EACH_LANE(log)
COSTATE_EACH_LANE(log1p)
COSTATE_EACH_LANE(sin)
COSTATE_EACH_LANE(cos)
COSTATE_EACH_LANE(tan)
COSTATE_EACH_LANE(asin)
COSTATE_EACH_LANE(acos)
COSTATE_EACH_LANE(atan)
COSTATE_EACH_LANE(sinh)
COSTATE_EACH_LANE(cosh)
COSTATE_EACH_LANE(erf)
#undef COSTATE_EACH_LANE

template <class T>
Pack<T> pow(Pack<T> x, std::type_identity_t<Pack<T>> y) {
  for (int i = 0; i < Pack<T>::width; ++i) x.lanes[i] = ::pow(x.lanes[i], y.lanes[i]);
  return x;
}

template <Arithmetic S, class T>
Pack<T> pow(S x, Pack<T> y) {
  return pow(Pack<T>(x), y);
}

template <class T>
Pack<T> atan2(Pack<T> y, Pack<T> x) {
  for (int i = 0; i < Pack<T>::width; ++i) y.lanes[i] = ::atan2(y.lanes[i], x.lanes[i]);
  return y;
}

}  // namespace COSTATE_VECTOR_ABI
}  // namespace costate::detail
