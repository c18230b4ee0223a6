#pragma once

// Two packs that compute as one. Their instructions alternate, so each fills the other's waits,
// and they share the cost of loops and addresses. A twin may itself be made of twins.

#include <costate/simd/pack.hpp>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

template <class Half>
// NOLINTNEXTLINE(cppcoreguidelines-special-member-functions): moving is copying
struct __attribute__((may_alias)) Twin {
  using Scalar = typename Half::Scalar;
  static constexpr int width = 2 * Half::width;

  struct Mask {
    using Value = Twin;
    typename Half::Mask low;
    typename Half::Mask high;
    friend Mask operator&&(Mask a, Mask b) { return {a.low && b.low, a.high && b.high}; }
    friend Mask operator||(Mask a, Mask b) { return {a.low || b.low, a.high || b.high}; }
    [[nodiscard]] bool any() const { return (low || high).any(); }
  };

  Half low;
  Half high;

  Twin() = default;
  // GCC copies a whole struct through the stack in narrow pieces, which stalls the next load.
  // NOLINTBEGIN(modernize-use-equals-default, *-unhandled-self-assignment)
  Twin(const Twin& other) : low(other.low), high(other.high) {}
  Twin& operator=(const Twin& other) {
    low = other.low;
    high = other.high;
    return *this;
  }
  // NOLINTEND(modernize-use-equals-default, *-unhandled-self-assignment)
  Twin(Half first, Half second) : low(first), high(second) {}
  template <Arithmetic S>
  Twin(S value) : low(value), high(value) {}  // NOLINT(*-explicit-*)

  template <Real U>
  static Twin read(const U* from) {
    return {Half::read(from), Half::read(from + Half::width)};
  }
  template <Real U>
  void write(U* to) const {
    low.write(to);
    high.write(to + Half::width);
  }

  static Twin blend(Mask mask, Twin a, Twin b) {
    return {Half::blend(mask.low, a.low, b.low), Half::blend(mask.high, a.high, b.high)};
  }

  friend Twin operator-(Twin a) { return {-a.low, -a.high}; }
  friend Twin operator+(Twin a, Twin b) { return {a.low + b.low, a.high + b.high}; }
  friend Twin operator-(Twin a, Twin b) { return {a.low - b.low, a.high - b.high}; }
  friend Twin operator*(Twin a, Twin b) { return {a.low * b.low, a.high * b.high}; }
  friend Twin operator/(Twin a, Twin b) { return {a.low / b.low, a.high / b.high}; }
  Twin& operator+=(Twin b) { return *this = *this + b; }
  Twin& operator-=(Twin b) { return *this = *this - b; }

  friend Mask operator<(Twin a, Twin b) { return {a.low < b.low, a.high < b.high}; }
  friend Mask operator>(Twin a, Twin b) { return b < a; }
  friend Mask operator<=(Twin a, Twin b) { return {a.low <= b.low, a.high <= b.high}; }
  friend Mask operator>=(Twin a, Twin b) { return b <= a; }
  friend Mask operator==(Twin a, Twin b) { return {a.low == b.low, a.high == b.high}; }
  friend Mask operator!=(Twin a, Twin b) { return {a.low != b.low, a.high != b.high}; }
  friend Mask is_finite(Twin a) { return {is_finite(a.low), is_finite(a.high)}; }

  friend Twin multiply_add(Twin a, Twin b, Twin c) {
    return {multiply_add(a.low, b.low, c.low), multiply_add(a.high, b.high, c.high)};
  }
  friend Twin fabs(Twin a) { return {fabs(a.low), fabs(a.high)}; }
  friend Twin fmax(Twin a, Twin b) { return {fmax(a.low, b.low), fmax(a.high, b.high)}; }
  friend Twin fmin(Twin a, Twin b) { return {fmin(a.low, b.low), fmin(a.high, b.high)}; }
  friend Twin copysign(Twin a, Twin b) {
    return {copysign(a.low, b.low), copysign(a.high, b.high)};
  }
  friend Binary<Twin> to_binary(Twin a) {
    const Binary<Half> first = to_binary(a.low);
    const Binary<Half> second = to_binary(a.high);
    return {{first.exponent, second.exponent}, {first.significand, second.significand}};
  }
  friend Power<Twin> power_below(Twin biased) {
    const Power<Half> first = power_below(biased.low);
    const Power<Half> second = power_below(biased.high);
    return {{first.exponent, second.exponent}, {first.value, second.value}};
  }
};

/// 1, 2 or 4 packs.
template <class T, int Count>
using Packs = std::conditional_t<Count == 1, Pack<T>,
                                 Twin<std::conditional_t<Count == 2, Pack<T>, Twin<Pack<T>>>>>;

template <class V>
concept Packed = Real<typename V::Scalar>;

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
