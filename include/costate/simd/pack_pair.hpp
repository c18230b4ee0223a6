#pragma once

// Two packs that compute as one. Their instructions alternate, so each fills the other's waits,
// and they share the cost of loops and addresses. A pair may itself be made of pairs.

#include <costate/simd/pack.hpp>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

template <class Half>
// NOLINTNEXTLINE(cppcoreguidelines-special-member-functions): moving is copying
struct __attribute__((may_alias)) PackPair {
  using Scalar = typename Half::Scalar;
  static constexpr int width = 2 * Half::width;

  struct Mask {
    using Value = PackPair;
    typename Half::Mask low;
    typename Half::Mask high;
    friend Mask operator&&(Mask a, Mask b) { return {a.low && b.low, a.high && b.high}; }
    friend Mask operator||(Mask a, Mask b) { return {a.low || b.low, a.high || b.high}; }
    [[nodiscard]] bool any() const { return (low || high).any(); }
  };

  Half low;
  Half high;

  PackPair() = default;
  // GCC copies a whole struct through the stack in narrow pieces, which stalls the next load.
  // NOLINTBEGIN(modernize-use-equals-default, *-unhandled-self-assignment)
  PackPair(const PackPair& other) : low(other.low), high(other.high) {}
  PackPair& operator=(const PackPair& other) {
    low = other.low;
    high = other.high;
    return *this;
  }
  // NOLINTEND(modernize-use-equals-default, *-unhandled-self-assignment)
  PackPair(Half first, Half second) : low(first), high(second) {}
  template <Arithmetic S>
  PackPair(S value) : low(value), high(value) {}  // NOLINT(*-explicit-*)

  template <Real U>
  static PackPair read(const U* from) {
    return {Half::read(from), Half::read(from + Half::width)};
  }
  template <Real U>
  void write(U* to) const {
    low.write(to);
    high.write(to + Half::width);
  }

  static PackPair blend(Mask mask, PackPair a, PackPair b) {
    return {Half::blend(mask.low, a.low, b.low), Half::blend(mask.high, a.high, b.high)};
  }

  friend PackPair operator-(PackPair a) { return {-a.low, -a.high}; }
  friend PackPair operator+(PackPair a, PackPair b) { return {a.low + b.low, a.high + b.high}; }
  friend PackPair operator-(PackPair a, PackPair b) { return {a.low - b.low, a.high - b.high}; }
  friend PackPair operator*(PackPair a, PackPair b) { return {a.low * b.low, a.high * b.high}; }
  friend PackPair operator/(PackPair a, PackPair b) { return {a.low / b.low, a.high / b.high}; }
  PackPair& operator+=(PackPair b) { return *this = *this + b; }
  PackPair& operator-=(PackPair b) { return *this = *this - b; }
  PackPair& operator*=(PackPair b) { return *this = *this * b; }
  PackPair& operator/=(PackPair b) { return *this = *this / b; }

  friend Mask operator<(PackPair a, PackPair b) { return {a.low < b.low, a.high < b.high}; }
  friend Mask operator>(PackPair a, PackPair b) { return b < a; }
  friend Mask operator<=(PackPair a, PackPair b) { return {a.low <= b.low, a.high <= b.high}; }
  friend Mask operator>=(PackPair a, PackPair b) { return b <= a; }
  friend Mask operator==(PackPair a, PackPair b) { return {a.low == b.low, a.high == b.high}; }
  friend Mask operator!=(PackPair a, PackPair b) { return {a.low != b.low, a.high != b.high}; }
  friend Mask is_finite(PackPair a) { return {is_finite(a.low), is_finite(a.high)}; }

  friend PackPair multiply_add(PackPair a, PackPair b, PackPair c) {
    return {multiply_add(a.low, b.low, c.low), multiply_add(a.high, b.high, c.high)};
  }
  friend PackPair fabs(PackPair a) { return {fabs(a.low), fabs(a.high)}; }
  friend PackPair fmax(PackPair a, PackPair b) {
    return {fmax(a.low, b.low), fmax(a.high, b.high)};
  }
  friend PackPair fmin(PackPair a, PackPair b) {
    return {fmin(a.low, b.low), fmin(a.high, b.high)};
  }
  friend PackPair copysign(PackPair a, PackPair b) {
    return {copysign(a.low, b.low), copysign(a.high, b.high)};
  }
  friend Binary<PackPair> to_binary(PackPair a) {
    const Binary<Half> first = to_binary(a.low);
    const Binary<Half> second = to_binary(a.high);
    return {{first.exponent, second.exponent}, {first.significand, second.significand}};
  }
  friend Power<PackPair> power_below(PackPair biased) {
    const Power<Half> first = power_below(biased.low);
    const Power<Half> second = power_below(biased.high);
    return {{first.exponent, second.exponent}, {first.value, second.value}};
  }
};

/// 1, 2 or 4 packs.
template <class T, int Count>
using Packs =
    std::conditional_t<Count == 1, Pack<T>,
                       PackPair<std::conditional_t<Count == 2, Pack<T>, PackPair<Pack<T>>>>>;

template <class V>
concept Packed = Real<typename V::Scalar>;

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
