#pragma once

#include <memory>
#include <string>

struct _cairo;  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming): Cairo's

namespace costate::program {

/// Each part runs from 0 to 255.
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

struct TextStyle {
  double size = 15;
  /// The part of the text that lies at the given point: 0 its start, 0.5 its middle, 1 its end.
  double anchor = 0.5;
  /// Runs from bottom to top.
  bool upright = false;
};

/// False in a build without Cairo, whose canvas does nothing.
extern const bool can_draw;

/// A white RGB image to draw on with Cairo.
class Canvas {
 public:
  Canvas(int width, int height);

  /// Shapes outside `box` are cut off until the next call.
  void clip_to(Box box);
  void clip_to_image();

  void fill(Box box, Colour colour);
  void dot(double x, double y, double radius, Colour colour, double opacity = 1);
  void line(double x0, double y0, double x1, double y1, double thickness, Colour colour);
  /// Draws UTF-8 text, centred across its line on (x, y).
  void text(int x, int y, std::string text, TextStyle style = {});

  [[nodiscard]] std::string png() const;

 private:
  std::shared_ptr<_cairo> cairo_;
};

}  // namespace costate::program
