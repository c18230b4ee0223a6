#pragma once

// Arithmetic that reads the same for a scalar, a pack of rows and a dual number.

#include <costate/config.hpp>

#include <math.h>  // NOLINT(modernize-deprecated-headers): gives functors sin(x) without std::
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace costate {
namespace detail {

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

template <class T>
concept Real = std::is_same_v<T, float> || std::is_same_v<T, double>;

template <class T>
inline constexpr T epsilon = std::numeric_limits<T>::epsilon();

template <class T>
inline constexpr T largest_finite = std::numeric_limits<T>::max();

template <class T>
inline constexpr T smallest_normal = std::numeric_limits<T>::min();

inline constexpr double log_two = 0.693147180559945309417;
inline constexpr double log_two_pi = 1.83787706640934548356;

/// The IEEE 754 layout of T.
template <Real T>
struct Bits {
  using Word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  static constexpr int mantissa = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr Word exponent_mask = Word{2 * bias + 1} << mantissa;
  static constexpr Word magnitude_mask = std::numeric_limits<Word>::max();
};

// Stops -ffast-math from reasoning that a value cannot be NaN.
template <class Word>
COSTATE_HD Word opaque(Word word) {
#ifndef __CUDA_ARCH__
  asm("" : "+r"(word));
#endif
  return word;
}

// std::bit_cast cannot be called on a GPU.
template <Real T>
COSTATE_HD COSTATE_INLINE typename Bits<T>::Word word_of(T x) {
  typename Bits<T>::Word word;
  memcpy(&word, &x, sizeof word);
  return word;
}

template <Real T>
COSTATE_HD COSTATE_INLINE T from_word(typename Bits<T>::Word word) {
  T x;
  memcpy(&x, &word, sizeof x);
  return x;
}

template <Real T>
COSTATE_HD bool is_finite(T x) {
  return (opaque(word_of(x)) & Bits<T>::exponent_mask) != Bits<T>::exponent_mask;
}

template <Real T>
COSTATE_HD bool is_infinite(T x) {
  return (opaque(word_of(x)) & Bits<T>::magnitude_mask) == Bits<T>::exponent_mask;
}

template <Real T>
COSTATE_HD T not_a_number() {
  return from_word<T>(opaque(Bits<T>::magnitude_mask));
}

/// A positive, normal number as 2^exponent times a significand from 1 up to 2.
template <class V>
struct Binary {
  V exponent;
  V significand;
};

COSTATE_HD inline Binary<double> to_binary(double x) {
  using Layout = Bits<double>;
  const std::int64_t word = word_of(x);
  const auto field = static_cast<int>(word >> Layout::mantissa);
  return {static_cast<double>(field - Layout::bias),
          from_word<double>((word & ~Layout::exponent_mask) | word_of(1.0))};
}

COSTATE_HD inline double power_of_two(int exponent) {
  return from_word<double>(std::int64_t{exponent + Bits<double>::bias} << Bits<double>::mantissa);
}

template <class V>
struct Power {
  V exponent;
  V value;
};

/// The power of two whose exponent field is the whole part of `biased`.
COSTATE_HD inline Power<double> power_below(double biased) {
  const int exponent = static_cast<int>(biased) - Bits<double>::bias;
  return {static_cast<double>(exponent), power_of_two(exponent)};
}

/// Bits that look random in `index`, from two rounds of multiplicative hashing.
COSTATE_HD inline std::uint32_t hashed(int index) {
  const std::uint32_t mixed = (static_cast<std::uint32_t>(index) + 1) * 0x9E3779B1U;
  return (mixed ^ (mixed >> 15)) * 0x9E3779B1U;
}

COSTATE_HD inline int hashed_sign(int index) {
  return 1 - 2 * static_cast<int>(hashed(index) >> 31);
}

/// That sign with a size from 0.625 to 1.25. A sum with signs alone would often be exactly zero for
/// terms of one size, as the cotangents of a sum are.
COSTATE_HD inline float hashed_weight(int index) {
  const std::uint32_t bits = hashed(index);
  return 0.625F * from_word<float>(static_cast<std::int32_t>((bits & 0x80000000U) | 0x3F800000U |
                                                             (bits >> 8 & 0x7FFFFFU)));
}

template <class I>
COSTATE_HD constexpr I round_up(I count, I multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

}  // namespace detail

/// `condition ? a : b` without a branch, so that it also works across vector lanes.
template <class Condition, class A, class B>
COSTATE_HD COSTATE_INLINE auto where(const Condition& condition, const A& a, const B& b) {
  using Result = decltype(a + b);
  if constexpr (std::is_same_v<Condition, bool>) {
    return condition ? static_cast<Result>(a) : static_cast<Result>(b);
  } else if constexpr (detail::Arithmetic<Result>) {
    return Condition::Value::blend(condition, a, b);
  } else {
    return Result::blend(condition, a, b);
  }
}

namespace detail {

template <class V>
COSTATE_HD COSTATE_INLINE V larger(const V& a, const V& b) {
  return where(a < b, b, a);
}

template <class V>
COSTATE_HD COSTATE_INLINE V smaller(const V& a, const V& b) {
  return where(b < a, b, a);
}

template <class Mask>
COSTATE_HD bool in_any_lane(const Mask& mask) {
  if constexpr (std::is_same_v<Mask, bool>) {
    return mask;
  } else {
    return mask.any();
  }
}

/// Whether fmax(a, b) is b. For a scalar, this spares the call to the C library.
template <class V>
COSTATE_HD COSTATE_INLINE auto fmax_is_second(const V& a, const V& b) {
  if constexpr (Arithmetic<V>) {
    return b >= a || (isnan(a) && !isnan(b));
  } else {
    return fmax(a, b) == b;
  }
}

/// 1 or -1, by the sign bit.
template <class V>
COSTATE_HD V unit_sign(const V& x) {
  return copysign(V(1), x);
}

// These two are within 1e-3, for doubles or packs of them. Each is a cubic between powers of two
// and exact at them, so it is continuous.

template <class V>
COSTATE_HD COSTATE_INLINE V rough_log2(const V& x) {
  const Binary<V> parts = to_binary(x);
  const V u = parts.significand - 1;
  return parts.exponent + u + u * (1 - u) * (0.4229 - 0.1592 * u);
}

/// |x| must be below 1000.
template <class V>
COSTATE_HD COSTATE_INLINE V rough_exp2(const V& x) {
  const Power<V> power = power_below(x + Bits<double>::bias);
  const V u = x - power.exponent;
  return power.value * (1 + u - u * (1 - u) * (0.3046 + 0.0782 * u));
}

/// Packs of any width round this alike, which they need not do for the plain expression.
template <Real T>
COSTATE_HD COSTATE_INLINE T multiply_add(T a, T b, T c) {
  return a * b + c;
}

/// log(1 + x) for x in [0, 1]; packs have a faster form on that range.
template <Real T>
COSTATE_HD T log1p_unit(T x) {
  return log1p(x);
}

/// Whether V is float, or holds one for each of several rows.
template <class V>
inline constexpr bool is_single = sizeof(V) == sizeof(float) * V::width;
template <Real T>
inline constexpr bool is_single<T> = std::is_same_v<T, float>;

/// a + b x + ..., for an even number of coefficients. Taking them in pairs halves the chain of
/// dependent operations.
template <class V, class... Rest>
COSTATE_HD COSTATE_INLINE V polynomial(const V& x, double a, double b, Rest... rest) {
  const V pair = multiply_add(x, V(b), V(a));
  if constexpr (sizeof...(rest) == 0) {
    return pair;
  } else {
    return multiply_add(polynomial(x, rest...), x * x, pair);
  }
}

template <class V>
struct SineAndCosine {
  V sine;
  V cosine;
};

/// Packs have a faster form, whose error is absolute, and about that of rounding x.
template <class V>
COSTATE_HD SineAndCosine<V> sine_and_cosine(const V& x) {
  return {sin(x), cos(x)};
}

/// The derivative of lgamma (Abramowitz and Stegun, 6.3.5, 6.3.7 and 6.3.18).
template <class V>
COSTATE_HD V digamma(const V& x) {
  constexpr double pi = 3.14159265358979323846;
  const auto reflects = x < V(0);
  V z = where(reflects, V(1) - x, x);
  const V angle = V(pi) * where(reflects, x - rint(x), V(0.5));
  V sum = where(reflects, V(-pi) * cos(angle) / sin(angle), V(0));
  for (int i = 0; i < 12; ++i, z += V(1)) sum -= V(1) / z;
  const V u = V(1) / (z * z);
  return sum + log(z) - V(0.5) / z -
         u * polynomial(u, 1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132, -691.0 / 32760);
}

template <class V>
COSTATE_HD COSTATE_INLINE V sigmoid(const V& x) {
  return V(1) / (V(1) + exp(-x));
}

}  // namespace detail
}  // namespace costate
