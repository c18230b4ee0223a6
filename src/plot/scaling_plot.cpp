#include "plot/scaling_plot.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "plot/axes.hpp"

namespace costate::program {
namespace {

using Measure = std::function<double(const ScalingSeries::Point&)>;

/// Four hues, each in three shades: a sweep has a hue for a solver and a shade for an adjoint.
Colour series_colour(std::size_t index, std::size_t count) {
  static constexpr std::array<Colour, 4> hues{
      {{30, 100, 200}, {225, 105, 20}, {30, 145, 75}, {150, 70, 175}}};
  const std::size_t shades = count > hues.size() ? 3 : 1;
  const Colour hue = hues.at(index / shades % hues.size());
  const double target = index % shades == 1 ? 255 : 0;
  const double share = index % shades == 0 ? 0 : 0.5;
  return {std::lerp(hue.red, target, share), std::lerp(hue.green, target, share),
          std::lerp(hue.blue, target, share)};
}

Axis axis_of(const std::vector<ScalingSeries>& all, const Measure& measure, const char* label,
             bool from_zero) {
  std::vector<double> values(from_zero ? 1 : 0, 0.0);
  for (const ScalingSeries& series : all)
    std::ranges::transform(series.points, std::back_inserter(values), measure);
  return axis_over(values, 0, label);
}

void draw_series(Canvas& canvas, const Panel& panel, const std::vector<ScalingSeries>& all,
                 const Measure& x, const Measure& y, const std::string& title) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    std::vector<CurvePoint> curve;
    for (const ScalingSeries::Point& point : all[i].points) curve.push_back({x(point), y(point)});
    const Colour colour = series_colour(i, all.size());
    draw_curve(canvas, panel, curve, 2, colour);
    for (const CurvePoint& point : curve) canvas.dot(panel.x(point.x), panel.y(point.y), 4, colour);
  }
  draw_axes(canvas, panel, title);
}

}  // namespace

std::string plot_scaling(const std::string& title, const std::vector<ScalingSeries>& all) {
  const Measure workers = &ScalingSeries::Point::workers;
  const Measure speed = [](const auto& point) { return 1e-3 * point.rows_per_second; };
  const Measure share = [](const auto& point) { return 100 * point.all_reduce_share; };
  const Measure error = [](const auto& point) {
    return std::log10(std::max(point.gradient_error, 1e-16));
  };
  const Axis by_workers = axis_of(all, workers, "workers", /*from_zero=*/true);
  const Axis by_speed = axis_of(all, speed, "thousand rows a second", /*from_zero=*/true);
  const auto box = [](int column) { return Box{110 + 560 * column, 50, 440, 440}; };

  Canvas canvas(box(2).right() + 280, box(2).bottom() + 70);
  draw_series(canvas, {box(0), by_workers, by_speed}, all, workers, speed, title);
  draw_series(canvas,
              {box(1), by_workers, axis_of(all, share, "% of the time", /*from_zero=*/true)}, all,
              workers, share, "All-reduce");
  draw_series(canvas,
              {box(2), axis_of(all, error, "log10 of the gradient's error", false), by_speed}, all,
              error, speed, "Accuracy");
  for (std::size_t i = 0; i < all.size(); ++i) {
    draw_key(canvas, box(2).right() + 24, box(2).top + 12 + 26 * static_cast<int>(i),
             series_colour(i, all.size()), all[i].name);
  }
  return canvas.png();
}

}  // namespace costate::program
