#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace costate::program {

struct Colour {
  double red;
  double green;
  double blue;
};

/// A rectangle of pixels; y grows downward.
struct Box {
  int left;
  int top;
  int width;
  int height;

  [[nodiscard]] int right() const { return left + width; }
  [[nodiscard]] int bottom() const { return top + height; }
};

/// A white RGB image to draw on.
class Canvas {
 public:
  Canvas(int width, int height);

  /// Drawing outside `box` has no effect until the next call.
  void clip_to(Box box) { clip_ = box; }
  void clip_to_image() { clip_ = {0, 0, width_, height_}; }

  void blend(int x, int y, Colour colour, double opacity = 1);
  void fill(Box box, Colour colour);
  void dot(double x, double y, double radius, Colour colour, double opacity = 1);
  void line(double x0, double y0, double x1, double y1, double thickness, Colour colour);

  [[nodiscard]] std::string png() const;

 private:
  int width_;
  int height_;
  Box clip_;
  std::vector<std::uint8_t> pixels_;
};

}  // namespace costate::program
