#include "plot/training_plot.hpp"

#include <algorithm>
#include <cmath>

#include "plot/histograms.hpp"

namespace costate::program {
namespace {

constexpr Colour pale_blue{190, 212, 235};
constexpr int panel_width = 680;
constexpr int panel_height = 440;

Box panel_box(int row, int column) {
  return {100 + column * (panel_width + 130), 50 + row * (panel_height + 120), panel_width,
          panel_height};
}

Axis column_axis(const TrainingResults& results, Index column) {
  const auto values = results.data.col(column);
  return axis_over({values.begin(), values.end()}, 0.01,
                   results.columns.empty() ? "column " + std::to_string(column + 1)
                                           : results.columns[static_cast<std::size_t>(column)]);
}

double bin_centre(const Axis& axis, Index bin, Index bins) {
  return axis.at((static_cast<double>(bin) + 0.5) / static_cast<double>(bins));
}

void draw_scatter(Canvas& canvas, const Panel& panel, const Matrix<double>& points, Index count,
                  Colour colour, const std::string& title) {
  canvas.clip_to(panel.box);
  for (Index row = 0; row < count; ++row)
    canvas.dot(panel.x(points(row, 0)), panel.y(points(row, 1)), 1.5, colour, 0.7);
  draw_axes(canvas, panel, title);
}

Matrix<double> log_density_grid(const Panel& panel, const TrainingResults& results) {
  const Index rows = panel_height / 2;
  const Index columns = panel_width / 2;
  Matrix<double> points(rows * columns, 2);
  for (Index i = 0; i < points.rows(); ++i) {
    points.row(i) << bin_centre(panel.horizontal, i % columns, columns),
        bin_centre(panel.vertical, i / columns, rows);
  }
  return results.log_density(points).reshaped<Eigen::RowMajor>(rows, columns);
}

Matrix<double> log_histogram(const Panel& panel, const Matrix<double>& samples) {
  Matrix<double> counts = Matrix<double>::Zero(panel_height / 10, panel_width / 10);
  for (Index i = 0; i < samples.rows(); ++i) {
    const Index column = bin_of(panel.horizontal, samples(i, 0), counts.cols());
    const Index row = bin_of(panel.vertical, samples(i, 1), counts.rows());
    if (row >= 0 && column >= 0) ++counts(row, column);
  }
  const double area =
      (panel.horizontal.high - panel.horizontal.low) * (panel.vertical.high - panel.vertical.low);
  return (counts.array() * static_cast<double>(counts.size()) / area /
          static_cast<double>(samples.rows()))
      .log();
}

void draw_heat_map(Canvas& canvas, const Panel& panel, const Matrix<double>& log_densities,
                   const std::string& title) {
  const double peak = log_densities.maxCoeff<Eigen::PropagateNumbers>();
  const double top = std::isfinite(peak) ? peak : 0;
  const Axis scale{top - 6, top, "log density"};
  const Box box = panel.box;
  const auto side = static_cast<int>(box.width / log_densities.cols());
  canvas.clip_to(box);
  for (int y = 0; y < log_densities.rows(); ++y) {
    for (int x = 0; x < log_densities.cols(); ++x) {
      canvas.fill({box.left + x * side, box.bottom() - (y + 1) * side, side, side},
                  heat(scale.fraction(log_densities(y, x))));
    }
  }
  draw_axes(canvas, panel, title);
  draw_colour_bar(canvas, box, scale);
}

void draw_plane(Canvas& canvas, const TrainingResults& results) {
  const auto panel = [x = column_axis(results, 0), y = column_axis(results, 1)](
                         int row, int column) { return Panel{panel_box(row, column), x, y}; };
  const Index shown = std::min<Index>(results.data.rows(), 5000);
  draw_scatter(canvas, panel(0, 0), results.data, shown, blue, "Data");
  draw_scatter(canvas, panel(1, 0), results.samples, std::max<Index>(shown, 1000), orange,
               "Samples");
  const Panel density = panel(0, 1);
  if (results.data.cols() == 2 && results.log_density) {
    draw_heat_map(canvas, density, log_density_grid(density, results), "Density");
  } else {
    draw_heat_map(canvas, density, log_histogram(density, results.samples),
                  "Marginal density, from samples");
  }
}

std::vector<CurvePoint> density_curve(const Axis& axis, const TrainingResults& results) {
  if (!results.log_density) return histogram(axis, results.samples.col(0));
  const Vector<double> points = Vector<double>::LinSpaced(panel_width, axis.low, axis.high);
  const Vector<double> log_densities = results.log_density(points);
  std::vector<CurvePoint> density;
  density.reserve(panel_width);
  for (Index i = 0; i < points.size(); ++i)
    density.push_back({points[i], std::exp(log_densities[i])});
  return density;
}

void draw_line(Canvas& canvas, const TrainingResults& results) {
  const Axis axis = column_axis(results, 0);
  const std::vector<CurvePoint> data = histogram(axis, results.data.col(0));
  const Axis heights{0, 1.3 * std::ranges::max(data, {}, &CurvePoint::y).y, "density"};
  const auto draw = [&](Box box, const std::vector<CurvePoint>& curve, Colour colour,
                        const char* title) {
    draw_curve(canvas, {box, axis, heights}, curve, 2, colour);
    draw_axes(canvas, {box, axis, heights}, title);
  };
  draw(panel_box(0, 0), data, blue, "Data");
  draw(panel_box(0, 1), density_curve(axis, results), orange,
       results.log_density ? "Density" : "Marginal density, from samples");
  draw(panel_box(1, 0), histogram(axis, results.samples.col(0)), orange, "Samples");
}

/// Means over about a hundred runs of consecutive points.
std::vector<CurvePoint> smoothed(const std::vector<CurvePoint>& points) {
  const std::size_t run = points.size() / 100 + 1;
  std::vector<CurvePoint> means(points.size() / run, {0, 0});
  for (std::size_t i = 0; i < means.size() * run; ++i) {
    means[i / run].x += points[i].x / static_cast<double>(run);
    means[i / run].y += points[i].y / static_cast<double>(run);
  }
  return means;
}

void draw_losses(Canvas& canvas, const LossCurves& curves) {
  const std::vector<CurvePoint> means = smoothed(curves.training);
  std::vector<double> losses;
  for (const auto* curve : {&means, &curves.validation}) {
    std::ranges::transform(*curve, std::back_inserter(losses), &CurvePoint::y);
  }
  const Panel panel{panel_box(1, 1),
                    {curves.training.front().x - 1, curves.training.back().x, "step"},
                    axis_over(losses, 0, curves.quantity)};
  // The losses of single steps can be so noisy that they would fill the panel.
  const double highest = std::ranges::max(losses);
  const auto above = std::ranges::count_if(
      curves.training, [&](const CurvePoint& point) { return point.y > highest; });
  if (20 * above < std::ssize(curves.training))
    draw_curve(canvas, panel, curves.training, 1, pale_blue);
  draw_curve(canvas, panel, means, 2, blue);
  draw_curve(canvas, panel, curves.validation, 3, orange);
  draw_axes(canvas, panel, "Loss");

  draw_key(canvas, panel.box.right() - 140, panel.box.top + 22, blue, "training");
  if (!curves.validation.empty())
    draw_key(canvas, panel.box.right() - 140, panel.box.top + 44, orange, "held out");
}

}  // namespace

std::string plot_training(const TrainingResults& results) {
  const Box last = panel_box(1, 1);
  Canvas canvas(last.right() + 110, last.bottom() + 70);
  if (results.data.cols() == 1) {
    draw_line(canvas, results);
  } else {
    draw_plane(canvas, results);
  }
  draw_losses(canvas, results.curves);
  return canvas.png();
}

}  // namespace costate::program
