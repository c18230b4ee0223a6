#pragma once

// Increasing maps of one column onto the whole real line.

#include <costate/errors.hpp>
#include <costate/math.hpp>

#include <algorithm>
#include <numbers>
#include <optional>

namespace costate {

/// sinh(p asinh(x / scale)) / p for the `power` p, which is asinh(x / scale) if p is 0. It is
/// linear well below `scale`. Well above, it is the logarithm, or tends to the p-th power. Unlike
/// those it is defined for every x, so no row is impossible. A `scale` of 0 leaves x as it is.
struct PowerMap {
  double scale = 0;
  double power = 0;
};

/// With one bound a value becomes the logarithm of its distance from that. With two, it becomes the
/// normal quantile of its place between them. With none, x - centre goes through `power`.
struct ColumnMap {
  std::optional<double> lower = {};
  std::optional<double> upper = {};
  /// A value that lies exactly on a bound is read as this far inside. With 0 it is outside.
  double margin = 0;
  /// The values were rounded to `offset` plus multiples of this, unless it is 0. Training adds
  /// uniform noise as wide, samples are rounded, and the density reaches half a step beyond the
  /// bounds.
  double step = 0;
  double offset = 0;
  double centre = 0;
  PowerMap power = {};
};

namespace detail {

/// A map's value y, the logarithm of dy/dx, and the derivative of that logarithm by x.
struct Mapped {
  double value;
  double log_slope = 0;
  double bend = 0;
};

/// The log density outside the bounds.
inline double minus_infinity() {
  return from_word<double>(opaque(~Bits<double>::magnitude_mask | Bits<double>::exponent_mask));
}

inline Mapped map_value(const PowerMap& map, double x) {
  if (map.scale == 0) return {x};
  const double angle = asinh(x / map.scale);
  const double radius = hypot(map.scale, x);
  const double p = map.power;
  if (p == 0) return {angle, -log(radius), -x / radius / radius};
  return {sinh(p * angle) / p, log(cosh(p * angle) / radius),
          (p * tanh(p * angle) - x / radius) / radius};
}

inline double unmap_value(const PowerMap& map, double y) {
  if (map.scale == 0) return y;
  return map.scale * sinh(map.power == 0 ? y : asinh(map.power * y) / map.power);
}

inline double normal_cdf(double y) { return erfc(-y / std::numbers::sqrt2) / 2; }

/// For p up to a half. The logarithm of the distribution function is concave, so Newton's method
/// rises to the root from a start that is known to lie below it.
inline double normal_quantile(double p) {
  const double log_p = log(std::max(p, 1e-300));
  double y = -sqrt(-2 * log_p);
  for (int iteration = 0; iteration < 20; ++iteration) {
    const double below = normal_cdf(y);
    const double change = (log_p - log(below)) * below * exp((log_two_pi + y * y) / 2);
    y += change;
    if (fabs(change) < 1e-9) break;
  }
  return y;
}

/// Empty if x lies outside the bounds.
inline std::optional<Mapped> map_value(const ColumnMap& map, double x) {
  if (!map.lower && !map.upper) return map_value(map.power, x - map.centre);
  const auto inside = [&](double distance) {
    distance += map.step / 2;
    return distance == 0 ? map.margin : distance;
  };
  const double above = map.lower ? inside(x - *map.lower) : 1;
  const double below = map.upper ? inside(*map.upper - x) : 1;
  if (above <= 0 || below <= 0) return std::nullopt;
  if (!map.upper) return Mapped{log(above), -log(above), -1 / above};
  if (!map.lower) return Mapped{-log(below), -log(below), 1 / below};
  const double width = *map.upper - *map.lower + map.step;
  const double y = above < below ? normal_quantile(above / width) : -normal_quantile(below / width);
  const double log_slope = (log_two_pi + y * y) / 2 - log(width);
  return Mapped{y, log_slope, y * exp(log_slope)};
}

inline double unmap_value(const ColumnMap& map, double y) {
  if (!map.lower && !map.upper) return map.centre + unmap_value(map.power, y);
  const double lower = map.lower.value_or(0) - map.step / 2;
  const double upper = map.upper.value_or(0) + map.step / 2;
  if (!map.upper) return lower + exp(y);
  if (!map.lower) return upper - exp(-y);
  return y < 0 ? lower + (upper - lower) * normal_cdf(y) : upper - (upper - lower) * normal_cdf(-y);
}

/// The nearest value that a column with a step can have, its bounds apart.
inline double nearest_on_grid(const ColumnMap& map, double x) {
  x = map.offset + round((x - map.offset) / map.step) * map.step;
  // Three steps of 0.1 miss 0.3 by a rounding error.
  const double decimal = round(x * 1e6) / 1e6;
  return (fabs(x) < 1e9 && fabs(decimal - x) < 1e-15 * (fabs(x) + map.step) ? decimal : x) + 0.0;
}

/// x as the column would record it.
inline double recorded_value(const ColumnMap& map, double x) {
  if (map.step == 0 || !is_finite(x)) return x;
  x = nearest_on_grid(map, x);
  return std::clamp(x, map.lower.value_or(-largest_finite<double>),
                    map.upper.value_or(largest_finite<double>));
}

inline void check_map(const PowerMap& map, const std::string& name) {
  require(is_finite(map.scale + map.power) && map.scale >= 0 && map.power >= 0 && map.power <= 1,
          name, " has scale ", map.scale, " and power ", map.power,
          ". The scale must be finite and not negative, and the power from 0 to 1.");
}

inline void check_map(const ColumnMap& map, const std::string& name) {
  check_map(map.power, name);
  require(is_finite(map.upper.value_or(0) - map.lower.value_or(0)) &&
              is_finite(map.margin + map.step + map.offset + map.centre) && map.margin >= 0 &&
              map.step >= 0,
          name, " needs finite numbers, and a margin and a step that are not negative.");
  require(!map.lower || !map.upper || *map.lower < *map.upper, name, " has the bounds ",
          map.lower.value_or(0), " and ", map.upper.value_or(0), "; the lower must come first.");
  require((!map.lower && !map.upper) || (map.centre == 0 && map.power.scale == 0), name,
          " has a bound, and so cannot have a centre or a power.");
}

}  // namespace detail
}  // namespace costate
