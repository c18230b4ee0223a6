#include "plot/pair_plot.hpp"

#include <algorithm>

#include "plot/histograms.hpp"

namespace costate::program {
namespace {

class PairPlot {
 public:
  PairPlot(const Matrix<double>& data, const Matrix<double>& samples,
           const std::vector<std::string>& names)
      : data_(data),
        samples_(samples),
        count_(static_cast<int>(names.size())),
        side_(std::clamp(1200 / count_, 190, 480)),
        canvas_(box(count_ - 1, count_ - 1).right() + 30,
                box(count_ - 1, count_ - 1).bottom() + 70) {
    for (Index i = 0; const std::string& name : names) {
      const auto values = (data.rows() > 0 ? data : samples).col(i++);
      axes_.push_back(axis_over({values.begin(), values.end()}, 0.005, name));
    }
  }

  std::string png() && {
    for (int row = 0; row < count_; ++row) {
      for (int column = 0; column < count_; ++column) {
        if (row == column) {
          draw_marginals(row);
        } else if (row > column || data_.rows() > 0) {
          draw_pair(row, column);
        }
      }
    }
    canvas_.clip_to_image();
    draw_key(canvas_, box(0, 0).left, 22, orange, "samples");
    if (data_.rows() > 0) draw_key(canvas_, box(0, 0).left + 130, 22, blue, "data");
    return canvas_.png();
  }

 private:
  [[nodiscard]] Box box(int row, int column) const {
    return {100 + column * (side_ + 16), 44 + row * (side_ + 16), side_, side_};
  }
  [[nodiscard]] const Axis& axis(int column) const {
    return axes_[static_cast<std::size_t>(column)];
  }

  void draw_marginals(int column) {
    const std::vector<CurvePoint> data = histogram(axis(column), data_.col(column), 40);
    const std::vector<CurvePoint> samples = histogram(axis(column), samples_.col(column), 40);
    const double top = std::max({std::ranges::max(data, {}, &CurvePoint::y).y,
                                 std::ranges::max(samples, {}, &CurvePoint::y).y, 1e-300});
    const Panel panel{box(column, column), axis(column), {0, 1.1 * top, "density"}};
    if (data_.rows() > 0) draw_curve(canvas_, panel, data, 2, blue);
    draw_curve(canvas_, panel, samples, 2, orange);
    draw_axes(canvas_, panel, "", {column == count_ - 1, column == 0});
  }

  void draw_pair(int row, int column) {
    const Panel panel{box(row, column), axis(column), axis(row)};
    const Matrix<double>& points = row > column ? samples_ : data_;
    // As many of each, so that their darkness can be compared.
    const Index shown = std::min<Index>(data_.rows() > 0 ? data_.rows() : points.rows(), 3000);
    canvas_.clip_to(panel.box);
    for (Index i = 0; i < shown; ++i) {
      canvas_.dot(panel.x(points(i, column)), panel.y(points(i, row)), 1.2,
                  row > column ? orange : blue, 0.5);
    }
    draw_axes(canvas_, panel, "", {row == count_ - 1, column == 0});
  }

  const Matrix<double>& data_;
  const Matrix<double>& samples_;
  int count_;
  int side_;
  Canvas canvas_;
  std::vector<Axis> axes_;
};

}  // namespace

std::string plot_pairs(const Matrix<double>& data, const Matrix<double>& samples,
                       const std::vector<std::string>& names) {
  return PairPlot(data, samples, names).png();
}

}  // namespace costate::program
