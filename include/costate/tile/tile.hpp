#pragma once

// A tile is a few rows of the batch, stored feature by feature so that neighbouring rows sit in
// neighbouring vector lanes, or belong to neighbouring GPU threads.

#include <costate/math.hpp>

#include <cstddef>

namespace costate::detail {

/// One place in a tile. It covers as many rows as a V holds: a pack's width, or one.
template <class V>
struct TileIndex {
  using Value = V;
  int feature;
  int row;

  [[nodiscard]] COSTATE_HD TileIndex with_feature(int other) const { return {other, row}; }
};

template <class At>
using ValueAt = typename At::Value;

/// A view of features x rows. With stride 0 it is one value a row, the same for every feature.
template <class T>
struct Tile {
  T* data = nullptr;
  int stride = 0;
  // Left undefined, these bytes would hold a GPU register from one copy of a tile to the next.
  int padding = 0;

  COSTATE_HD T& operator()(int feature, int row) const {
    return data[static_cast<std::ptrdiff_t>(feature) * stride + row];
  }
  template <class V>
  COSTATE_HD V& operator[](TileIndex<V> at) const {
    return *reinterpret_cast<V*>(&(*this)(at.feature, at.row));
  }

  /// The same for an index of another precision.
  template <class V>
  [[nodiscard]] COSTATE_HD V read(TileIndex<V> at) const {
    if constexpr (Arithmetic<V>) {
      return static_cast<V>((*this)(at.feature, at.row));
    } else {
      return V::read(&(*this)(at.feature, at.row));
    }
  }
  template <class V>
  COSTATE_HD void write(TileIndex<V> at, std::type_identity_t<V> value) const {
    if constexpr (Arithmetic<V>) {
      (*this)(at.feature, at.row) = static_cast<T>(value);
    } else {
      value.write(&(*this)(at.feature, at.row));
    }
  }

  /// The features from `feature` on.
  [[nodiscard]] COSTATE_HD Tile from(int feature) const { return {&(*this)(feature, 0), stride}; }
  /// One feature, seen as a value a row.
  [[nodiscard]] COSTATE_HD Tile only(int feature) const { return {&(*this)(feature, 0), 0}; }
};

/// The features of a tile of T that hold one double for each row.
template <class T>
inline constexpr int features_of_double = sizeof(T) == 4 ? 2 : 1;

template <class T>
COSTATE_HD Tile<double> as_doubles(Tile<T> tile) {
  return {reinterpret_cast<double*>(tile.data), 0};
}

/// A value and its tangents. The parts of a feature lie side by side, which makes the
/// tangents further columns of the same matrix product.
template <class T>
struct WithTangents {
  T* data;
  int count;
  int lanes;

  /// The parts that lie in the features of `tile`.
  COSTATE_HD static WithTangents in(Tile<T> tile, int parts) {
    return {tile.data, parts, tile.stride};
  }

  [[nodiscard]] COSTATE_HD int columns() const { return count * lanes; }
  /// Each part of each feature as a feature of its own.
  [[nodiscard]] COSTATE_HD Tile<T> flat() const { return {data, lanes}; }
  COSTATE_HD Tile<T> operator[](int part) const { return {data + part * lanes, columns()}; }
};

/// A matrix of parameters, or of their gradients.
template <class T>
struct MatrixView {
  T* data;
  int rows;
  int columns;
  int row_stride;
  int column_stride;

  COSTATE_HD T& operator()(int row, int column) const {
    return data[static_cast<std::ptrdiff_t>(row) * row_stride +
                static_cast<std::ptrdiff_t>(column) * column_stride];
  }
  [[nodiscard]] COSTATE_HD MatrixView transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
};

}  // namespace costate::detail
