#pragma once

// A probe projects a row's cotangent of some parameters on a fixed vector that looks random, and is
// scaled to the size of a typical element. For a matrix that vector is an outer product, so that
// the cotangent itself is never formed. A `salt` chooses the vector.

#include <costate/tile/team.hpp>

namespace costate::detail {

/// For a probe of so many values.
template <class T>
COSTATE_HD T probe_scale(double count) {
  return T(1) / sqrt(static_cast<T>(count));
}

struct Mixed {
  static constexpr int packs = 4;

  template <class T>
  COSTATE_HD auto operator()(auto at, Tile<T> tile, int salt) const {
    return static_cast<T>(hashed_weight(salt + at.feature)) * tile[at];
  }
};

struct AddProduct {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> sum, Tile<T> a, Tile<T> b, T scale) const {
    sum[at] += scale * a[at] * b[at];
  }
};

template <class T>
struct ProbedFactor {
  WithTangents<T> values;
  int features;
  int salt;
};

struct AddScaled {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> sum, Tile<T> term, T scale) const {
    sum[at] += scale * term[at];
  }
};

/// Adds to `out` the probe of the first part of `bar`.
template <class T>
void add_vector_probe(Team auto team, Tile<T> out, const ProbedFactor<T>& bar, Tile<T> spare) {
  team.sum_features(spare.only(0), bar.features, Mixed{}, bar.values[0], bar.salt);
  team.template for_each<T>(1, AddScaled{}, out, spare.only(0), probe_scale<T>(bar.features));
}

/// Adds to `out` the probe of the sum over parts of left right^T. `spare` has two features.
template <class T>
COSTATE_HD void add_matrix_probe(Team auto team, Tile<T> out, const ProbedFactor<T>& left,
                                 const ProbedFactor<T>& right, Tile<T> spare) {
  for (int c = 0; c < right.values.count; ++c) {
    team.sum_features(spare.only(0), left.features, Mixed{}, left.values[c], left.salt);
    team.sum_features(spare.only(1), right.features, Mixed{}, right.values[c], right.salt);
    const T scale = probe_scale<T>(1.0 * right.features * left.features);
    team.template for_each<T>(1, AddProduct{}, out, spare.only(0), spare.only(1), scale);
  }
}

}  // namespace costate::detail
