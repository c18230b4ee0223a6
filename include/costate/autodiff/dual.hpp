#pragma once

// A dual number carries a value and its derivatives along a few directions, so running a
// function on duals differentiates it. The functions are hidden friends: `sin(x)` finds them.
// A dual of duals carries second derivatives.

#include <costate/math.hpp>

#include <type_traits>

namespace costate::detail {

/// Something that takes part in arithmetic on V and has no derivative.
template <class S, class V>
concept ConstantFor = Arithmetic<S> || std::is_same_v<S, V>;

template <class V>
COSTATE_HD auto is_zero(const V& x) {
  return x == V(0);
}

inline constexpr double two_over_root_pi = 1.12837916709551257390;

template <class S>
COSTATE_HD S refuse_cast() {
  static_assert(
      !Arithmetic<S>,
      "A cast to a plain number would lose its derivative. Write auto, not double. Pass it "
      "to plain code through a costate::Function, and look values up in a costate::LookupTable");
  return {};
}

// The compiler prints this name in the error for `double r = p[k]`.
inline namespace write_auto_not_double {

template <class V, int Directions = 4>
struct Dual {
  static constexpr int directions = Directions;

  V value;
  V slope[directions];

  Dual() = default;
  template <ConstantFor<V> S>
  COSTATE_HD Dual(const S& constant) : value(static_cast<V>(constant)) {  // NOLINT(*-explicit-*)
    COSTATE_UNROLLED
    for (V& s : slope) s = V(0);
  }

  /// The same number for each of several rows.
  template <Real S>
    requires requires { V::width; }
  // NOLINTNEXTLINE(*-explicit-*)
  COSTATE_HD Dual(const Dual<S, Directions>& shared) : value(shared.value) {
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) slope[i] = V(shared.slope[i]);
  }

  template <Arithmetic S>
  COSTATE_HD explicit operator S() const {  // Write auto, not double.
    return refuse_cast<S>();
  }

  /// The variable of one direction; a constant if `direction` is not among the few carried.
  COSTATE_HD static Dual variable(const V& value, int direction) {
    Dual x;
    x.value = value;
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) x.slope[i] = V(i == direction ? 1 : 0);
    return x;
  }

  template <class Mask>
  COSTATE_HD static Dual blend(const Mask& mask, Dual a, const Dual& b) {
    a.value = where(mask, a.value, b.value);
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) a.slope[i] = where(mask, a.slope[i], b.slope[i]);
    return a;
  }

  /// g(x), given g and g' at the value. A direction that x does not depend on stays zero even
  /// where g' is infinite, so that one singular term does not spoil every derivative.
  [[nodiscard]] COSTATE_HD Dual chain(const V& result, const V& derivative) const {
    Dual y;
    y.value = result;
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) {
      y.slope[i] = where(is_zero(slope[i]), V(0), slope[i] * derivative);
    }
    return y;
  }

  COSTATE_HD friend auto is_zero(const Dual& a) {
    auto zero = is_zero(a.value);
    for (const V& s : a.slope) zero = zero && is_zero(s);
    return zero;
  }

  COSTATE_HD friend Dual operator+(Dual a, const Dual& b) {
    a.value += b.value;
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) a.slope[i] += b.slope[i];
    return a;
  }
  COSTATE_HD friend Dual operator*(Dual a, const Dual& b) {
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) a.slope[i] = a.slope[i] * b.value + a.value * b.slope[i];
    a.value *= b.value;
    return a;
  }
  COSTATE_HD friend Dual operator/(Dual a, const Dual& b) {
    a.value /= b.value;
    const V inverse = V(1) / b.value;
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i) a.slope[i] = (a.slope[i] - a.value * b.slope[i]) * inverse;
    return a;
  }
  COSTATE_HD friend Dual multiply_add(const Dual& a, const Dual& b, Dual c) {
    COSTATE_UNROLLED
    for (int i = 0; i < directions; ++i)
      c.slope[i] = multiply_add(a.slope[i], b.value, multiply_add(a.value, b.slope[i], c.slope[i]));
    c.value = multiply_add(a.value, b.value, c.value);
    return c;
  }
  template <ConstantFor<V> S>
  COSTATE_HD friend Dual operator*(Dual a, const S& factor) {
    a.value *= static_cast<V>(factor);
    COSTATE_UNROLLED
    for (V& s : a.slope) s *= static_cast<V>(factor);
    return a;
  }
  template <ConstantFor<V> S>
  COSTATE_HD friend Dual operator*(const S& factor, const Dual& a) {
    return a * factor;
  }
  template <ConstantFor<V> S>
  COSTATE_HD friend Dual operator/(Dual a, const S& divisor) {
    const V inverse = V(1) / static_cast<V>(divisor);
    a.value /= static_cast<V>(divisor);
    COSTATE_UNROLLED
    for (V& s : a.slope) s *= inverse;
    return a;
  }
  COSTATE_HD friend Dual operator+(const Dual& a) { return a; }
  COSTATE_HD friend Dual operator-(const Dual& a) { return a * -1; }
  COSTATE_HD friend Dual operator-(const Dual& a, const Dual& b) { return a + -b; }
  COSTATE_HD Dual& operator+=(const Dual& b) { return *this = *this + b; }
  COSTATE_HD Dual& operator-=(const Dual& b) { return *this = *this - b; }
  COSTATE_HD Dual& operator*=(const Dual& b) { return *this = *this * b; }
  COSTATE_HD Dual& operator/=(const Dual& b) { return *this = *this / b; }

  COSTATE_HD friend auto operator<(const Dual& a, const Dual& b) { return a.value < b.value; }
  COSTATE_HD friend auto operator>(const Dual& a, const Dual& b) { return a.value > b.value; }
  COSTATE_HD friend auto operator<=(const Dual& a, const Dual& b) { return a.value <= b.value; }
  COSTATE_HD friend auto operator>=(const Dual& a, const Dual& b) { return a.value >= b.value; }
  // A pack compares to a mask, which C++20's rewritten comparisons must not be offered.
  COSTATE_HD friend auto operator==(const Dual& a, const Dual& b) { return a.value == b.value; }
  COSTATE_HD friend auto operator!=(const Dual& a, const Dual& b) { return a.value != b.value; }

// Defines a function from its derivative, written in terms of the argument x and the result y.
#define COSTATE_DUAL_FUNCTION(function, derivative) \
  COSTATE_HD friend Dual function(const Dual& a) {  \
    const V x = a.value;                            \
    const V y = function(x);                        \
    return a.chain(y, derivative);                  \
  }
  COSTATE_DUAL_FUNCTION(sqrt, V(0.5) / y)
  COSTATE_DUAL_FUNCTION(cbrt, V(1) / (V(3) * y * y))
  COSTATE_DUAL_FUNCTION(exp, y)
  COSTATE_DUAL_FUNCTION(exp2, V(log_two) * y)
  COSTATE_DUAL_FUNCTION(expm1, exp(x))
  COSTATE_DUAL_FUNCTION(log, V(1) / x)
  COSTATE_DUAL_FUNCTION(log2, V(1 / log_two) / x)
  COSTATE_DUAL_FUNCTION(log10, V(0.434294481903251827651) / x)  // 1 / log(10)
  COSTATE_DUAL_FUNCTION(log1p, V(1) / (V(1) + x))
  COSTATE_DUAL_FUNCTION(sin, cos(x))
  COSTATE_DUAL_FUNCTION(cos, -sin(x))
  COSTATE_DUAL_FUNCTION(tan, V(1) + y * y)
  COSTATE_DUAL_FUNCTION(asin, V(1) / sqrt(V(1) - x * x))
  COSTATE_DUAL_FUNCTION(acos, V(-1) / sqrt(V(1) - x * x))
  COSTATE_DUAL_FUNCTION(atan, V(1) / (V(1) + x * x))
  COSTATE_DUAL_FUNCTION(sinh, cosh(x))
  COSTATE_DUAL_FUNCTION(cosh, sinh(x))
  COSTATE_DUAL_FUNCTION(tanh, V(1) - y * y)
  COSTATE_DUAL_FUNCTION(asinh, V(1) / hypot(x, V(1)))
  COSTATE_DUAL_FUNCTION(acosh, V(1) / (sqrt(x - V(1)) * sqrt(x + V(1))))
  COSTATE_DUAL_FUNCTION(atanh, V(1) / ((V(1) - x) * (V(1) + x)))
  COSTATE_DUAL_FUNCTION(erf, V(two_over_root_pi) * exp(-x * x))
  COSTATE_DUAL_FUNCTION(erfc, V(-two_over_root_pi) * exp(-x * x))
  COSTATE_DUAL_FUNCTION(tgamma, digamma(x) * y)
  COSTATE_DUAL_FUNCTION(lgamma, digamma(x))  // NOLINT(*-mt-unsafe): nothing reads signgam
  COSTATE_DUAL_FUNCTION(fabs, where(x < V(0), V(-1), where(x > V(0), V(1), V(0))))
  COSTATE_DUAL_FUNCTION(floor, V(0))
  COSTATE_DUAL_FUNCTION(ceil, V(0))
  COSTATE_DUAL_FUNCTION(round, V(0))
  COSTATE_DUAL_FUNCTION(trunc, V(0))
  COSTATE_DUAL_FUNCTION(rint, V(0))
  COSTATE_DUAL_FUNCTION(unit_sign, V(0))
#undef COSTATE_DUAL_FUNCTION

  COSTATE_HD friend Dual abs(const Dual& a) { return fabs(a); }
  // Whichever argument the plain function returns, so that NaN is treated alike in both passes.
  COSTATE_HD friend Dual fmax(const Dual& a, const Dual& b) {
    return blend(fmax_is_second(a.value, b.value), b, a);
  }
  COSTATE_HD friend Dual fmin(const Dual& a, const Dual& b) {
    return blend(fmax_is_second(-a.value, -b.value), b, a);
  }

  COSTATE_HD friend Dual pow(const Dual& base, const Dual& exponent) {
    const V x = base.value;
    const V n = exponent.value;
    const V y = pow(x, n);
    return base.chain(y, where(is_zero(n), V(0), n * pow(x, n - V(1)))) +
           exponent.chain(V(0), where(y == V(0), V(0), y * log(x)));
  }
  COSTATE_HD friend Dual fmod(const Dual& a, const Dual& b) {
    return a.reduced(b, fmod(a.value, b.value));
  }
  COSTATE_HD friend Dual remainder(const Dual& a, const Dual& b) {
    return a.reduced(b, remainder(a.value, b.value));
  }
  // At the origin its slope is zero, as that of fabs is.
  COSTATE_HD friend Dual hypot(const Dual& a, const Dual& b) {
    const V length = hypot(a.value, b.value);
    const V divisor = where(length == V(0), V(1), length);
    return a.chain(length, a.value / divisor) + b.chain(V(0), b.value / divisor);
  }
  COSTATE_HD friend Dual atan2(const Dual& y, const Dual& x) {
    const V square = x.value * x.value + y.value * y.value;
    return y.chain(atan2(y.value, x.value), x.value / square) + x.chain(V(0), -y.value / square);
  }

 private:
  /// This minus the whole multiple of b that leaves `rest`.
  [[nodiscard]] COSTATE_HD Dual reduced(const Dual& b, const V& rest) const {
    return chain(rest, V(1)) + b.chain(V(0), -floor((value - rest) / b.value + V(0.5)));
  }
};

}  // namespace write_auto_not_double

template <class N>
COSTATE_HD Dual<N, 1> with_tangent(const N& value, const N& tangent) {
  Dual<N, 1> number;
  number.value = value;
  number.slope[0] = tangent;
  return number;
}

}  // namespace costate::detail
