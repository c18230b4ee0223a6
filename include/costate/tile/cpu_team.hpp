#pragma once

#include <costate/simd/pack_math.hpp>
#include <costate/tile/cpu_row_sums.hpp>
#include <costate/tile/team.hpp>
#include <costate/tile/tile_rank.hpp>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// What the products of a tile have in common.
struct ProductState {
  Lookahead lookahead;
  std::int64_t multiply_adds = 0;
};

/// One CPU thread, whose vector lanes run across the rows of the tile. Shared code may call only
/// host-device functions, so the members are such, with bodies hidden from nvcc's device pass.
class CpuTeam {
 public:
  static constexpr bool has_packs = true;

  /// The lanes that hold `rows` rows: whole packs.
  template <class T>
  static int lanes_for(int rows) {
    return round_up(rows, Pack<T>::width);
  }

  /// With a TileRank, the team is in lock-step with others.
  COSTATE_HD CpuTeam(int lanes, ProductState& products, TileRank* tile_rank = nullptr)
      : lanes_(lanes), products_(&products), tile_rank_(tile_rank) {}

  [[nodiscard]] COSTATE_HD int lanes() const { return lanes_; }
  [[nodiscard]] bool in_lock_step() const { return tile_rank_ != nullptr; }
  /// The same team over another number of lanes, such as the pixels of its images.
  [[nodiscard]] COSTATE_HD CpuTeam over(int lanes) const { return {lanes, *products_, tile_rank_}; }
  [[nodiscard]] Lookahead& lookahead() const { return products_->lookahead; }

  template <class T, class Op, class... Arguments>
  COSTATE_HD __attribute__((flatten, noinline)) void for_each(int features, Op op,
                                                              const Arguments&... arguments) const {
#ifndef __CUDA_ARCH__
    if constexpr (requires { Op::packs; }) {
      const int rest = down_features<Packs<T, Op::packs>>(0, features, op, arguments...);
      down_features<Pack<T>>(rest, features, op, arguments...);
    } else {
      along_rows<Pack<T>>(features, op, arguments...);
    }
#endif
  }

  template <class Op, class... Arguments>
  COSTATE_HD __attribute__((flatten, noinline)) void for_each_time(
      Op op, const Arguments&... arguments) const {
#ifndef __CUDA_ARCH__
    for (int row = 0; row < lanes_; row += Pack<double>::width)
      op(TileIndex<Pack<double>>{0, row}, arguments...);
#endif
  }

  template <class Op, class... Arguments>
  COSTATE_HD void for_each_row(Op op, const Arguments&... arguments) const {
    for_each_index(lanes_, op, arguments...);
  }

  template <class Op, class... Arguments>
  COSTATE_HD void for_each_index(int count, Op op, const Arguments&... arguments) const {
    for (int i = 0; i < count; ++i) op(i, arguments...);
  }

  template <class Op, class... Arguments>
  COSTATE_HD void once(Op op, Arguments&... arguments) const {
    op(arguments...);
  }

  template <class Op, class... Arguments>
  [[nodiscard]] COSTATE_HD bool any_row(Op op, const Arguments&... arguments) const {
    bool any = false;
#ifndef __CUDA_ARCH__
    for (int row = 0; row < lanes_ && !any; ++row) any = op(row, arguments...);
    if (tile_rank_ != nullptr) any = tile_rank_->anywhere(any);
#endif
    return any;
  }
  template <class... Arguments>
  [[nodiscard]] COSTATE_HD bool maybe_any_row(const Arguments&... arguments) const {
    return tile_rank_ != nullptr || any_row(arguments...);
  }
  template <class... Arguments>
  [[nodiscard]] COSTATE_HD bool continues(int /*attempt*/, const Arguments&... arguments) const {
    return any_row(arguments...);
  }
  COSTATE_HD void cut() const {}

  template <class T>
  COSTATE_HD void expect([[maybe_unused]] Tile<T> tile, [[maybe_unused]] int features) const {
#ifndef __CUDA_ARCH__
    lookahead().expect(tile.data, sizeof(T) * static_cast<std::size_t>(features) *
                                      static_cast<std::size_t>(lanes_));
#endif
  }

  [[nodiscard]] COSTATE_HD double* reduce_buffer() const {
#ifndef __CUDA_ARCH__
    if (tile_rank_ != nullptr) return tile_rank_->reduce_buffer();
#endif
    return nullptr;
  }
  COSTATE_HD void all_reduce([[maybe_unused]] Reduction reduction,
                             [[maybe_unused]] int count) const {
#ifndef __CUDA_ARCH__
    tile_rank_->all_reduce(reduction, count);
#endif
  }

  template <class T, class Op, class... Arguments>
  COSTATE_HD __attribute__((flatten, noinline)) void sum_features(
      Tile<T> sums, int features, Op op, const Arguments&... arguments) const {
#ifndef __CUDA_ARCH__
    int rest = 0;
    if constexpr (requires { Op::packs; })
      rest = sum_at_indices<Packs<T, Op::packs>>(0, sums, features, op, arguments...);
    sum_at_indices<Pack<T>>(rest, sums, features, op, arguments...);
#endif
  }

  template <class T>
  COSTATE_HD void multiply(WithTangents<T> out, MatrixView<const T> weights,
                           WithTangents<T> in) const {
#ifndef __CUDA_ARCH__
    detail::multiply(out[0], weights, in[0], in.columns(), lookahead());
    products_->multiply_adds += std::int64_t{weights.rows} * weights.columns * in.columns();
#endif
  }

  template <class T>
  COSTATE_HD void add_outer_products(MatrixView<T> sums, WithTangents<T> left,
                                     WithTangents<T> right, Tile<T> weights) const {
#ifndef __CUDA_ARCH__
    detail::add_outer_products(sums, left, right, weights, lookahead());
    products_->multiply_adds += std::int64_t{sums.rows} * sums.columns * left.columns();
#endif
  }

  template <class T>
  COSTATE_HD void add_row_sums(MatrixView<T> sums, Tile<T> tile, Tile<T> weights) const {
#ifndef __CUDA_ARCH__
    DotProducts<T>{{tile.data, 1, lanes_}, tile.stride, nullptr, weights}.add_to(sums);
#endif
  }

 private:
  // These take copies, which no store to a tile can change, so they stay in registers.

  template <class V>
  void along_rows(int features, auto op, auto... arguments) const {
    const int lanes = lanes_;
    for (int feature = 0; feature < features; ++feature) {
      for (int row = 0; row < lanes; row += V::width) op(TileIndex<V>{feature, row}, arguments...);
    }
  }

  // These two go from `row` as far as whole indices do, and return where that is.

  /// Wide indices leave a feature only one or two, so the loop over features should be the inner
  /// one.
  template <class V>
  // NOLINTNEXTLINE(*-nodiscard)
  int down_features(int row, int features, auto op, auto... arguments) const {
    for (const int lanes = lanes_; row + V::width <= lanes; row += V::width) {
      for (int feature = 0; feature < features; ++feature)
        op(TileIndex<V>{feature, row}, arguments...);
    }
    return row;
  }

  template <class V>
  // NOLINTNEXTLINE(*-nodiscard)
  int sum_at_indices(int row, auto sums, int features, auto op, auto... arguments) const {
    for (; row + V::width <= lanes_; row += V::width) {
      V sum = 0;
      for (int feature = 0; feature < features; ++feature)
        sum += op(TileIndex<V>{feature, row}, arguments...);
      sums[TileIndex<V>{0, row}] = sum;
    }
    return row;
  }

  int lanes_;
  ProductState* products_;
  TileRank* tile_rank_;
};

static_assert(NetworkTeam<CpuTeam>);

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
