#pragma once

// Where the values of a tile's images lie. Each channel is a plane, a whole number of features
// long, which holds the tangents too. A model's lanes run across rows, so its planes are in the
// order (y, x, part, row). An image flow has too few rows to fill its lanes, and they must not wait
// for each other's steps, so it uses the pixel-major layout (part, row, y, x), with lanes running
// across pixels.

#include <costate/math.hpp>

namespace costate::detail {

struct Packing {
  int lanes = 0;
  int parts = 1;
  int pixel_major_rows = 0;  // 0 if lanes run across rows.

  [[nodiscard]] COSTATE_HD bool is_pixel_major() const { return pixel_major_rows > 0; }
  /// The images that follow one another, and the distance from a pixel to the next.
  [[nodiscard]] COSTATE_HD int images() const { return is_pixel_major() ? pixel_major_rows : 1; }
  [[nodiscard]] COSTATE_HD int pitch() const { return is_pixel_major() ? 1 : parts * lanes; }

  /// The distance from a part of a plane to the next. Pixel-major parts end in padding.
  [[nodiscard]] COSTATE_HD int part(int pixels) const {
    return is_pixel_major() ? round_up(pixel_major_rows * pixels, lanes) : lanes;
  }
  [[nodiscard]] COSTATE_HD int plane(int pixels) const {
    return is_pixel_major() ? parts * part(pixels) : pixels * pitch();
  }
};

}  // namespace costate::detail
