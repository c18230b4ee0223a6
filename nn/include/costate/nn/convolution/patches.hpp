#pragma once

// A convolution is a product with the matrix of patches (Chellapilla, Puri and Simard, "High
// performance convolutional neural networks for document processing", 2006). That matrix has a
// row for each channel and tap of the kernel, and a column for each place in the target's plane.
// The transposed convolution is the same with a mirrored window. Nobody stores the whole matrix.

#include <costate/nn/convolution/packing.hpp>
#include <costate/tile/tile.hpp>

#include <cstddef>

namespace costate::detail {

struct Window {
  static constexpr int largest_kernel = 16;

  int kernel;
  int stride;
  int padding;
  bool mirrored;

  /// Along an axis of `extent` pixels, the one that `tap` reads for `target`, or -1.
  [[nodiscard]] COSTATE_HD int source(int target, int tap, int extent) const {
    int at = mirrored ? target + padding - tap : target * stride - padding + tap;
    if (mirrored && stride > 1) at = at % stride == 0 ? at / stride : -1;
    return at >= 0 && at < extent ? at : -1;
  }
};

struct Extent {
  int height;
  int width;

  [[nodiscard]] COSTATE_HD int pixels() const { return height * width; }
};

/// A place in a plane.
struct Spot {
  int image;
  int y;
  int x;
  int offset;  // Of its part and lane in a source plane.
};

template <class T>
struct Patches {
  Window window;
  Packing packing;
  Extent source;
  Extent target;
  T* planes;
  int channels;
  T* t = nullptr;  // A value for each row. If it is given, it is the first channel.

  [[nodiscard]] COSTATE_HD int taps() const { return window.kernel * window.kernel; }
  [[nodiscard]] COSTATE_HD int depth() const { return channels + (t != nullptr ? 1 : 0); }
  [[nodiscard]] COSTATE_HD int rows() const { return depth() * taps(); }
  [[nodiscard]] COSTATE_HD int columns() const { return packing.plane(target.pixels()); }

  /// Those of the transposed convolution, which takes `bars` on the target back to the source.
  [[nodiscard]] Patches transposed(T* bars, int count) const {
    Window mirror = window;
    mirror.mirrored = !window.mirrored;
    return {mirror, packing, target, source, bars, count};
  }

  [[nodiscard]] COSTATE_HD Spot spot(int column) const {
    int pixel = column / packing.pitch();
    int offset = column % packing.pitch();
    if (packing.is_pixel_major()) {
      pixel = column % packing.part(target.pixels());
      offset = column / packing.part(target.pixels()) * packing.part(source.pixels());
    }
    const int line = pixel / target.width;
    return {line / target.height, line % target.height, pixel % target.width, offset};
  }

  /// Where in a source plane a tap reads, or -1 for a zero.
  [[nodiscard]] COSTATE_HD int place(const Spot& at, int tap_y, int tap_x) const {
    const int y = window.source(at.y, tap_y, source.height);
    const int x = window.source(at.x, tap_x, source.width);
    if (y < 0 || x < 0 || at.image >= packing.images()) return -1;
    return ((at.image * source.height + y) * source.width + x) * packing.pitch() + at.offset;
  }
};

/// The weights of a convolution, or their gradient. The taps of a channel lie side by side.
template <class T>
struct Filters {
  T* weights;
  int count;
  int filter_stride;
  int channel_stride;
  T* bias = nullptr;  // It is added to the value alone.
};

/// planes = filters patches.
template <class T>
struct Convolution {
  T* planes;
  Filters<const T> filters;
  Patches<T> patches;
};

/// sums += the sum over rows of weight(row) bars patches^T. Rows of weight zero may hold anything.
template <class T>
struct FilterGradient {
  Filters<T> sums;
  T* bars;
  Patches<T> patches;
  Tile<T> weights;
};

}  // namespace costate::detail
