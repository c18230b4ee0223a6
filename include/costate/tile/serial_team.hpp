#pragma once

#include <costate/tile/team.hpp>

namespace costate::detail {

/// A team of one, on a tile of one row.
struct SerialTeam {
  static constexpr bool has_packs = false;

  COSTATE_HD static int lanes() { return 1; }

  template <class T, class Op>
  COSTATE_HD static void for_each(int features, Op op, const auto&... arguments) {
    for (int feature = 0; feature < features; ++feature) op(TileIndex<T>{feature, 0}, arguments...);
  }
  COSTATE_HD static void for_each_index(int count, auto op, const auto&... arguments) {
    for (int i = 0; i < count; ++i) op(i, arguments...);
  }
  COSTATE_HD static void for_each_row(auto op, const auto&... arguments) { op(0, arguments...); }
  COSTATE_HD static bool any_row(auto op, const auto&... arguments) { return op(0, arguments...); }
  COSTATE_HD static bool maybe_any_row(const auto&... arguments) { return any_row(arguments...); }
  COSTATE_HD static bool continues(int /*attempt*/, const auto&... arguments) {
    return any_row(arguments...);
  }
  COSTATE_HD static void once(auto op, auto&... arguments) { op(arguments...); }
  COSTATE_HD static void cut() {}
  COSTATE_HD static void expect(auto /*tile*/, int /*features*/) {}

  template <class T>
  COSTATE_HD static void sum_features(Tile<T> sums, int features, auto op,
                                      const auto&... arguments) {
    T sum = 0;
    for (int feature = 0; feature < features; ++feature)
      sum += op(TileIndex<T>{feature, 0}, arguments...);
    sums(0, 0) = sum;
  }
  template <class T>
  COSTATE_HD static void add_row_sums(MatrixView<T> sums, Tile<T> tile, Tile<T> weights) {
    for (int i = 0; weights(0, 0) != 0 && i < sums.rows; ++i)
      sums(i, 0) += weights(0, 0) * tile(i, 0);
  }
};

}  // namespace costate::detail
