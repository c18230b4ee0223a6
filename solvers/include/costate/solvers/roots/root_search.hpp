#pragma once

// Finds where a function of time first changes sign. A gauge gives its value and its rate, so the
// search can tell where it must look closer, and finds a dip that returns between two samples.

#include <costate/math.hpp>

namespace costate::detail {

struct Reading {
  double value;
  double rate;  // In the direction of the search.

  [[nodiscard]] COSTATE_HD bool rests() const { return value == 0 && rate == 0; }
};

struct Root {
  bool found = false;
  double before = 0;  // The function has not crossed here,
  double after = 0;   // and it has here.
};

/// `gauge(t)` reads a function that starts on the side of `side`, 1 or -1, or just beyond zero.
/// The search also ends where the function stops being finite, or comes to rest at zero.
template <class Gauge>
class RootSearch {
 public:
  COSTATE_HD RootSearch(Gauge& gauge, int side, double from)
      : gauge_(gauge),
        side_(side),
        from_(from),
        first_(read(from)),
        level_(smaller(first_.value, 0.0)) {}

  /// Its samples are about `spacing` apart, or closer.
  COSTATE_HD Root until(double to, double spacing) {
    const double widest = copysign(smaller(fabs(to - from_) / 2, 2 * spacing), to - from_);
    double width = widest;
    double t = from_;
    Reading a = first_;
    while (t != to) {
      const bool ends = fabs(to - t) <= 1.01 * fabs(width) || t + width == t;
      const double next = ends ? to : t + width;
      const double middle = t + (next - t) / 2;
      const Reading m = read(middle);
      const Reading b = read(next);
      const double misfit = misfit_of(a, m, b, fabs(next - t));
      if (misfit > 0.01 && fabs(width) > fabs(to - from_) / 8192) {
        width /= 2;
        continue;
      }
      if (const Root early = look(t, a, middle, m); early.found) return bracket(early, to);
      if (const Root late = look(middle, m, next, b); late.found) return bracket(late, to);
      if (misfit < 0.0005 && width != widest) width *= 2;
      t = next;
      a = b;
    }
    return {};
  }

 private:
  static constexpr int most_halvings = 64;

  COSTATE_HD Reading read(double t) {
    const Reading reading = gauge_(t);
    return {side_ * reading.value, side_ * reading.rate};
  }

  [[nodiscard]] COSTATE_HD bool has_left(Reading reading) const {
    return !is_finite(reading.value) || reading.value < level_ ||
           (reading.rests() && first_.value > 0);
  }

  /// How badly the cubic through both ends predicts the middle, relative to the function's size.
  COSTATE_HD static double misfit_of(Reading a, Reading m, Reading b, double length) {
    const double value = (a.value + b.value) / 2 + length * (a.rate - b.rate) / 8;
    const double rise = 1.5 * (b.value - a.value) - length * (a.rate + b.rate) / 4;
    const double size = fabs(a.value) + fabs(b.value) + length * (fabs(a.rate) + fabs(b.rate)) / 4;
    return (fabs(m.value - value) + fabs(length * m.rate - rise) / 4) /
           (size + smallest_normal<double>);
  }

  /// Looks between two readings: at the second, and then toward any minimum that could be low
  /// enough.
  COSTATE_HD Root look(double start, Reading a, double end, Reading b) {
    if (has_left(b)) return {true, start, end};
    const bool may_dip =
        a.rate < 0 && b.rate > 0 &&
        smaller(a.value, b.value) - fabs(end - start) * larger(-a.rate, b.rate) < level_;
    COSTATE_ROLLED
    for (int i = 0; may_dip && i < most_halvings / 2; ++i) {
      const double middle = start + (end - start) / 2;
      const Reading reading = read(middle);
      if (has_left(reading)) return {true, start, middle};
      (reading.rate < 0 ? start : end) = middle;
    }
    return {};
  }

  /// Bisects, and then backs off by a few roundings of the function. Dynamics that branch on the
  /// same condition, written another way, then agree on the side of both ends.
  COSTATE_HD Root bracket(const Root& rough, double to) {
    double low = rough.before;
    double high = rough.after;
    COSTATE_ROLLED
    for (int i = 0; i < most_halvings; ++i) {
      const double middle = low + (high - low) / 2;
      if (middle == low || middle == high) break;
      (has_left(read(middle)) ? high : low) = middle;
    }
    const double room = fabs(low - from_);
    const double at_low = larger(read(low).value, level_);
    double blur = fabs(high - low);
    while (blur < room && read(low - copysign(blur, to - from_)).value <= at_low) blur *= 2;
    if (blur >= room) blur = fabs(high - low);
    const double margin = copysign(4 * blur, to - from_);
    const double after = 4 * blur < fabs(to - high) ? high + margin : to;
    return {true, 4 * blur < room ? low - margin : from_, has_left(read(after)) ? after : high};
  }

  Gauge& gauge_;
  int side_;
  double from_;
  Reading first_;
  double level_;
};

}  // namespace costate::detail
