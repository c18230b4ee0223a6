#pragma once

// A pack holds one value for each of several rows, in one vector register. It is built on the
// compiler's vector extension, so one code path serves SSE, AVX2, AVX-512 and NEON.

#include <costate/math.hpp>
#include <costate/simd/fused_multiply_add.hpp>

#include <cstdint>

// The width names an inline namespace: files built with different flags may then share a program.
#if defined(__AVX512F__)
#define COSTATE_VECTOR_ABI vector512
#elif defined(__AVX__)
#define COSTATE_VECTOR_ABI vector256
#else
#define COSTATE_VECTOR_ABI vector128
#endif

namespace costate::detail::inline COSTATE_VECTOR_ABI {

#if defined(__AVX512F__)
inline constexpr int vector_bytes = 64;
#elif defined(__AVX__)
inline constexpr int vector_bytes = 32;
#else
inline constexpr int vector_bytes = 16;
#endif

template <class Element, int Count>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef Element Type __attribute__((vector_size(sizeof(Element) * Count)));
};

template <class Word, int Count>
COSTATE_INLINE bool any_word(typename VectorOf<Word, Count>::Type words) {
  if constexpr (Count == 2) {
    return (words[0] | words[1]) != 0;
  } else {
    typename VectorOf<Word, Count / 2>::Type halves[2];
    memcpy(halves, &words, sizeof words);
    return any_word<Word, Count / 2>(halves[0] | halves[1]);
  }
}

template <Real T>
struct __attribute__((may_alias)) Pack {
  using Scalar = T;
  static constexpr int width = vector_bytes / sizeof(T);
  using Vector = typename VectorOf<T, width>::Type;
  using Words = typename VectorOf<typename Bits<T>::Word, width>::Type;

  // The integers that the processor converts to and from in one instruction.
#if defined(__AVX512DQ__) || defined(__aarch64__)
  using Integers = Words;
#else
  using Integers = typename VectorOf<std::int32_t, width>::Type;
#endif

  struct Mask {
    using Value = Pack;
    Words lanes;
    friend Mask operator&&(Mask a, Mask b) { return {a.lanes & b.lanes}; }
    friend Mask operator||(Mask a, Mask b) { return {a.lanes | b.lanes}; }
    friend Mask operator!(Mask a) { return {~a.lanes}; }
    [[nodiscard]] bool any() const { return any_word<typename Bits<T>::Word, width>(lanes); }
  };

  Vector lanes;

  Pack() = default;
  template <Arithmetic S>
  Pack(S value) : lanes(static_cast<T>(value) - Vector{}) {}  // NOLINT(*-explicit-*)

  static Pack of(Vector lanes) {
    Pack pack;
    pack.lanes = lanes;
    return pack;
  }
  static Pack from_words(Words words) { return of(reinterpret_cast<Vector>(words)); }
  [[nodiscard]] Words words() const { return reinterpret_cast<Words>(lanes); }

  /// From and to values of either precision.
  template <Real U>
  static Pack read(const U* from) {
    typename VectorOf<U, width>::Type values;
    memcpy(&values, from, sizeof values);
    return of(__builtin_convertvector(values, Vector));
  }
  template <Real U>
  void write(U* to) const {
    const auto values = __builtin_convertvector(lanes, typename VectorOf<U, width>::Type);
    memcpy(to, &values, sizeof values);
  }

  static Pack blend(Mask mask, Pack a, Pack b) { return of(mask.lanes ? a.lanes : b.lanes); }

  friend Pack operator+(Pack a) { return a; }
  friend Pack operator-(Pack a) { return of(-a.lanes); }
  friend Pack operator+(Pack a, Pack b) { return of(a.lanes + b.lanes); }
  friend Pack operator-(Pack a, Pack b) { return of(a.lanes - b.lanes); }
  friend Pack operator*(Pack a, Pack b) { return of(a.lanes * b.lanes); }
  friend Pack operator/(Pack a, Pack b) { return of(a.lanes / b.lanes); }
  Pack& operator+=(Pack b) { return *this = *this + b; }
  Pack& operator-=(Pack b) { return *this = *this - b; }
  Pack& operator*=(Pack b) { return *this = *this * b; }
  Pack& operator/=(Pack b) { return *this = *this / b; }

  friend Mask operator<(Pack a, Pack b) { return {a.lanes < b.lanes}; }
  friend Mask operator>(Pack a, Pack b) { return {a.lanes > b.lanes}; }
  friend Mask operator<=(Pack a, Pack b) { return {a.lanes <= b.lanes}; }
  friend Mask operator>=(Pack a, Pack b) { return {a.lanes >= b.lanes}; }
  friend Mask operator==(Pack a, Pack b) { return {a.lanes == b.lanes}; }
  friend Mask operator!=(Pack a, Pack b) { return {a.lanes != b.lanes}; }

  friend Pack multiply_add(Pack a, Pack b, Pack c) { return of(fused(a.lanes, b.lanes, c.lanes)); }
  friend Pack fabs(Pack a) { return from_words(a.words() & Bits<T>::magnitude_mask); }
  friend Pack abs(Pack a) { return fabs(a); }
  friend Pack fmax(Pack a, Pack b) { return of(b.lanes > a.lanes ? b.lanes : a.lanes); }
  friend Pack fmin(Pack a, Pack b) { return of(b.lanes < a.lanes ? b.lanes : a.lanes); }
  friend Pack copysign(Pack size, Pack sign) {
    return from_words(fabs(size).words() | (sign.words() & ~Bits<T>::magnitude_mask));
  }
  friend Binary<Pack> to_binary(Pack a) {
    constexpr auto one = typename Bits<T>::Word{Bits<T>::bias} << Bits<T>::mantissa;
    using Unsigned = typename VectorOf<std::make_unsigned_t<typename Bits<T>::Word>, width>::Type;
    const auto field = reinterpret_cast<Unsigned>(a.lanes) >> Bits<T>::mantissa;
    return {of(__builtin_convertvector(__builtin_convertvector(field, Integers), Vector)) -
                Bits<T>::bias,
            from_words((a.words() & ~Bits<T>::exponent_mask) | one)};
  }
  friend Power<Pack> power_below(Pack biased) {
    const auto field = __builtin_convertvector(biased.lanes, Integers);
    return {of(__builtin_convertvector(field, Vector)) - Bits<T>::bias,
            from_words(__builtin_convertvector(field, Words) << Bits<T>::mantissa)};
  }
  friend Mask is_finite(Pack a) {
    return {(a.words() & Bits<T>::exponent_mask) != Bits<T>::exponent_mask};
  }
};

template <Real T>
bool all_finite(const T* values, int count) {
  int i = 0;
#ifndef __CUDA_ARCH__
  typename Pack<T>::Mask found{};
  for (; i + Pack<T>::width <= count; i += Pack<T>::width)
    found = found || !is_finite(Pack<T>::read(values + i));
  if (found.any()) return false;
#endif
  while (i < count && detail::is_finite(values[i])) ++i;
  return i == count;
}

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
