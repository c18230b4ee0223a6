#pragma once

#include <string>
#include <vector>

#include "plot/canvas.hpp"

namespace costate::program {

inline constexpr Colour blue{31, 99, 170};
inline constexpr Colour orange{220, 110, 30};

struct Axis {
  double low;
  double high;
  std::string label;

  [[nodiscard]] double fraction(double value) const { return (value - low) / (high - low); }
  [[nodiscard]] double at(double fraction) const { return low + fraction * (high - low); }
};

/// An axis over `values`, without the `tail` share at either end, so that a few far values
/// cannot squeeze the rest into a corner.
Axis axis_over(std::vector<double> values, double tail, std::string label);

/// A rectangle of a canvas with coordinates of its own.
struct Panel {
  Box box;
  Axis horizontal;
  Axis vertical;

  [[nodiscard]] double x(double value) const {
    return box.left + horizontal.fraction(value) * box.width;
  }
  [[nodiscard]] double y(double value) const {
    return box.bottom() - vertical.fraction(value) * box.height;
  }
};

/// Which axes of a panel have numbers and a label.
struct Marks {
  bool horizontal = true;
  bool vertical = true;
};

/// Draws the frame, ticks, labels and title around a panel.
void draw_axes(Canvas& canvas, const Panel& panel, const std::string& title, Marks marks = {});

struct CurvePoint {
  double x;
  double y;
};

void draw_curve(Canvas& canvas, const Panel& panel, const std::vector<CurvePoint>& points,
                double thickness, Colour colour);

/// Draws one line of a legend, from (x, y) on.
void draw_key(Canvas& canvas, int x, int y, Colour colour, const std::string& name);

/// From dark to bright as `fraction` goes from 0 to 1.
Colour heat(double fraction);

/// Draws the scale of `heat` to the right of `beside`.
void draw_colour_bar(Canvas& canvas, Box beside, const Axis& scale);

}  // namespace costate::program
