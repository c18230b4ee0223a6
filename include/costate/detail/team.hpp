#pragma once

// A team carries one tile through a solve: a CPU thread with its vector lanes, or the threads of
// a GPU block. Steppers, adjoints and layers are written once, against the operations below.
// Every member of the team makes the same calls, and each call is complete when it returns.
//
// The work inside an operation is a named functor that takes its arguments by value, because
// nvcc accepts no lambda in a function that is compiled for both host and device.

#include <costate/detail/tile.hpp>
#include <costate/math.hpp>

#include <concepts>

namespace costate::detail {

struct Fill {
  COSTATE_HD void operator()(auto at, auto to, auto value) const { to[at] = value; }
};

struct Copy {
  COSTATE_HD void operator()(auto at, auto to, auto from) const { to[at] = from[at]; }
};

struct Add {
  COSTATE_HD void operator()(auto at, auto to, auto from) const { to[at] += from[at]; }
};

struct Negate {
  COSTATE_HD void operator()(auto at, auto to, auto from) const { to[at] = -from[at]; }
};

// Masks select and never multiply: a row that is left out may hold NaN.

struct CopyWhere {
  COSTATE_HD void operator()(auto at, auto to, auto from, auto mask) const {
    to[at] = where(mask[at] != 0, from[at], to[at]);
  }
};

struct AddWhere {
  COSTATE_HD void operator()(auto at, auto to, auto from, auto mask) const {
    to[at] += where(mask[at] != 0, from[at], 0);
  }
};

struct ZeroUnless {
  COSTATE_HD void operator()(auto at, auto tile, auto mask) const {
    tile[at] = where(mask[at] != 0, tile[at], 0);
  }
};

struct Product {
  COSTATE_HD auto operator()(auto at, auto a, auto b) const { return a[at] * b[at]; }
};

struct IsSet {
  COSTATE_HD bool operator()(int row, auto mask) const { return mask(0, row) != 0; }
};

struct RoundTime {
  template <class T>
  COSTATE_HD void operator()(int row, Tile<T> rounded, Tile<double> t) const {
    rounded(0, row) = static_cast<T>(t(0, row));
  }
};

template <class Candidate, class T>
concept TeamOf = requires(Candidate team, int count, Tile<T> tile, Channels<T> channels,
                          MatrixView<const T> weights, MatrixView<T> sums) {
  // Rows of the tile, padding included.
  { team.lanes() } -> std::same_as<int>;
  // op(site, arguments...) at every site of `count` features.
  team.template for_each<T>(count, Copy{}, tile, tile);
  // op(row, arguments...) for every row; and whether it returned true for any.
  team.for_each_row(IsSet{}, tile);
  { team.any_row(IsSet{}, tile) } -> std::same_as<bool>;
  // tile(0, row) = the sum of op(site, arguments...) over `count` features.
  team.sum_features(tile, count, Product{}, tile, tile);
  // out = weights in.
  team.multiply(channels, weights, channels);
  // sums(i, j) += the sum over channels and rows of weight(row) left(i) right(j).
  // `left` must be zero in the rows whose weight is; `right` may hold anything there.
  team.add_outer_products(sums, channels, channels, tile);
  // sums(i, 0) += the sum over rows of weight(row) tile(i), skipping rows of weight zero.
  team.add_row_sums(sums, tile, tile);
};

template <class Candidate>
concept Team = TeamOf<Candidate, float> && TeamOf<Candidate, double>;

template <class T>
COSTATE_HD void fill(Team auto team, Tile<T> to, int features, std::type_identity_t<T> value) {
  team.template for_each<T>(features, Fill{}, to, value);
}

template <class T>
COSTATE_HD void copy(Team auto team, Tile<T> to, Tile<T> from, int features) {
  team.template for_each<T>(features, Copy{}, to, from);
}

template <class T>
COSTATE_HD bool row_is_finite(Tile<T> tile, int features, int row) {
  for (int i = 0; i < features; ++i) {
    if (!is_finite(tile(i, row))) return false;
  }
  return true;
}

template <class T>
COSTATE_HD double row_dot(Tile<T> a, Tile<T> b, int features, int row) {
  double sum = 0;
  for (int i = 0; i < features; ++i) sum += static_cast<double>(a(i, row)) * b(i, row);
  return sum;
}

}  // namespace costate::detail
