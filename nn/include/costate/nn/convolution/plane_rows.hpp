#pragma once

// Between one value for each row, and the pixels of that row in a plane of either packing.

#include <costate/nn/convolution/packing.hpp>
#include <costate/tile/team.hpp>

namespace costate::detail {

struct SpreadOverImage {
  template <class T>
  COSTATE_HD void operator()(int place, WithTangents<T> plane, Tile<T> values, int pixels, int rows,
                             int parts) const {
    const T value = values(0, smaller(place / pixels, rows - 1));
    for (int c = 0; c < plane.count; ++c) plane[c](0, place) = c < parts ? value : T(0);
  }
};

struct AddImageSum {
  template <class T>
  COSTATE_HD void operator()(int row, Tile<T> sums, const T* part, int pixels, T scale) const {
    T sum = 0;
    for (int i = 0; i < pixels; ++i) sum += part[row * pixels + i];
    sums(0, row) += scale * sum;
  }
};

struct AddPixelSum {
  template <class V, class T>
  COSTATE_HD void operator()(TileIndex<V> at, Tile<T> sums, Tile<T> part, int pixels,
                             T scale) const {
    V sum(0);
    for (int i = 0; i < pixels; ++i) sum += part[at.with_feature(i)];
    sums[at] += scale * sum;
  }
};

/// One channel of a tile's images.
template <class T>
struct Plane {
  T* data;
  Packing packing;
  int pixels;

  [[nodiscard]] int length() const { return packing.plane(pixels); }
  /// For a team over `length()` lanes, as a value for each of those.
  [[nodiscard]] Tile<T> places() const { return {data, 0}; }

  /// Gives each pixel its row's value in the first `parts` parts, and zero in the others.
  void spread(Team auto team, Tile<T> values, int parts) const {
    if (packing.is_pixel_major()) {
      return team.for_each_index(packing.part(pixels), SpreadOverImage{},
                                 WithTangents<T>{data, packing.parts, packing.part(pixels)}, values,
                                 pixels, packing.pixel_major_rows, parts);
    }
    if (parts < packing.parts) fill(team.over(length()), places(), 1, 0);
    for (int c = 0; c < parts; ++c)
      copy(team, Tile<T>{part(c), packing.pitch()}, values.only(0), pixels);
  }

  /// Adds `scale` times the sum over each row's pixels, in the first `parts` parts.
  void add_sums(Team auto team, Tile<T> sums, int parts, T scale) const {
    for (int c = 0; c < parts; ++c) {
      if (packing.is_pixel_major()) {
        team.for_each_index(packing.pixel_major_rows, AddImageSum{}, sums, part(c), pixels, scale);
      } else {
        team.template for_each<T>(1, AddPixelSum{}, sums, Tile<T>{part(c), packing.pitch()}, pixels,
                                  scale);
      }
    }
  }

 private:
  [[nodiscard]] T* part(int index) const { return data + index * packing.part(pixels); }
};

}  // namespace costate::detail
