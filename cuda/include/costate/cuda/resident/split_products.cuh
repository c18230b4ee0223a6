#pragma once

// A warp's matrix products on tensor cores, with the accuracy of float. Each factor is split into
// two TF32 numbers, and three of the four products are kept (Ootomo and Yokota, "Recovering single
// precision accuracy from Tensor Cores", 2022).
//
// A thread holds a Quad: 2 x 2 elements of a matrix, column by column. A warp's quads are 16
// features by 8 rows, and the same quads are what `mma` takes and gives.

#include <costate/cuda/resident/resident_layout.hpp>
#include <costate/cuda/runtime/shared_memory.cuh>

namespace costate::detail {

using Quad = Vector4<float>;

/// The quads of a value and of its tangents.
template <int Parts>
struct Quads {
  Quad parts[Parts];
};

/// Where a quad lies in its square, in bytes. Neither two rows nor two columns of quads share a
/// bank, so one copy of a matrix serves its transpose too.
inline __device__ int quad_in_square(int row, int column) {
  return (4 * row + (column ^ (row & 2))) * static_cast<int>(sizeof(Quad));
}

/// Where an element lies in a matrix that is so many squares wide, in bytes.
inline __device__ int element_in_matrix(unsigned row, unsigned column, int squares) {
  constexpr unsigned side = ResidentLayout::side;
  const auto square = static_cast<int>(row / side) * squares + static_cast<int>(column / side);
  return square * ResidentLayout::square_bytes +
         quad_in_square(static_cast<int>(row / 2 % 4), static_cast<int>(column / 2 % 4)) +
         static_cast<int>((row % 2 + column % 2 * 2) * sizeof(float));
}

/// A thread holds the features 2 `pair` and 2 `pair` + 1 of its warp's, and the rows 2 `across` and
/// 2 `across` + 1.
struct QuadPlace {
  int warp = static_cast<int>(threadIdx.x / warp_size);
  int pair = static_cast<int>(threadIdx.x / 4 % 8);
  int across = static_cast<int>(threadIdx.x % 4);
  int square = kept(2 * warp + pair / 4);
  // Within a square, in bytes: its own quad, that of the transpose, and its terms of a column.
  int own_at = kept(quad_in_square(pair % 4, across));
  int transposed_at = kept(quad_in_square(across, pair % 4));
  int terms_at =
      kept(quad_in_square(across, pair / 2) + pair % 2 * static_cast<int>(sizeof(float2)));

  [[nodiscard]] __device__ int feature() const {
    return ResidentLayout::features_of_warp * warp + 2 * pair;
  }
  /// Whether the warp has any feature among so many squares.
  [[nodiscard]] __device__ bool is_within(int squares) const { return (square & ~1) < squares; }

  /// The thread's own quad of one part of a panel.
  template <int Parts>
  [[nodiscard]] __device__ Quad& own(int panel_at, int part) const {
    return *shared_at<Quad>(panel_at + (square * Parts + part) * ResidentLayout::square_bytes +
                            own_at);
  }

  /// Otherwise nvcc would work the value out again at each use.
  __device__ static int kept(int value) {
    asm("" : "+r"(value));
    return value;
  }
};

/// `mma` ignores the last 13 bits of a factor, so x serves as its own high part.
struct Split {
  int high = 0;
  int low = 0;

  Split() = default;
  __device__ explicit Split(float x)
      : high(word_of(x)), low(word_of(x - from_word<float>(high & ~0x1FFF))) {}
};

struct SplitQuad {
  Split of[4];

  SplitQuad() = default;
  __device__ SplitQuad(Quad x, bool transposed)
      : of{Split(x.lanes[0]), Split(x.lanes[transposed ? 2 : 1]),
           Split(x.lanes[transposed ? 1 : 2]), Split(x.lanes[3])} {}
};

/// sums (16 x 8) += a (16 x 8) b (8 x 8), for the chosen half of each. The thread gives the terms
/// 2 `across` and 2 `across` + 1 of column `pair` of b.
template <int Split::* OfA, int Split::* OfB>
__device__ void add_half_product([[maybe_unused]] Quad& sums, [[maybe_unused]] const SplitQuad& a,
                                 [[maybe_unused]] Split b0, [[maybe_unused]] Split b1) {
#if __CUDA_ARCH__ >= 800
  // Without `volatile`, nvcc may move it into a branch that only some threads take.
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.lanes[0]), "+f"(sums.lanes[2]), "+f"(sums.lanes[1]), "+f"(sums.lanes[3])
      : "r"(a.of[0].*OfA), "r"(a.of[1].*OfA), "r"(a.of[2].*OfA), "r"(a.of[3].*OfA), "r"(b0.*OfB),
        "r"(b1.*OfB));
#endif
}

/// Tensor cores truncate their sums, so the small terms have a sum of their own in a long product.
inline __device__ void add_split_product(Quad& large, Quad& small, const SplitQuad& a, float b0,
                                         float b1) {
  const Split first(b0);
  const Split second(b1);
  add_half_product<&Split::low, &Split::high>(small, a, first, second);
  add_half_product<&Split::high, &Split::low>(small, a, first, second);
  add_half_product<&Split::high, &Split::high>(large, a, first, second);
}

/// The warp's features of W x, or of its transpose times x, for the first `Wanted` parts of the
/// panel x. Those beyond the matrix's last square repeat that square.
template <int Wanted, int Parts, bool Transposed>
__device__ Quads<Wanted> multiply_panel(QuadPlace place, ResidentLayout::Layer layer) {
  constexpr int square_bytes = ResidentLayout::square_bytes;
  const int matrix_row = layer.input_squares * square_bytes;
  const int square =
      smaller(place.square, (Transposed ? layer.input_squares : layer.output_squares) - 1);
  const std::byte* weights = shared_at<std::byte>(
      layer.matrix_at + (Transposed ? square * square_bytes + place.transposed_at
                                    : square * matrix_row + place.own_at));
  const std::byte* x =
      shared_at<std::byte>((Transposed ? layer.outputs_at : layer.inputs_at) + place.terms_at);
  Quads<Wanted> large{};
  Quads<Wanted> small{};
  const auto add_square = [&] {
    const SplitQuad a(*reinterpret_cast<const Quad*>(weights), Transposed);
#pragma unroll
    for (int c = 0; c < Wanted; ++c) {
      const float2 b = *reinterpret_cast<const float2*>(x + c * square_bytes);
      add_split_product(large.parts[c], small.parts[c], a, b.x, b.y);
    }
    weights += Transposed ? matrix_row : square_bytes;
    x += Parts * square_bytes;
  };
  int left = Transposed ? layer.output_squares : layer.input_squares;
#pragma unroll 1
  for (; left >= 4; left -= 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) add_square();
  }
#pragma unroll 1
  for (; left > 0; --left) add_square();
#pragma unroll
  for (int c = 0; c < Wanted; ++c) large.parts[c] += small.parts[c];
  return large;
}

/// Adds the sum over parts and rows of bar x^T to the warp's features of the matrix at `sums_at`,
/// where x is the layer's input panel.
template <int Parts>
__device__ void add_panel_outer_products(QuadPlace place, ResidentLayout::Layer layer, int sums_at,
                                         const Quads<Parts>& bar) {
  constexpr int square_bytes = ResidentLayout::square_bytes;
  SplitQuad left[Parts];
#pragma unroll
  for (int c = 0; c < Parts; ++c) left[c] = SplitQuad(bar.parts[c], /*transposed=*/false);
  // Two squares of inputs go at once, dealt so that neither loads nor sums share a bank.
  const int odd = place.pair % 2;
  const std::byte* x = shared_at<std::byte>(layer.inputs_at + odd * Parts * square_bytes +
                                            quad_in_square(place.pair / 2 ^ odd, place.across));
  const int row_at = sums_at + place.square * layer.input_squares * square_bytes;
  auto* first = shared_at<Quad>(row_at + place.own_at);
  auto* second =
      shared_at<Quad>(row_at + square_bytes + (place.own_at ^ static_cast<int>(sizeof(Quad))));
  const bool has_sums = place.square < layer.output_squares;
#pragma unroll 1
  for (int squares = layer.input_squares; squares > 0; squares -= 2) {
    // Each evaluation's sum starts from zero, and is then added with rounding.
    Quad sums[2] = {0, 0};
#pragma unroll
    for (int c = 0; c < Parts; ++c) {
      const Quad right = *reinterpret_cast<const Quad*>(x + c * square_bytes);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        add_split_product(sums[i], sums[i], left[c], right.lanes[i], right.lanes[2 + i]);
    }
    if (has_sums)
      *first += Quad(sums[0].lanes[0], sums[0].lanes[1], sums[1].lanes[0], sums[1].lanes[1]);
    if (has_sums && squares > 1)
      *second += Quad(sums[0].lanes[2], sums[0].lanes[3], sums[1].lanes[2], sums[1].lanes[3]);
    x += 2 * Parts * square_bytes;
    constexpr int quads_of_square = square_bytes / sizeof(Quad);
    first += 2 * quads_of_square;
    second += 2 * quads_of_square;
  }
}

}  // namespace costate::detail
