#pragma once

// Where the pixels of a tile's images lie. Each channel is a plane, a whole number of features
// long. A model's lanes run across rows, so its planes are in the order (y, x, row). An image flow
// has too few rows to fill its lanes, and they must not wait for each other's steps, so it uses
// the pixel-major layout (row, y, x), with lanes running across pixels.

#include <costate/math.hpp>

namespace costate::detail {

struct Packing {
  int lanes = 0;
  int pixel_major_rows = 0;  // 0 if lanes run across rows.
  int copies = 1;            // Of each row in that layout: one for each of its tangents.

  [[nodiscard]] COSTATE_HD bool is_pixel_major() const { return pixel_major_rows > 0; }
  /// The whole images in a plane, and the distance from a pixel to the next.
  [[nodiscard]] COSTATE_HD int images() const {
    return is_pixel_major() ? pixel_major_rows * copies : 1;
  }
  [[nodiscard]] COSTATE_HD int pitch() const { return is_pixel_major() ? 1 : lanes; }

  /// The length of a plane, with the padding at its end.
  [[nodiscard]] COSTATE_HD int plane(int pixels) const {
    return round_up(images() * pixels * pitch(), lanes);
  }
  [[nodiscard]] COSTATE_HD int row_at(int place, int pixels) const {
    return is_pixel_major() ? smaller(place / (pixels * copies), pixel_major_rows - 1)
                            : place % lanes;
  }
};

}  // namespace costate::detail
