#pragma once

// A team carries one tile through a solve: a CPU thread with its vector lanes, the threads of a
// GPU block, or a host thread that queues kernels. Steppers, adjoints and layers are written once,
// against the operations below. Every member of the team makes the same calls, and each call sees
// all that the earlier ones did. The code between the calls, the driver, must not touch a tile.
//
// The work inside an operation is a named functor that takes its arguments by value, because
// nvcc accepts no lambda in a function that is compiled for both host and device.

#include <costate/math.hpp>
#include <costate/tile/tile.hpp>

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

struct Multiply {
  COSTATE_HD void operator()(auto at, auto to, auto a, auto b) const { to[at] = a[at] * b[at]; }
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

struct CopyOrZero {
  COSTATE_HD void operator()(auto at, auto to, auto from, auto mask) const {
    to[at] = where(mask[at] != 0, from[at], 0);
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

/// Raises `largest` to the magnitude of each of so many features.
struct RaiseToLargest {
  COSTATE_HD void operator()(auto at, auto largest, auto values, int features) const {
    for (int i = 0; i < features; ++i)
      largest[at] = larger(largest[at], fabs(values[at.with_feature(i)]));
  }
};

struct Product {
  COSTATE_HD auto operator()(auto at, auto a, auto b) const { return a[at] * b[at]; }
};

struct IsSet {
  COSTATE_HD bool operator()(int row, auto mask) const { return mask(0, row) != 0; }
};

struct RoundTime {
  COSTATE_HD void operator()(auto at, auto rounded, Tile<double> t) const {
    rounded.write(at, t[at]);
  }
};

struct Clear {
  template <class T>
  COSTATE_HD void operator()(int index, T* values) const {
    values[index] = 0;
  }
};

template <class Candidate>
concept Team = requires(Candidate team, int count, Tile<float> tile, MatrixView<float> sums) {
  // Rows of the tile, padding included.
  { team.lanes() } -> std::same_as<int>;
  // op(index, arguments...) at every index of `count` features. An op that is long, or waits for
  // its own results, may ask the CPU for 2 or 4 `packs` an index; its running sums need
  // multiply_add.
  team.template for_each<float>(count, Copy{}, tile, tile);
  // op(row, arguments...) for every row, and op(i, arguments...) for every i below `count`.
  team.for_each_row(IsSet{}, tile);
  team.for_each_index(count, Clear{}, tile.data);
  // Whether op(row, arguments...) holds for any row; in lock-step, any of the whole batch.
  { team.any_row(IsSet{}, tile) } -> std::same_as<bool>;
  // The same, but a team that runs ahead of its device may say yes without looking. `continues` is
  // the test before attempt `count` of a loop, and says no within a few attempts of the truth.
  { team.maybe_any_row(IsSet{}, tile) } -> std::same_as<bool>;
  { team.continues(count, Clear{}, tile.data) } -> std::same_as<bool>;
  // op(arguments...) once, in the driver. This is the only way to change the driver's objects.
  team.once(Clear{}, count, tile.data);
  // Says that a part of a tile, which is probably not in the cache, will be wanted next.
  team.expect(tile, count);
  // Marks a place from which the same calls are likely to follow again.
  team.cut();
  // tile(0, row) = the sum of op(index, arguments...) over `count` features.
  team.sum_features(tile, count, Product{}, tile, tile);
  // sums(i, 0) += the sum over rows of weight(row) tile(i), skipping rows of weight zero.
  team.add_row_sums(sums, tile, tile);
};

template <class Candidate>
concept NetworkTeam =
    Team<Candidate> && requires(Candidate team, Tile<float> tile, WithTangents<float> parts,
                                MatrixView<const float> weights, MatrixView<float> sums) {
      // out = weights in.
      team.multiply(parts, weights, parts);
      // sums(i, j) += the sum over parts and rows of weight(row) left(i) right(j).
      // `left` must be zero in the rows whose weight is; `right` may hold anything there.
      team.add_outer_products(sums, parts, parts, tile);
    };

/// A CPU thread with a single row, whose vector lanes run across features: see feature_team.hpp.
template <class Candidate>
concept OneRowTeam = Candidate::has_one_row;

template <class Op>
struct AtRow {
  COSTATE_HD void operator()(int row, const auto&... arguments) const {
    Op{}(TileIndex<double>{0, row}, arguments...);
  }
};

/// op(index, arguments...) on the rows' times: a pack of them at once if the team has packs.
template <Team SomeTeam, class Op>
COSTATE_HD void for_each_time(SomeTeam team, [[maybe_unused]] Op op, const auto&... arguments) {
  if constexpr (SomeTeam::has_packs) {
    team.for_each_time(op, arguments...);
  } else {
    team.for_each_row(AtRow<Op>{}, arguments...);
  }
}

/// Inside such an op: rare(row, arguments...) for each row of the index that is in `mask`.
template <class V, class Mask, class Rare>
COSTATE_HD void for_rows_in(Mask mask, TileIndex<V> at, Rare rare, const auto&... arguments) {
  if constexpr (Arithmetic<V>) {
    if (mask) rare(at.row, arguments...);
  } else if (mask.any()) {
    for (int i = 0; i < V::width; ++i) {
      if (mask.lanes[i] != 0) rare(at.row + i, arguments...);
    }
  }
}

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

template <class T, class U>
COSTATE_HD void copy_row(Tile<T> to, Tile<U> from, int features, int row) {
  for (int i = 0; i < features; ++i) to(i, row) = static_cast<T>(from(i, row));
}

template <class T>
COSTATE_HD void add_row(Tile<T> to, Tile<T> from, int features, int row) {
  for (int i = 0; i < features; ++i) to(i, row) += from(i, row);
}

template <class T>
COSTATE_HD void clear_row(Tile<T> tile, int features, int row) {
  for (int i = 0; i < features; ++i) tile(i, row) = 0;
}

template <class T>
COSTATE_HD double row_dot(Tile<T> a, Tile<T> b, int features, int row) {
  double sum = 0;
  for (int i = 0; i < features; ++i) sum += static_cast<double>(a(i, row)) * b(i, row);
  return sum;
}

}  // namespace costate::detail
