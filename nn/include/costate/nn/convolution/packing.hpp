#pragma once

// Where the values of a tile's images lie. Each channel is a plane, a whole number of features
// long, which holds the tangents too. A model's lanes run across rows, so its planes are in the
// order (y, x, part, row). An image flow has too few rows to fill its lanes, and they must not wait
// for each other's steps, so it uses the pixel-major layout (part, row, y, x), with lanes running
// across pixels.

#include <costate/tile/tile.hpp>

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

  /// The values in one part of a plane, and where in the plane one of the first part lies.
  [[nodiscard]] COSTATE_HD int part_size(int pixels) const { return plane(pixels) / parts; }
  [[nodiscard]] COSTATE_HD int column_of(int value) const {
    return is_pixel_major() ? value : value / lanes * pitch() + value % lanes;
  }
};

/// Values of one shape in either packing, for an operation on each of them. A team must work `over`
/// their lanes.
template <class T>
struct Planes {
  WithTangents<T> all;
  int features;
};

template <class T>
COSTATE_HD Planes<T> planes_at(T* data, Packing packing, int channels, int pixels) {
  return {{data, packing.parts, packing.part(pixels)},
          packing.is_pixel_major() ? channels : channels * pixels};
}

}  // namespace costate::detail
