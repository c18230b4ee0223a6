#include "plot/canvas.hpp"

#include <stb_image_write.h>

#include <algorithm>
#include <cmath>
#include <new>

namespace costate::program {

Canvas::Canvas(int width, int height)
    : width_(width),
      height_(height),
      clip_{0, 0, width, height},
      pixels_(3 * static_cast<std::size_t>(width) * static_cast<std::size_t>(height), 255) {}

void Canvas::blend(int x, int y, Colour colour, double opacity) {
  if (x < clip_.left || x >= clip_.right() || y < clip_.top || y >= clip_.bottom()) return;
  std::size_t at = 3 * (static_cast<std::size_t>(y) * static_cast<std::size_t>(width_) +
                        static_cast<std::size_t>(x));
  for (const double channel : {colour.red, colour.green, colour.blue}) {
    pixels_[at] = static_cast<std::uint8_t>(std::lround(std::lerp(pixels_[at], channel, opacity)));
    ++at;
  }
}

void Canvas::fill(Box box, Colour colour) {
  for (int y = box.top; y < box.bottom(); ++y) {
    for (int x = box.left; x < box.right(); ++x) blend(x, y, colour);
  }
}

void Canvas::dot(double x, double y, double radius, Colour colour, double opacity) {
  // Also false for NaN, and for what would overflow an int.
  const bool visible = x > -radius && x < width_ + radius && y > -radius && y < height_ + radius;
  if (!visible) return;
  for (int row = static_cast<int>(y - radius - 1); row <= y + radius; ++row) {
    for (int column = static_cast<int>(x - radius - 1); column <= x + radius; ++column) {
      const double cover = radius + 0.5 - std::hypot(column + 0.5 - x, row + 0.5 - y);
      blend(column, row, colour, opacity * std::clamp(cover, 0.0, 1.0));
    }
  }
}

void Canvas::line(double x0, double y0, double x1, double y1, double thickness, Colour colour) {
  const double length = std::hypot(x1 - x0, y1 - y0);
  if (!std::isfinite(length)) return;
  const int dots = 1 + static_cast<int>(std::min(1.5 * length, 1e4));
  for (int i = 0; i <= dots; ++i) {
    const double along = static_cast<double>(i) / dots;
    dot(std::lerp(x0, x1, along), std::lerp(y0, y1, along), thickness / 2, colour);
  }
}

std::string Canvas::png() const {
  std::string bytes;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data),
                                          static_cast<std::size_t>(size));
  };
  if (stbi_write_png_to_func(append, &bytes, width_, height_, 3, pixels_.data(), 0) == 0)
    throw std::bad_alloc();
  return bytes;
}

}  // namespace costate::program
