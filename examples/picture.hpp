#pragma once

// Draws dots and lines in an SVG file.

#include <costate/matrix.hpp>

#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

class Picture {
 public:
  /// It shows the rectangle from `low` to `high`.
  Picture(const Eigen::Array2d& low, const Eigen::Array2d& high)
      : corner_(low[0], high[1]), zoom_(Eigen::Array2d(side, -side) / (high - low)) {
    svg_.precision(4);
    svg_ << "<svg xmlns='http://www.w3.org/2000/svg' width='" << side << "' height='" << side
         << "' style='background:white' fill='none' stroke-linecap='round'>\n";
  }

  /// `points` has a row for each.
  void dots(const costate::Matrix<double>& points, const char* colour, int size) {
    path(points, colour, size, false);
  }
  void line(const costate::Matrix<double>& points, const char* colour) {
    path(points, colour, 2, true);
  }

  void save(const std::string& name) const {
    if (!(std::ofstream(name) << svg_.str() << "</svg>" << std::flush))
      throw std::runtime_error("cannot write " + name);
  }

 private:
  static constexpr int side = 480;

  void path(const costate::Matrix<double>& points, const char* colour, int size, bool joined) {
    svg_ << "<path stroke='" << colour << "' stroke-width='" << size << "' d='";
    for (costate::Index i = 0; i < points.rows(); ++i) {
      const Eigen::Array2d at = (points.row(i).transpose().array() - corner_) * zoom_;
      svg_ << (joined && i > 0 ? 'L' : 'M') << at[0] << ',' << at[1] << (joined ? "" : "h0");
    }
    svg_ << "'/>\n";
  }

  Eigen::Array2d corner_;
  Eigen::Array2d zoom_;
  std::ostringstream svg_;
};
