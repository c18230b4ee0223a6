#pragma once

// Convolutions on the CPU. A thread writes a few columns of the matrix of patches at a time, and
// uses them up while they are in its cache.

#include <costate/matrix.hpp>
#include <costate/nn/convolution/patches.hpp>
#include <costate/nn/convolution/plane_rows.hpp>
#include <costate/tile/cpu_team.hpp>

#include <algorithm>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// The packs of columns that a CPU thread takes for a sum over columns.
inline constexpr int patch_packs = 8;

template <class T>
struct PatchRoom {
  T* plane;
  T* input;   // As large as the input with its channel for t.
  T* panels;  // `patch_packs` features for each row of the matrix.
};

/// Writes a pack of columns of the matrix of patches.
template <class T>
class PatchPacker {
 public:
  /// `time` is the plane of t, if the patches have that channel.
  PatchPacker(const Patches<T>& patches, const T* time)
      : patches_(patches),
        time_(time),
        length_(patches.packing.plane(patches.source.pixels())),
        shifts_(patches.window.stride == 1 && patches.source.height == patches.target.height &&
                patches.source.width == patches.target.width) {}

  void operator()(Tile<T> to, int column) const {
    if (!patches_.packing.is_pixel_major()) return copy_rows(to, column);
    Spot spots[P::width];
    Spot at = patches_.spot(column);
    for (Spot& spot : spots) {
      spot = at;
      if (++at.x < patches_.target.width) continue;
      at.x = 0;
      if (++at.y < patches_.target.height) continue;
      at.y = 0;
      ++at.image;
    }
    return shifts_ ? shift_pixels(to, column, spots) : gather_pixels(to, spots);
  }

 private:
  using P = Pack<T>;

  [[nodiscard]] int kernel() const { return patches_.window.kernel; }

  /// Copies the pack at `place` from every channel. It need not be aligned.
  void copy_tap(Tile<T> to, int tap, int place, typename P::Mask inside) const {
    const std::ptrdiff_t pitch = std::ptrdiff_t{to.stride} * patches_.taps();
    T* row = &to(tap, 0);
    // The compiler must assume that a store to a pack changes any member, so the loop reads none.
    const auto copy = [&, length = length_](const T* from, int channels) {
      for (; channels > 0; --channels, from += length, row += pitch) {
        P values;
        memcpy(&values, from, sizeof values);
        *reinterpret_cast<P*>(row) = where(inside, values, 0);
      }
    };
    if (patches_.t != nullptr) copy(time_ + place, 1);
    copy(patches_.planes + place, patches_.channels);
  }

  /// The lanes are rows, and all read the same pixel.
  void copy_rows(Tile<T> to, int column) const {
    const Spot at = patches_.spot(column);
    for (int tap = 0; tap < patches_.taps(); ++tap) {
      const int place = patches_.place(at, tap / kernel(), tap % kernel());
      copy_tap(to, tap, std::max(place, 0), P(place < 0 ? 0 : 1) != 0);
    }
  }

  /// Source and target have one size, so a tap reads all pixels at the same distance.
  void shift_pixels(Tile<T> to, int column, const Spot* spots) const {
    const Window window = patches_.window;
    const Extent extent = patches_.source;
    P y;
    P x;
    for (int i = 0; i < P::width; ++i) {
      y.lanes[i] = static_cast<T>(spots[i].image < patches_.packing.images() ? spots[i].y
                                                                             : -2 * window.kernel);
      x.lanes[i] = static_cast<T>(spots[i].x);
    }
    const int sign = window.mirrored ? -1 : 1;
    for (int tap_y = 0, tap = 0; tap_y < window.kernel; ++tap_y) {
      const int down = sign * (tap_y - window.padding);
      for (int tap_x = 0; tap_x < window.kernel; ++tap_x, ++tap) {
        const int right = sign * (tap_x - window.padding);
        // A pack that lies further out has no lane inside.
        const int place = std::clamp(column + down * extent.width + right, -P::width, length_);
        copy_tap(to, tap, place,
                 y >= -down && y < extent.height - down && x >= -right && x < extent.width - right);
      }
    }
  }

  void gather_pixels(Tile<T> to, const Spot* spots) const {
    for (int tap = 0; tap < patches_.taps(); ++tap) {
      int places[P::width];
      for (int i = 0; i < P::width; ++i)
        places[i] = patches_.place(spots[i], tap / kernel(), tap % kernel());
      for (int c = 0; c < patches_.depth(); ++c) {
        const std::ptrdiff_t channel = c - (patches_.depth() - patches_.channels);
        const T* const plane = channel < 0 ? time_ : patches_.planes + channel * length_;
        T* const row = &to(c * patches_.taps() + tap, 0);
        for (int i = 0; i < P::width; ++i) row[i] = places[i] < 0 ? T(0) : plane[places[i]];
      }
    }
  }

  Patches<T> patches_;
  const T* time_;
  int length_;
  bool shifts_;
};

/// Calls `use(panel, first column)` for all of the matrix, a few packs at a time. nvcc's pass for
/// the device would refuse the packs.
template <class T, class Use>
void for_each_panel([[maybe_unused]] const Patches<T>& patches, [[maybe_unused]] int packs,
                    [[maybe_unused]] const PatchRoom<T>& room, [[maybe_unused]] const Use& use) {
#ifndef __CUDA_ARCH__
  constexpr int width = Pack<T>::width;
  const PatchPacker<T> pack(patches, room.plane);
  for (int first = 0; first < patches.columns(); first += packs * width) {
    const Tile<T> panel{room.panels, std::min(packs * width, patches.columns() - first)};
    for (int column = 0; column < panel.stride; column += width)
      pack({panel.data + column, panel.stride}, first + column);
    use(panel, first);
  }
#endif
}

struct AddBias {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> y, const T* bias, int per_channel) const {
    y[at] += bias[at.feature / per_channel];
  }
};

/// The channels of each filter must follow one another.
template <class T>
void convolve(CpuTeam team, const Convolution<T>& product, const PatchRoom<T>& room) {
  const Filters<const T>& filters = product.filters;
  const Patches<T>& patches = product.patches;
  if (patches.t != nullptr)
    Plane<T>{room.plane, patches.packing, patches.source.pixels()}.spread(team, {patches.t}, 1);
  const MatrixView<const T> matrix{filters.weights, filters.count, patches.rows(),
                                   filters.filter_stride, 1};
  for_each_panel(patches, block_packs, room, [&](auto panel, int first) {
    multiply(Tile<T>{product.planes + first, patches.columns()}, matrix, panel, panel.stride,
             team.lookahead());
  });
  if (filters.bias == nullptr) return;
  const Planes<T> y =
      planes_at(product.planes, patches.packing, filters.count, patches.target.pixels());
  team.over(y.all.lanes)
      .template for_each<T>(y.features, AddBias{}, y.all[0], filters.bias,
                            y.features / filters.count);
}

/// sums += planes patches^T, where `sums` has a row for each of `count` planes.
template <class T>
void add_patch_products(CpuTeam team, T* sums, T* planes, int count, const Patches<T>& patches,
                        const PatchRoom<T>& room) {
  constexpr int width = Pack<T>::width;
  alignas(Pack<T>) T ones[width];
  std::fill_n(ones, width, T(1));
  for_each_panel(patches, patch_packs, room, [&](auto panel, int first) {
    add_outer_products(MatrixView<T>{sums, count, patches.rows(), patches.rows(), 1},
                       WithTangents<T>{planes + first, 1, patches.columns()},
                       WithTangents<T>{panel.data, panel.stride / width, width}, Tile<T>{ones, 0},
                       team.lookahead());
  });
}

/// to = weight x from, and zero where the weight is.
struct Weigh {
  COSTATE_HD void operator()(auto at, auto to, auto from, auto weights) const {
    to[at] = where(weights[at] != 0, weights[at] * from[at], 0);
  }
};

/// The patches of the input in `room.input`, where each row is multiplied by its weight.
template <class T>
Patches<T> weigh_input(CpuTeam team, Patches<T> patches, Tile<T> weights,
                       const PatchRoom<T>& room) {
  const Plane<T> factors{room.plane, patches.packing, patches.source.pixels()};
  const Tile<T> weighed{room.input, factors.length()};
  factors.spread(team, weights, patches.packing.parts);
  const CpuTeam over_input = team.over(factors.length());
  if (patches.t != nullptr) {
    Plane<T>{room.input, factors.packing, factors.pixels}.spread(team, {patches.t}, 1);
    over_input.for_each<T>(1, Weigh{}, weighed, weighed, factors.places());
  }
  over_input.for_each<T>(patches.channels, Weigh{},
                         weighed.from(patches.depth() - patches.channels),
                         Tile<T>{patches.planes, factors.length()}, factors.places());
  patches.planes = room.input;
  patches.channels = patches.depth();
  patches.t = nullptr;
  return patches;
}

/// The sums have PyTorch's layout. Unless they are pixel-major, the bars are zero in rows of weight
/// zero.
template <class T>
void add_filter_gradient(CpuTeam team, const FilterGradient<T>& terms, const PatchRoom<T>& room) {
  const Filters<T>& sums = terms.sums;
  const Patches<T> input = weigh_input(team, terms.patches, terms.weights, room);

  const Plane<T> factors{room.plane, input.packing, input.target.pixels()};
  const Tile<T> bars{terms.bars, factors.length()};
  const CpuTeam over_output = team.over(factors.length());
  if (input.packing.is_pixel_major()) {
    factors.spread(team, terms.weights, input.packing.parts);
    over_output.for_each<T>(sums.count, ZeroUnless{}, bars, factors.places());
  }
  factors.spread(team, terms.weights, 1);
  over_output.add_row_sums(MatrixView<T>{sums.bias, sums.count, 1, 1, 1}, bars, factors.places());

  if (input.window.mirrored) {
    add_patch_products(team, sums.weights, input.planes, input.channels,
                       input.transposed(terms.bars, sums.count), room);
  } else {
    add_patch_products(team, sums.weights, terms.bars, sums.count, input, room);
  }
}

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
