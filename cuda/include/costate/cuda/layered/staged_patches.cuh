#pragma once

// A block's product with a part of the matrix of patches, which it gathers from the planes into
// shared memory a few terms at a time. The matrix gets one more row here, which is 1 in the value
// and 0 in the tangents, so that the bias is one more weight.

#include <costate/cuda/layered/operation_kernels.cuh>
#include <costate/nn/convolution/patches.hpp>

namespace costate::detail {

/// A block's result has so many filters and columns. A warp has 8 filters, and a thread 4 columns.
inline constexpr int block_filters = 64;
inline constexpr int block_columns = 4 * warp_size;
inline constexpr int warp_filters = block_filters / (stream_threads / warp_size);

/// The weight by which a filter multiplies a row of the patches, or null if there is none.
template <class T, class U>
class WeightsOfRow {
 public:
  __device__ WeightsOfRow(const Filters<U>& filters, const Patches<T>& patches, int row)
      : first_(row == patches.rows() ? filters.bias : nullptr), count_(filters.count) {
    if (row >= patches.rows()) return;
    first_ = filters.weights + row / patches.taps() * filters.channel_stride + row % patches.taps();
    stride_ = filters.filter_stride;
  }

  __device__ U* operator[](int filter) const {
    return first_ != nullptr && filter < count_ ? first_ + filter * stride_ : nullptr;
  }

 private:
  U* first_;
  int count_;
  int stride_ = 1;
};

/// Neighbouring values, which move with as few accesses as they can.
template <class T, int Count>
struct alignas(16) Neighbours {
  T of[Count];
};

/// One column of the patches in the value, and the same column in the tangents.
template <class T>
class PatchColumn {
 public:
  /// `value` counts the values in one part of the target's plane. Beyond them, the column is zero.
  __device__ PatchColumn(const Patches<T>& patches, int value)
      : column_(patches.packing.column_of(value)),
        spot_(patches.spot(column_)),
        exists_(value < patches.packing.part_size(patches.target.pixels()) &&
                spot_.image < patches.packing.images()),
        row_(patches.packing.is_pixel_major() ? spot_.image : spot_.offset) {}

  [[nodiscard]] __device__ int column() const { return column_; }
  /// Its row's element of `values`, or zero.
  [[nodiscard]] __device__ T of_row(const T* values) const { return exists_ ? values[row_] : T(0); }
  __device__ void make_zero() { exists_ = false; }

  /// Reads the rows from `first_row` on, in the parts from `first_part` on.
  template <int Parts, int Count>
  __device__ void gather(Neighbours<T, Count> (&values)[Parts], const Patches<T>& patches,
                         int first_part, int first_row) const {
    const int kernel = patches.window.kernel;
    const int length = patches.packing.plane(patches.source.pixels());
    const int part = patches.packing.part(patches.source.pixels());
    const T t = patches.t != nullptr && first_part == 0 ? of_row(patches.t) : T(0);
    int channel = first_row / patches.taps() - (patches.depth() - patches.channels);
    int tap_y = first_row % patches.taps() / kernel;
    int tap_x = first_row % kernel;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
#pragma unroll
      for (int c = 0; c < Parts; ++c) values[c].of[i] = 0;
      if (!exists_) continue;
      if (channel >= patches.channels) {
        values[0].of[i] = first_part == 0 ? 1 : 0;
      } else if (const int place = patches.place(spot_, tap_y, tap_x); channel < 0) {
        values[0].of[i] = place >= 0 ? t : T(0);
      } else if (place >= 0) {
        const T* const first = patches.planes + std::ptrdiff_t{channel} * length + place;
#pragma unroll
        for (int c = 0; c < Parts; ++c) values[c].of[i] = first[(first_part + c) * part];
      }
      if (++tap_x < kernel) continue;
      tap_x = 0;
      if (++tap_y < kernel) continue;
      tap_y = 0;
      ++channel;
    }
  }

 private:
  int column_;
  Spot spot_;
  bool exists_;
  int row_;
};

/// The factors of a few terms, for two parts. The padding puts neighbouring terms in other banks.
template <class T>
struct alignas(16) StagedFactors {
  static constexpr int terms = 64 / sizeof(T);
  /// What a thread stages of each factor, for each part.
  static constexpr int own_left = terms * block_filters / stream_threads;
  static constexpr int own_right = terms * block_columns / stream_threads;

  T left[2 * terms][block_filters + 4];
  T right[2 * terms][block_columns + 4];

  template <int Count>
  __device__ static void store(T* to, const Neighbours<T, Count>& values) {
    *reinterpret_cast<Neighbours<T, Count>*>(to) = values;
  }

  /// sums[c] += the sum over k below `count` of left[k] right[c terms + k].
  template <int Parts>
  __device__ void add_products(Vector4<T> (&sums)[Parts][warp_filters], int count) const {
    const int filter = thread_index() / warp_size * warp_filters;
    const int column = thread_index() % warp_size * 4;
#pragma unroll 2
    for (int k = 0; k < count; ++k) {
      const auto a = *reinterpret_cast<const Neighbours<T, warp_filters>*>(&left[k][filter]);
#pragma unroll
      for (int c = 0; c < Parts; ++c) {
        const Vector4<T> b = vector4_at(&right[c * terms + k][column]);
#pragma unroll
        for (int i = 0; i < warp_filters; ++i) sums[c][i] = multiply_add(a.of[i], b, sums[c][i]);
      }
    }
  }
};

}  // namespace costate::detail
