#pragma once

#include <costate/autodiff/dual.hpp>
#include <costate/tile/tile.hpp>

namespace costate::detail {

/// A dual number for each feature of each row in a tile.
template <class T>
struct Jet {
  /// The part without e, and the part with it. One that is always 0 has no memory.
  Tile<T> parts[2];

  template <class V>
  COSTATE_HD COSTATE_INLINE Dual<V, 1> operator[](TileIndex<V> at) const {
    return with_tangent(parts[0].data != nullptr ? parts[0][at] : V(0),
                        parts[1].data != nullptr ? parts[1][at] : V(0));
  }
  template <class V>
  COSTATE_HD COSTATE_INLINE void set(TileIndex<V> at, const Dual<V, 1>& number) const {
    // To drop a part that is not 0 would give a wrong number, and not an error.
    const V lost = not_a_number<T>();
    if (parts[0].data == nullptr) {
      parts[1][at] = where(number.value == V(0), number.slope[0], lost);
    } else if (parts[1].data == nullptr) {
      parts[0][at] = where(number.slope[0] == V(0), number.value, lost);
    } else {
      parts[0][at] = number.value;
      parts[1][at] = number.slope[0];
    }
  }

  /// The features from `feature` on.
  [[nodiscard]] COSTATE_HD Jet from(int feature) const {
    Jet rest = *this;
    for (Tile<T>& part : rest.parts) {
      if (part.data != nullptr) part = part.from(feature);
    }
    return rest;
  }
};

/// The one part of a Jet that is not always 0, as ordinary numbers.
template <class T>
struct PlainJet {
  Tile<T> tile;

  template <class V>
  COSTATE_HD COSTATE_INLINE V operator[](TileIndex<V> at) const {
    return tile[at];
  }
  template <class V>
  COSTATE_HD COSTATE_INLINE void set(TileIndex<V> at, const V& number) const {
    tile[at] = number;
  }
};

/// Of a cotangent that was read from either, the part that belongs to the value.
template <class V>
COSTATE_HD V of_value(const Dual<V, 1>& bar) {
  return bar.slope[0];
}
template <class V>
COSTATE_HD V of_value(const V& bar) {
  return bar;
}

template <class T>
PlainJet<T> without_tangent(const Jet<T>& jet) {
  return {jet.parts[jet.parts[0].data != nullptr ? 0 : 1]};
}
template <class Other>
Other without_tangent(const Other& argument) {
  return argument;
}

struct SetJet {
  COSTATE_HD void operator()(auto at, const auto& to, const auto& from) const {
    to.set(at, from[at]);
  }
};

struct AddJet {
  COSTATE_HD void operator()(auto at, const auto& to, const auto& from) const {
    to.set(at, to[at] + from[at]);
  }
};

template <class Op>
struct SumFeatures {
  template <class V, class T>
  COSTATE_HD void operator()(TileIndex<V> at, const Jet<T>& sum, int features,
                             const auto&... arguments) const {
    Dual<V, 1> total(0);
    for (int i = 0; i < features; ++i) total += Op{}(at.with_feature(i), arguments...);
    sum.set(at, total);
  }
};

}  // namespace costate::detail
