#pragma once

// An enclosure is a number over an interval of time: its values at both ends, and bounds on what
// lies between (Moore, "Interval analysis", 1966). Running dynamics on enclosures shows what a step
// over that interval could miss: a comparison whose outcome changes, or a narrow peak or rise in a
// function. Comparisons give their outcome at the first end, so the code takes the path it has
// there.

#include <costate/autodiff/dual.hpp>

#include <cstdint>

namespace costate::detail {

/// What a run on enclosures can find. Each is 0 if it was not found.
struct Found {
  // Of this interval.
  static constexpr int flip = 0;  // 2 minus the fraction at which a comparison seems to change.
  static constexpr int open = 1;  // The bounds let a comparison change, and change back.
  static constexpr int peak = 2;  // The bounds let a function peak or rise between the ends.
  static constexpr int rise = 3;  // A function changes steeply from one end to the other.
  static constexpr int pole =
      4;                         // As `flip`, for the sign of a denominator that follows the state.
  static constexpr int dip = 5;  // Such a denominator may be far nearer to zero than at the ends.
  // The flip or the rise depends on the state (1), or else on an input (2).
  static constexpr int moves = 6;
  // A comparison of the state is between equals at the first end.
  static constexpr int on_edge = 7;
  // Of the path through the code, on any interval.
  static constexpr int reads_time = 8;
  static constexpr int shapes_time = 9;  // A comparison or a function that can peak, of time.
  static constexpr int compares_moving = 10;
  static constexpr int shapes_state = 11;
  static constexpr int divides_by_state = 12;
  static constexpr int may_jump = 13;  // Without a comparison, as x / |x| does.
  static constexpr int count = 14;
};

/// What a number depends on, as bits.
struct Source {
  static constexpr std::uint8_t time = 1;
  static constexpr std::uint8_t state = 2;
  static constexpr std::uint8_t input = 4;  // The context, or a trained parameter.
};

template <class V>
struct Findings {
  V of[Found::count];
  bool follows_state;  // Otherwise the state stands still, and what depends on it is not examined.
  unsigned compared = 0;  // Bit s is set if a number with sources s was compared.

  /// Follows a run: notes what its comparisons depend on.
  COSTATE_HD void note_comparisons() {
    for (unsigned sources = 1; compared >> sources != 0; ++sources) {
      if ((compared >> sources & 1U) == 0) continue;
      if ((sources & Source::time) != 0) of[Found::reads_time] = V(1);
      if ((sources & Source::state) == 0) of[Found::shapes_time] = V(1);
      if (sources != Source::time) of[Found::compares_moving] = V(1);
    }
  }

  template <class Mask>
  COSTATE_HD void note(int finding, const Mask& found, const V& value = V(1)) {
    of[finding] = where(found && value > of[finding], value, of[finding]);
  }
};

inline namespace write_auto_not_double {

template <class V>
struct Enclosure {
  V first;
  V last;
  V low;
  V high;
  Findings<V>* findings;  // Null if the number does not change over the interval.
  std::uint8_t sources;
  std::int32_t degree;  // As a polynomial in time and in its sines.

  Enclosure() = default;
  template <ConstantFor<V> S>
  COSTATE_HD Enclosure(const S& constant)  // NOLINT(*-explicit-*)
      : first(static_cast<V>(constant)),
        last(first),
        low(first),
        high(first),
        findings(nullptr),
        sources(0),
        degree(0) {}
  template <Arithmetic S>
  COSTATE_HD explicit operator S() const {  // Write auto, not double.
    return refuse_cast<S>();
  }

  /// A number that stays between its ends.
  COSTATE_HD static Enclosure between(const V& from, const V& to, std::uint8_t source,
                                      Findings<V>* findings) {
    Enclosure x = Enclosure(from).with(from, to);
    x.findings = findings;
    x.sources = source;
    x.degree = source == Source::time ? 1 : 0;
    return x;
  }

  /// Widens the bounds, unless `value` is NaN.
  COSTATE_HD void include(const V& value) {
    low = smaller(low, value);
    high = larger(high, value);
  }

  template <class Mask>
  COSTATE_HD static Enclosure blend(const Mask& mask, const Enclosure& a, const Enclosure& b) {
    Enclosure x = a.joined(b, where(mask, a.first, b.first), where(mask, a.last, b.last));
    x.include(where(mask, a.low, b.low));
    x.include(where(mask, a.high, b.high));
    return x;
  }

  COSTATE_HD friend Enclosure operator+(const Enclosure& a) { return a; }
  COSTATE_HD COSTATE_INLINE friend Enclosure operator-(const Enclosure& a) {
    return a.joined(a, -a.first, -a.last, -a.high, -a.low);
  }
  COSTATE_HD COSTATE_INLINE friend Enclosure operator+(const Enclosure& a, const Enclosure& b) {
    return a.joined(b, a.first + b.first, a.last + b.last, a.low + b.low, a.high + b.high);
  }
  COSTATE_HD COSTATE_INLINE friend Enclosure operator-(const Enclosure& a, const Enclosure& b) {
    return a + -b;
  }
  COSTATE_HD friend Enclosure operator*(const Enclosure& a, const Enclosure& b) {
    Enclosure x = a.joined(b, a.first * b.first, a.last * b.last);
    x.include_products(a, b.low, b.high);
    x.degree = smaller(a.degree + b.degree, 100);
    if (x.degree > 8) x.note_peak();
    return x;
  }
  COSTATE_HD friend Enclosure operator/(const Enclosure& a, const Enclosure& b) {
    Enclosure inverse = b.with(V(1) / b.first, V(1) / b.last, V(1) / b.low, V(1) / b.high);
    inverse.include_pole(b.low < V(0) && b.high > V(0));
    inverse.note_peak();
    inverse.note_singular();
    b.note_pole();
    Enclosure x = a.joined(b, a.first / b.first, a.last / b.last);
    x.include_products(a, inverse.low, inverse.high);
    return x;
  }
  COSTATE_HD Enclosure& operator+=(const Enclosure& b) { return *this = *this + b; }
  COSTATE_HD Enclosure& operator-=(const Enclosure& b) { return *this = *this - b; }
  COSTATE_HD Enclosure& operator*=(const Enclosure& b) { return *this = *this * b; }
  COSTATE_HD Enclosure& operator/=(const Enclosure& b) { return *this = *this / b; }

  COSTATE_HD friend auto operator<(const Enclosure& a, const Enclosure& b) {
    (b - a).note_sign();
    return a.first < b.first;
  }
  COSTATE_HD friend auto operator>=(const Enclosure& a, const Enclosure& b) {
    (b - a).note_sign();
    return a.first >= b.first;
  }
  COSTATE_HD friend auto operator>(const Enclosure& a, const Enclosure& b) { return b < a; }
  COSTATE_HD friend auto operator<=(const Enclosure& a, const Enclosure& b) { return b >= a; }
  COSTATE_HD friend auto operator==(const Enclosure& a, const Enclosure& b) {
    (a - b).note_sign();
    (b - a).note_sign();
    return a.first == b.first;
  }
  COSTATE_HD friend auto operator!=(const Enclosure& a, const Enclosure& b) {
    static_cast<void>(a == b);
    return a.first != b.first;
  }

// Defines a function that is monotonic from `least` on, and then does `more` with its result x.
#define COSTATE_MONOTONIC(function, least, more)                                                 \
  COSTATE_HD friend Enclosure function(const Enclosure& a) {                                     \
    Enclosure x = a.with(function(a.first), function(a.last), function(larger(a.low, V(least))), \
                         function(a.high));                                                      \
    x.note_peak();                                                                               \
    more;                                                                                        \
    return x;                                                                                    \
  }
  COSTATE_MONOTONIC(sqrt, 0, x.note_singular())
  COSTATE_MONOTONIC(cbrt, -huge, a.note_sign())
  COSTATE_MONOTONIC(exp, -huge, a.note_rise(8, 4))
  COSTATE_MONOTONIC(exp2, -huge, a.note_rise(12, 6))
  COSTATE_MONOTONIC(expm1, -huge, a.note_rise(8, 4))
  COSTATE_MONOTONIC(log, 0, x.note_singular())
  COSTATE_MONOTONIC(log2, 0, x.note_singular())
  COSTATE_MONOTONIC(log10, 0, x.note_singular())
  COSTATE_MONOTONIC(log1p, -1, x.note_singular())
  COSTATE_MONOTONIC(tan, -huge, x.include_pole(a.high - a.low > V(3)); x.note_singular())
  COSTATE_MONOTONIC(asin, -1, x.note_singular())
  COSTATE_MONOTONIC(acos, -1, x.note_singular())
  COSTATE_MONOTONIC(atan, -huge, a.note_rise(4, 3))
  COSTATE_MONOTONIC(sinh, -huge, a.note_rise(8, 4))
  COSTATE_MONOTONIC(cosh, -huge, x.include(where(a.spans_zero(), V(1), x.low)); a.note_rise(8, 4))
  COSTATE_MONOTONIC(tanh, -huge, a.note_rise(4, 3))
  COSTATE_MONOTONIC(asinh, -huge, a.note_rise(4, 3))
  COSTATE_MONOTONIC(acosh, 1, x.note_singular())
  COSTATE_MONOTONIC(atanh, -1, x.note_singular())
  COSTATE_MONOTONIC(erf, -huge, a.note_rise(4, 3))
  COSTATE_MONOTONIC(erfc, -huge, a.note_rise(4, 3))
  COSTATE_MONOTONIC(tgamma, -huge, x.include_gamma(a, 0.885603194410888))
  // NOLINTNEXTLINE(*-mt-unsafe): nothing reads signgam
  COSTATE_MONOTONIC(lgamma, -huge, x.include_gamma(a, -0.121486290535850))
#undef COSTATE_MONOTONIC

  COSTATE_HD friend Enclosure sin(const Enclosure& a) {
    return a.with(sin(a.first), sin(a.last), sin(a.low), sin(a.high))
        .wave(a, cos(a.low), cos(a.high));
  }
  COSTATE_HD friend Enclosure cos(const Enclosure& a) {
    return a.with(cos(a.first), cos(a.last), cos(a.low), cos(a.high))
        .wave(a, -sin(a.low), -sin(a.high));
  }

  COSTATE_HD COSTATE_INLINE friend Enclosure fmax(const Enclosure& a, const Enclosure& b) {
    (a - b).note_sign();
    return a.joined(b, maximum(a.first, b.first), maximum(a.last, b.last), maximum(a.low, b.low),
                    maximum(a.high, b.high));
  }
  COSTATE_HD COSTATE_INLINE friend Enclosure fmin(const Enclosure& a, const Enclosure& b) {
    return -fmax(-a, -b);
  }
  COSTATE_HD friend Enclosure fabs(const Enclosure& a) {
    // Reaching the corner is a change too, since its slope is that of neither side.
    (-a).note_sign();
    Enclosure x = fmax(a, -a);
    x.low = larger(x.low, V(0));
    return x;
  }
  COSTATE_HD friend Enclosure abs(const Enclosure& a) { return fabs(a); }

  COSTATE_HD friend Enclosure floor(const Enclosure& a) {
    const V whole = floor(a.first);
    static_cast<void>(a < Enclosure(whole));
    static_cast<void>(a < Enclosure(whole + V(1)));
    return a.with(whole, whole);
  }
  COSTATE_HD friend Enclosure ceil(const Enclosure& a) { return -floor(-a); }

// Defines a staircase, whose tread at the height y runs from `lower` to `upper`.
#define COSTATE_STAIRCASE(function, lower, upper)                                             \
  COSTATE_HD friend Enclosure function(const Enclosure& a) {                                  \
    const V y = function(a.first);                                                            \
    a.note_leaving(lower, upper, function(a.last) != y, function(a.low) != function(a.high)); \
    return a.with(y, y);                                                                      \
  }
  COSTATE_STAIRCASE(round, y - V(0.5), y + V(0.5))
  COSTATE_STAIRCASE(rint, y - V(0.5), y + V(0.5))
  COSTATE_STAIRCASE(trunc, where(y > V(0), y, y - V(1)), where(y < V(0), y, y + V(1)))
  COSTATE_STAIRCASE(unit_sign, V(0), V(0))
#undef COSTATE_STAIRCASE

  COSTATE_HD friend Enclosure fmod(const Enclosure& a, const Enclosure& b) {
    return a.reduced(b, fmod(a.first, b.first), fmod(a.last, b.last), /*is_centred=*/false);
  }
  COSTATE_HD friend Enclosure remainder(const Enclosure& a, const Enclosure& b) {
    return a.reduced(b, remainder(a.first, b.first), remainder(a.last, b.last),
                     /*is_centred=*/true);
  }

  COSTATE_HD friend Enclosure pow(const Enclosure& base, const Enclosure& n) {
    Enclosure x = base.joined(n, pow(base.first, n.first), pow(base.last, n.last));
    x.include(pow(base.low, n.low));
    x.include(pow(base.high, n.high));
    if (n.findings != nullptr) {
      x.include(pow(base.low, n.high));
      x.include(pow(base.high, n.low));
    }
    x.include(where(base.spans_zero(), where(n.low > V(0), V(0), V(huge)), x.low));
    x.note_peak();
    x.note_singular();
    if (in_any_lane(n.first < V(0))) base.note_pole();
    // A high power switches as steeply as an exponential.
    if (x.findings == nullptr) return x;
    const auto is_high = fabs(n.first) > V(6);
    if (!x.follows_time()) x.findings->note(Found::shapes_state, is_high);
    if (!x.is_examined()) return x;
    x.findings->note(Found::peak, is_high && x.high > V(50) * x.low);
    const V least = smaller(fabs(x.first), fabs(x.last));
    const V most = larger(fabs(x.first), fabs(x.last));
    x.note_steep(is_high && least < V(3000) && most > V(3e-4) && most > V(50) * least);
    return x;
  }
  COSTATE_HD friend Enclosure atan2(const Enclosure& y, const Enclosure& x) {
    Enclosure angle = y.joined(x, atan2(y.first, x.first), atan2(y.last, x.last));
    angle.note_peak();
    angle.note_singular();
    return angle;
  }
  COSTATE_HD friend Enclosure hypot(const Enclosure& a, const Enclosure& b) {
    Enclosure x = a.joined(b, hypot(a.first, b.first), hypot(a.last, b.last));
    x.include(hypot(a.least_size(), b.least_size()));
    x.include(hypot(larger(-a.low, a.high), larger(-b.low, b.high)));
    x.note_peak();
    x.note_singular();
    return x;
  }

  /// The result of code that cannot be looked into, from its values at the ends. It may jump or
  /// divide. It may also peak anywhere, which keeps steps to a hundredth of the span.
  template <class... Arguments>
  COSTATE_HD static Enclosure of_unknown(const V& from, const V& to,
                                         const Arguments&... arguments) {
    Enclosure x(from);
    ((x = x.joined(arguments, from, to)), ...);
    x.note_singular();
    if (x.findings == nullptr) return x;
    if (!x.follows_time())
      x.findings->of[Found::divides_by_state] = x.findings->of[Found::dip] = V(1);
    x.findings->of[Found::shapes_time] = V(1);
    if (!x.findings->follows_state) x.findings->of[Found::peak] = V(1);
    return x;
  }

 private:
  static constexpr double huge = 1e30;

  /// The same sources, with other values.
  [[nodiscard]] COSTATE_HD Enclosure with(const V& from, const V& to) const {
    Enclosure x = *this;
    x.first = x.low = x.high = from;
    x.last = to;
    x.include(to);
    return x;
  }
  [[nodiscard]] COSTATE_HD Enclosure with(const V& from, const V& to, const V& a,
                                          const V& b) const {
    Enclosure x = with(from, to);
    x.include(a);
    x.include(b);
    return x;
  }
  /// The sources of both, with values and bounds that are known to hold them.
  [[nodiscard]] COSTATE_HD COSTATE_INLINE Enclosure joined(const Enclosure& other, const V& from,
                                                           const V& to, const V& least,
                                                           const V& most) const {
    Enclosure x;
    x.first = from;
    x.last = to;
    x.low = least;
    x.high = most;
    x.findings = findings != nullptr ? findings : other.findings;
    x.sources = sources | other.sources;
    x.degree = larger(degree, other.degree);
    return x;
  }
  [[nodiscard]] COSTATE_HD Enclosure joined(const Enclosure& other, const V& from,
                                            const V& to) const {
    return joined(other, from, to, smaller(from, to), larger(from, to));
  }

  COSTATE_HD COSTATE_INLINE static V maximum(const V& a, const V& b) {
    return where(fmax_is_second(a, b), b, a);
  }

  COSTATE_HD void include_products(const Enclosure& a, const V& least, const V& most) {
    include(a.low * least);
    include(a.low * most);
    include(a.high * least);
    include(a.high * most);
  }
  template <class Mask>
  COSTATE_HD void include_pole(const Mask& has_pole) {
    include(where(has_pole, V(huge), low));
    include(where(has_pole, V(-huge), low));
  }
  /// Adds the poles of a gamma function of `a`, and its `least` value beyond them.
  COSTATE_HD void include_gamma(const Enclosure& a, double least) {
    const V bottom(1.46163214496836);
    include(where(a.low < bottom && a.high > bottom, V(least), low));
    include_pole(a.low <= V(0) && ceil(a.low) <= a.high);
    note_peak();
    note_singular();
  }
  /// This minus n b, for the whole number n that leaves `from`. A remainder is exact, unlike that
  /// difference, so its own drop shows where n changes.
  [[nodiscard]] COSTATE_HD Enclosure reduced(const Enclosure& b, const V& from, const V& to,
                                             bool is_centred) const {
    const V whole = floor((first - from) / b.first + V(0.5));
    const auto wraps = floor((last - to) / b.last + V(0.5)) != whole;
    const Enclosure line = *this - b * Enclosure(whole);
    Enclosure x = joined(b, from, where(wraps, line.last, to));
    x.include(x.first + (line.low - line.first));
    x.include(x.first + (line.high - line.first));
    const V passed = is_centred ? from + fabs(b.first) / V(2) : fabs(from);
    const V reach = is_centred ? V(2) * larger(-x.low, x.high) : fabs(x.high);
    const V gap = where(line.last > line.first, fabs(b.first) - passed, passed);
    x.note_flip(wraps, gap / fabs(line.last - line.first), reach > fabs(b.high));
    return x;
  }
  /// Adds the crests of a sine of `angle`, whose slopes at the angle's bounds are given.
  [[nodiscard]] COSTATE_HD Enclosure wave(const Enclosure& angle, const V& before,
                                          const V& after) const {
    Enclosure x = *this;
    const auto is_long = angle.high - angle.low > V(3);
    x.include(where(is_long || (before > V(0) && after < V(0)), V(1), low));
    x.include(where(is_long || (before < V(0) && after > V(0)), V(-1), low));
    return x;
  }

  [[nodiscard]] COSTATE_HD auto spans_zero() const { return low <= V(0) && high >= V(0); }
  [[nodiscard]] COSTATE_HD V least_size() const { return larger(larger(low, -high), V(0)); }
  [[nodiscard]] COSTATE_HD bool follows_time() const {
    return findings != nullptr && (sources & Source::state) == 0;
  }
  [[nodiscard]] COSTATE_HD bool is_examined() const {
    return follows_time() || (findings != nullptr && findings->follows_state);
  }
  [[nodiscard]] COSTATE_HD bool can_move() const { return sources != Source::time; }

  [[nodiscard]] COSTATE_HD V mover() const { return V((sources & Source::state) != 0 ? 1 : 2); }

  /// The code branches on whether this is positive.
  COSTATE_HD COSTATE_INLINE void note_sign() const {
    if (findings == nullptr) return;
    findings->compared |= 1U << sources;
    if constexpr (Arithmetic<V>) {
      if (low > 0 || high < 0) return;
    }
    note_near_zero(*this);
  }
  COSTATE_HD static void note_near_zero(Enclosure x) {
    x.note_flip((x.first > V(0) && x.last <= V(0)) || (x.first <= V(0) && x.last > V(0)),
                x.first / (x.first - x.last), x.low <= V(0) && x.high > V(0));
    if (!x.follows_time()) x.findings->note(Found::on_edge, x.first == V(0));
  }

  template <class Mask>
  COSTATE_HD void note_flip(const Mask& flips, const V& fraction, const Mask& may_flip) const {
    if (findings == nullptr) return;
    findings->compared |= 1U << sources;
    if (!is_examined()) return;
    findings->note(Found::flip, flips,
                   V(2) - where(fraction >= V(0) && fraction <= V(1), fraction, V(0.5)));
    findings->note(Found::open, may_flip && !flips);
    if (can_move()) findings->note(Found::moves, flips, mover());
  }

  /// The code branches on whether this stays between two edges. The caller decides that, since
  /// either side may own an edge.
  template <class Mask>
  COSTATE_HD void note_leaving(const V& lower, const V& upper, const Mask& leaves,
                               const Mask& may_leave) const {
    note_flip(leaves, (where(last > first, upper, lower) - first) / (last - first), may_leave);
    if (findings != nullptr && !follows_time())
      findings->note(Found::on_edge, first == lower || first == upper);
  }

  /// This is the result of a function that can peak.
  COSTATE_HD void note_peak() const {
    if (!follows_time()) return;
    findings->of[Found::shapes_time] = V(1);
    const V excess = larger(high - larger(first, last), smaller(first, last) - low);
    findings->note(Found::peak, excess > V(0.5) * smaller(fabs(first), fabs(last)) +
                                             V(1e-6) * larger(fabs(first), fabs(last)));
  }

  /// This is the argument of a function that bends within `reach` of zero, on a scale of `width`.
  COSTATE_HD void note_rise(int reach, int width) const {
    if (findings == nullptr) return;
    if (!follows_time()) findings->of[Found::shapes_state] = V(1);
    if (!is_examined()) return;
    findings->note(Found::peak, low < V(reach) && high > V(-reach) && high - low > V(width));
    note_steep(smaller(first, last) < V(reach) && larger(first, last) > V(-reach) &&
               fabs(last - first) > V(width));
  }
  template <class Mask>
  COSTATE_HD void note_steep(const Mask& rises) const {
    findings->note(Found::rise, rises);
    if (can_move()) findings->note(Found::moves, rises, mover());
  }

  /// This is a denominator.
  COSTATE_HD void note_pole() const {
    if (findings == nullptr || follows_time()) return;
    findings->of[Found::divides_by_state] = V(1);
    findings->note(Found::dip, V(2) * least_size() < smaller(fabs(first), fabs(last)));
    const auto reaches_zero = (first < V(0) && last >= V(0)) || (first > V(0) && last <= V(0));
    findings->note(Found::pole, reaches_zero, V(2) - first / (first - last));
  }

  COSTATE_HD void note_singular() const {
    if (findings != nullptr && can_move()) findings->of[Found::may_jump] = V(1);
  }
};

}  // namespace write_auto_not_double
}  // namespace costate::detail
