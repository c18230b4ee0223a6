#pragma once

// Convolutions as implicit matrix products (Chetlur et al., "cuDNN: efficient primitives for deep
// learning", 2014). A value and its first tangent go together, and share the work of finding their
// patches. Every sum has a fixed order.

#include <costate/cuda/layered/merged_kernels.cuh>
#include <costate/cuda/layered/staged_patches.cuh>
#include <costate/cuda/runtime/shared_memory.cuh>
#include <costate/nn/convolution/convolution_layer.hpp>
#include <costate/nn/layers/nonlinearities.hpp>

namespace costate::detail {

/// The blocks that cover a result, and the corner of one of them.
struct BlockGrid {
  int down;
  int across;

  COSTATE_HD BlockGrid(int filters, int columns)
      : down((filters - 1) / block_filters + 1), across((columns - 1) / block_columns + 1) {}

  [[nodiscard]] COSTATE_HD int blocks() const { return down * across; }
  [[nodiscard]] __device__ int first_filter(int block) const {
    return block % down * block_filters;
  }
  [[nodiscard]] __device__ int first_column(int block) const {
    return block / down * block_columns;
  }
};

/// The operations on each value that can follow a convolution inside its kernel. None of them
/// writes what the convolution just before it reads.
template <class T>
using StepsAfterConvolution =
    StepList<ForEachStep<T, WithActivation<ActivateEach>, Activation, PointwiseTiles<T>>,
             ForEachStep<T, WithActivation<DeactivateEach>, Activation, PointwiseTiles<T>>,
             ForEachStep<T, SaveBar, WithTangents<T>, WithTangents<T>, Tile<T>>>;

template <class T>
class ConvolutionBlock {
  using Staged = StagedFactors<T>;

 public:
  COSTATE_HD static int columns(const Convolution<T>& product) {
    return product.patches.packing.part_size(product.patches.target.pixels());
  }
  COSTATE_HD static BlockGrid grid(const Convolution<T>& product) {
    return {product.filters.count, columns(product)};
  }
  COSTATE_HD static Planes<T> result(const Convolution<T>& product) {
    return planes_at(product.planes, product.patches.packing, product.filters.count,
                     product.patches.target.pixels());
  }

  __device__ explicit ConvolutionBlock(const Convolution<T>& product)
      : product_(product),
        first_filter_(grid(product).first_filter(static_cast<int>(blockIdx.x))),
        first_column_(grid(product).first_column(static_cast<int>(blockIdx.x))) {}

  /// How many of its filters a thread has results for.
  [[nodiscard]] __device__ int own_count() const {
    return own_column() < columns(product_) ? product_.filters.count - own_filter() : 0;
  }
  /// Where those of filter i lie in `result`.
  [[nodiscard]] __device__ TileIndex<Vector4<T>> own_index(int i) const {
    const Planes<T> planes = result(product_);
    return {(own_filter() + i) * (planes.features / product_.filters.count) +
                own_column() / planes.all.lanes,
            own_column() % planes.all.lanes};
  }

  template <int Parts>
  __device__ void multiply(int first_part) const {
    const Patches<T>& patches = product_.patches;
    auto& staged = shared_object<Staged>();
    const int column = thread_index() % block_columns;
    const int first_term = thread_index() / block_columns * Staged::own_right;
    const PatchColumn<T> source(patches, first_column_ + column);
    const int rows = patches.rows() + (product_.filters.bias != nullptr ? 1 : 0);
    Vector4<T> sums[Parts][warp_filters] = {};
#pragma unroll 1
    for (int row = 0; row < rows; row += Staged::terms) {
      Neighbours<T, Staged::own_right> values[Parts];
      source.gather(values, patches, first_part, row + first_term);
      const int term = thread_index() % Staged::terms;
      const int filter = thread_index() / Staged::terms * Staged::own_left;
      const auto weights = load_weights(row + term, first_filter_ + filter);
      __syncthreads();
      Staged::store(&staged.left[term][filter], weights);
#pragma unroll
      for (int c = 0; c < Parts; ++c) {
#pragma unroll
        for (int i = 0; i < Staged::own_right; ++i)
          staged.right[c * Staged::terms + first_term + i][column] = values[c].of[i];
      }
      __syncthreads();
      if (own_count() > 0) staged.add_products(sums, smaller(rows - row, +Staged::terms));
    }
#pragma unroll
    for (int i = 0; i < warp_filters; ++i) {
      if (i >= own_count()) break;
#pragma unroll
      for (int c = 0; c < Parts; ++c)
        result(product_).all[first_part + c][own_index(i)] = sums[c][i];
    }
  }

 private:
  [[nodiscard]] __device__ int own_filter() const {
    return first_filter_ + thread_index() / warp_size * warp_filters;
  }
  [[nodiscard]] __device__ int own_column() const {
    return first_column_ + thread_index() % warp_size * 4;
  }

  [[nodiscard]] __device__ Neighbours<T, Staged::own_left> load_weights(int row, int filter) const {
    const WeightsOfRow weights(product_.filters, product_.patches, row);
    Neighbours<T, Staged::own_left> values;
#pragma unroll
    for (int i = 0; i < Staged::own_left; ++i)
      values.of[i] = weights[filter + i] != nullptr ? *weights[filter + i] : T(0);
    return values;
  }

  const Convolution<T>& product_;
  int first_filter_;
  int first_column_;
};

/// The first step is a Convolution. Each thread takes its own results through the others.
template <class T>
__global__ __launch_bounds__(stream_threads, sizeof(T) == 4 ? 2 : 1) void convolve_and_follow(
    const __grid_constant__ MergedSteps all) {
  const auto& product = *reinterpret_cast<const Convolution<T>*>(all.arguments);
  const ConvolutionBlock<T> block(product);
  int part = 0;
#pragma unroll 1
  for (; part + 1 < product.patches.packing.parts; part += 2) block.template multiply<2>(part);
  if (part < product.patches.packing.parts) block.template multiply<1>(part);

#pragma unroll 1
  for (int s = 1; s < all.count; ++s) {
    StepsAfterConvolution<T>::visit(all, all.steps[s], [&](const auto& step) {
#pragma unroll 1
      for (int i = 0; i < smaller(block.own_count(), +warp_filters); ++i)
        step.op(block.own_index(i));
    });
  }
}

/// The sum of a filter's gradient is long, and its results are few. So it is cut into slices, which
/// have blocks of their own, and a second kernel adds them up.
struct GradientSlices {
  int filters;
  int pitch;  // The rows of the patches with that for the bias, rounded up to whole vectors.
  int length;
  int count;

  /// `columns` are those of one part.
  GradientSlices(int filter_count, int patch_rows, int columns)
      : filters(filter_count),
        pitch(round_up(patch_rows + 1, 4)),
        length(round_up((columns - 1) / ((enough_blocks - 1) / grid().blocks() + 1) + 1, shortest)),
        count((columns - 1) / length + 1) {}

  [[nodiscard]] COSTATE_HD BlockGrid grid() const { return {filters, pitch}; }
  [[nodiscard]] COSTATE_HD int blocks() const { return count * grid().blocks(); }
  /// The sums of one slice.
  [[nodiscard]] COSTATE_HD int size() const { return filters * pitch; }

 private:
  static constexpr int enough_blocks = 128;
  static constexpr int shortest = 64;
};

template <class T>
struct FilterGradientStep {
  using Staged = StagedFactors<T>;

  FilterGradient<T> terms;
  GradientSlices slices;
  T* partial;  // By slice, filter and row of the patches.

  __device__ void sum_slice(int block) const {
    const BlockGrid grid = slices.grid();
    const int slice = block / grid.blocks();
    const int first_filter = grid.first_filter(block % grid.blocks());
    const int first_row = grid.first_column(block % grid.blocks());
    const int filter = first_filter + thread_index() / warp_size * warp_filters;
    const int row = first_row + thread_index() % warp_size * 4;
    const bool has_sums = filter < slices.filters && row < slices.pitch;
    const Packing& packing = terms.patches.packing;
    const int end =
        smaller((slice + 1) * slices.length, packing.part_size(terms.patches.target.pixels()));

    // A long sum goes in runs, which keeps its rounding small.
    constexpr int run = 1024;
#pragma unroll 1
    for (int first = slice * slices.length; first < end; first += run) {
      Vector4<T> sums[1][warp_filters] = {};
#pragma unroll 1
      for (int value = first; value < smaller(first + run, end); value += Staged::terms)
        add_terms(sums, has_sums, value, first_filter, first_row);
#pragma unroll
      for (int i = 0; i < warp_filters; ++i) {
        if (!has_sums || filter + i >= slices.filters) break;
        Vector4<T>& total =
            vector4_at(partial + slice * slices.size() + (filter + i) * slices.pitch + row);
        if (first > slice * slices.length) sums[0][i] += total;
        total = sums[0][i];
      }
    }
  }

  __device__ void add_slices(int block) const {
    for (int i = block * stream_threads + thread_index(); i < slices.size();
         i += slices.blocks() * stream_threads) {
      T* const total = WeightsOfRow(terms.sums, terms.patches, i % slices.pitch)[i / slices.pitch];
      if (total == nullptr) continue;
      T sum = 0;
#pragma unroll 4
      for (int slice = 0; slice < slices.count; ++slice) sum += partial[slice * slices.size() + i];
      *total += sum;
    }
  }

 private:
  /// The terms are the columns from `value` on, in each part.
  __device__ void add_terms(Vector4<T> (&sums)[1][warp_filters], bool has_sums, int value,
                            int first_filter, int first_row) const {
#pragma unroll 1
    for (int part = 0; part < terms.patches.packing.parts; part += 2) {
      const bool is_pair = part + 1 < terms.patches.packing.parts;
      is_pair ? stage<2>(value, part, first_filter, first_row)
              : stage<1>(value, part, first_filter, first_row);
      if (has_sums) shared_object<Staged>().add_products(sums, (is_pair ? 2 : 1) * Staged::terms);
    }
  }

  template <int Parts>
  __device__ void stage(int value, int first_part, int first_filter, int first_row) const {
    const Patches<T>& patches = terms.patches;
    const int term = thread_index() % Staged::terms;
    const int filter = thread_index() / Staged::terms * Staged::own_left;
    const int row = thread_index() / Staged::terms * Staged::own_right;
    const bool has_rows = first_row + row < slices.pitch;
    const bool has_filters = first_filter + filter < round_up(slices.filters, +warp_filters);
    Neighbours<T, Staged::own_right> values[Parts];
    Neighbours<T, Staged::own_left> bars[Parts] = {};
    if (has_rows || has_filters) {
      PatchColumn<T> source(patches, value + term);
      const T weight = source.of_row(terms.weights.data);
      if (weight == 0) source.make_zero();
      source.gather(values, patches, first_part, first_row + row);
      const Tile<T> planes{terms.bars + source.column(), patches.columns()};
      const int part = patches.packing.part(patches.target.pixels());
#pragma unroll
      for (int i = 0; i < Staged::own_left; ++i) {
        if (weight == 0 || first_filter + filter + i >= slices.filters) break;
#pragma unroll
        for (int c = 0; c < Parts; ++c)
          bars[c].of[i] = weight * planes(first_filter + filter + i, (first_part + c) * part);
      }
    }
    auto& staged = shared_object<Staged>();
    __syncthreads();
#pragma unroll
    for (int c = 0; c < Parts; ++c) {
      if (has_filters) Staged::store(&staged.left[c * Staged::terms + term][filter], bars[c]);
      if (has_rows) Staged::store(&staged.right[c * Staged::terms + term][row], values[c]);
    }
    __syncthreads();
  }
};

template <class T>
__global__ __launch_bounds__(stream_threads, sizeof(T) == 4 ? 2 : 1) void sum_filter_slices(
    const __grid_constant__ MergedSteps all) {
  const SideBySide own(all);
  all.argument<FilterGradientStep<T>>(own.step).sum_slice(own.block);
}

template <class T>
__global__ __launch_bounds__(stream_threads) void add_filter_slices(
    const __grid_constant__ MergedSteps all) {
  const SideBySide own(all);
  all.argument<FilterGradientStep<T>>(own.step).add_slices(own.block);
}

}  // namespace costate::detail
