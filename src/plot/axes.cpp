#include "plot/axes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace costate::program {
namespace {

constexpr Colour frame_colour{70, 70, 70};

struct Tick {
  double value;
  std::string text;
};

/// A handful of round values, or fewer for an axis of few pixels.
std::vector<Tick> ticks(const Axis& axis, int pixels) {
  const double rough = (axis.high - axis.low) / std::clamp(pixels / 55, 2, 7);
  const double power = std::pow(10, std::floor(std::log10(rough)));
  double spacing = 10 * power;
  for (const double factor : {5, 2, 1}) {
    if (factor * power >= rough) spacing = factor * power;
  }
  const double largest = std::max(std::abs(axis.low), std::abs(axis.high));
  const int digits = std::max(6, 2 + static_cast<int>(std::log10(largest / spacing)));
  std::vector<Tick> result;
  for (int i = 0; i < 8; ++i) {
    const double value = (std::ceil(axis.low / spacing) + i) * spacing;
    if (value > axis.high) break;
    result.push_back({value, fmt::format("{:.{}g}", value, digits)});
  }
  return result;
}

}  // namespace

Axis axis_over(std::vector<double> values, double tail, std::string label) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return {0, 1, std::move(label)};
  std::ranges::sort(values);
  const auto skipped = static_cast<std::size_t>(tail * static_cast<double>(values.size()));
  const double low = values[skipped];
  const double high = values[values.size() - 1 - skipped];
  const double margin = high > low ? 0.08 * (high - low) : std::max(1.0, 1e-6 * std::abs(low));
  return {low - margin, high + margin, std::move(label)};
}

void draw_axes(Canvas& canvas, const Panel& panel, const std::string& title, Marks marks) {
  const Box box = panel.box;
  canvas.clip_to_image();
  for (const int x : {box.left - 1, box.right()})
    canvas.fill({x, box.top - 1, 1, box.height + 2}, frame_colour);
  for (const int y : {box.top - 1, box.bottom()})
    canvas.fill({box.left, y, box.width, 1}, frame_colour);
  for (const Tick& tick : ticks(panel.horizontal, box.width)) {
    const auto x = static_cast<int>(panel.x(tick.value));
    canvas.fill({x, box.bottom(), 1, 6}, frame_colour);
    if (marks.horizontal) canvas.text(x, box.bottom() + 18, tick.text);
  }
  for (const Tick& tick : ticks(panel.vertical, box.height)) {
    const auto y = static_cast<int>(panel.y(tick.value));
    canvas.fill({box.left - 6, y, 6, 1}, frame_colour);
    if (marks.vertical) canvas.text(box.left - 10, y, tick.text, {.anchor = 1});
  }
  if (marks.horizontal)
    canvas.text(box.left + box.width / 2, box.bottom() + 44, panel.horizontal.label);
  if (marks.vertical)
    canvas.text(box.left - 76, box.top + box.height / 2, panel.vertical.label, {.upright = true});
  canvas.text(box.left + box.width / 2, box.top - 20, title, {.size = 19});
}

void draw_curve(Canvas& canvas, const Panel& panel, const std::vector<CurvePoint>& points,
                double thickness, Colour colour) {
  canvas.clip_to(panel.box);
  for (std::size_t i = 0; i < points.size(); ++i) {
    const CurvePoint from = points[i == 0 ? 0 : i - 1];
    canvas.line(panel.x(from.x), panel.y(from.y), panel.x(points[i].x), panel.y(points[i].y),
                thickness, colour);
  }
}

void draw_key(Canvas& canvas, int x, int y, Colour colour, const std::string& name) {
  canvas.fill({x, y - 1, 26, 3}, colour);
  canvas.text(x + 34, y, name, {.anchor = 0});
}

Colour heat(double fraction) {
  static constexpr std::array<Colour, 5> stops{
      {{8, 8, 32}, {62, 24, 110}, {168, 50, 110}, {244, 130, 60}, {253, 245, 180}}};
  const double place = (fraction > 0 ? std::min(fraction, 1.0) : 0) * (stops.size() - 1);
  const std::size_t below = std::min(static_cast<std::size_t>(place), stops.size() - 2);
  const double rest = place - static_cast<double>(below);
  const Colour from = stops.at(below);
  const Colour to = stops.at(below + 1);
  return {std::lerp(from.red, to.red, rest), std::lerp(from.green, to.green, rest),
          std::lerp(from.blue, to.blue, rest)};
}

void draw_colour_bar(Canvas& canvas, Box beside, const Axis& scale) {
  const Panel bar{{beside.right() + 12, beside.top, 14, beside.height}, {0, 1, ""}, scale};
  canvas.clip_to_image();
  for (int row = 0; row < bar.box.height; ++row) {
    canvas.fill({bar.box.left, bar.box.bottom() - 1 - row, bar.box.width, 1},
                heat((row + 0.5) / bar.box.height));
  }
  for (const Tick& tick : ticks(scale, beside.height)) {
    canvas.text(bar.box.right() + 6, static_cast<int>(bar.y(tick.value)), tick.text, {.anchor = 0});
  }
  canvas.text(bar.box.right() + 60, beside.top + beside.height / 2, scale.label, {.upright = true});
}

}  // namespace costate::program
