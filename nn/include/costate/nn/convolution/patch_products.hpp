#pragma once

// Products with a matrix of patches. A GPU writes the whole matrix, and hands it to cuBLAS. A CPU
// thread writes a few columns at a time, and uses them up while they are in its cache.

#include <costate/matrix.hpp>
#include <costate/nn/convolution/patches.hpp>
#include <costate/tile/cpu_team.hpp>

#include <algorithm>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// The packs of columns that a CPU thread takes for a sum over columns.
inline constexpr int patch_packs = 8;

/// The features of a tile that the products need as their `room`.
inline Index patch_room(Index rows, int columns, Packing packing, bool on_gpu) {
  return rows * (on_gpu ? columns / packing.lanes : patch_packs);
}

/// Writes a pack of columns of the matrix of patches.
template <class T>
class PatchPacker {
 public:
  explicit PatchPacker(const Patches<T>& patches)
      : patches_(patches),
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
    if (patches_.leading != nullptr) copy(patches_.leading + place, 1);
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
        const T* const plane = patches_.plane(c, length_);
        T* const row = &to(c * patches_.taps() + tap, 0);
        for (int i = 0; i < P::width; ++i) row[i] = places[i] < 0 ? T(0) : plane[places[i]];
      }
    }
  }

  Patches<T> patches_;
  int length_;
  bool shifts_;
};

/// Calls `use(panel, first column)` for all of the matrix, a few packs at a time.
template <class T, class Use>
void for_each_panel(const Patches<T>& patches, int packs, T* room, const Use& use) {
  constexpr int width = Pack<T>::width;
  const PatchPacker<T> pack(patches);
  for (int first = 0; first < patches.columns(); first += packs * width) {
    const Tile<T> panel{room, std::min(packs * width, patches.columns() - first)};
    for (int column = 0; column < panel.stride; column += width)
      pack({room + column, panel.stride}, first + column);
    use(panel, first);
  }
}

template <class T>
WithTangents<T> write_patches(Team auto team, const Patches<T>& patches, T* room) {
  team.for_each_index(patches.taps() * patches.columns(), WritePatches{},
                      Tile<T>{room, patches.columns()}, patches);
  return {room, 1, patches.columns()};
}

/// planes = weights patches.
template <class T, Team SomeTeam>
void multiply_patches(SomeTeam team, T* planes, MatrixView<const T> weights,
                      const Patches<T>& patches, T* room) {
  if constexpr (SomeTeam::has_packs) {
    for_each_panel(patches, block_packs, room, [&](Tile<T> panel, int first) {
      multiply(Tile<T>{planes + first, patches.columns()}, weights, panel, panel.stride,
               team.lookahead());
    });
  } else {
    team.multiply(WithTangents<T>{planes, 1, patches.columns()}, weights,
                  write_patches(team, patches, room));
  }
}

/// sums += planes patches^T.
template <class T, Team SomeTeam>
void add_patch_products(SomeTeam team, MatrixView<T> sums, T* planes, const Patches<T>& patches,
                        T* room) {
  if constexpr (SomeTeam::has_packs) {
    constexpr int width = Pack<T>::width;
    alignas(Pack<T>) T ones[width];
    std::fill_n(ones, width, T(1));
    for_each_panel(patches, patch_packs, room, [&](Tile<T> panel, int first) {
      add_outer_products(sums, WithTangents<T>{planes + first, 1, patches.columns()},
                         WithTangents<T>{panel.data, panel.stride / width, width}, Tile<T>{ones, 0},
                         team.lookahead());
    });
  } else {
    team.add_outer_products(sums, WithTangents<T>{planes, 1, patches.columns()},
                            write_patches(team, patches, room), Tile<T>{});
  }
}

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
