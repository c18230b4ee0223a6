#pragma once

// A convolution is a product with the matrix of patches (Chellapilla, Puri and Simard, "High
// performance convolutional neural networks for document processing", 2006). That matrix has a
// row for each channel and tap of the kernel, and a column for each place in the target's plane.
// The transposed convolution is the same with a mirrored window.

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
  const T* planes;
  int channels;
  const T* leading = nullptr;  // A further plane that comes before the others.

  [[nodiscard]] COSTATE_HD int taps() const { return window.kernel * window.kernel; }
  [[nodiscard]] COSTATE_HD int depth() const { return channels + (leading != nullptr ? 1 : 0); }
  [[nodiscard]] COSTATE_HD int columns() const { return packing.plane(target.pixels()); }

  /// `length` is that of a source plane.
  [[nodiscard]] COSTATE_HD const T* plane(int index, int length) const {
    if (leading != nullptr && index-- == 0) return leading;
    return planes + static_cast<std::ptrdiff_t>(index) * length;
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

/// Writes one tap of one column, for every channel.
struct WritePatches {
  template <class T>
  COSTATE_HD void operator()(int index, Tile<T> matrix, const Patches<T>& patches) const {
    const int tap = index / matrix.stride;
    const int column = index % matrix.stride;
    const int kernel = patches.window.kernel;
    const int place = patches.place(patches.spot(column), tap / kernel, tap % kernel);
    const int length = patches.packing.plane(patches.source.pixels());
    for (int c = 0; c < patches.depth(); ++c)
      matrix(c * patches.taps() + tap, column) = place < 0 ? T(0) : patches.plane(c, length)[place];
  }
};

}  // namespace costate::detail
