#pragma once

// What an error is measured against.

#include <costate/math.hpp>
#include <costate/tile/tile.hpp>

#include <climits>

namespace costate::detail {

template <class T>
struct Tolerance {
  T rtol;
  T atol;

  COSTATE_HD static Tolerance of(double relative, double absolute) {
    return {static_cast<T>(relative), larger(static_cast<T>(absolute), T{smallest_normal<T>})};
  }

  template <class V>
  COSTATE_HD V operator()(const V& a, const V& b) const {
    return atol + rtol * larger(fabs(a), fabs(b));
  }
};

/// The first `count` features may have tolerances of their own.
template <class T>
struct Tolerances {
  Tolerance<T> usual;
  const Tolerance<T>* own = nullptr;
  int count = 0;
  bool follow_sizes = false;  // No atol was set, so ErrorScale derives one for each column.
  bool follow_decay = false;  // A column holds a tangent, which matters however small it gets.
  // The rtol is only where refinement starts, so atol follows a decay as it does for the usual one.
  bool usual_depth = false;

  COSTATE_HD Tolerance<T> operator[](int feature) const {
    return feature < count ? own[feature] : usual;
  }
};

/// Splits a state into groups, each of which must meet the tolerance in root mean square, so that
/// a large group cannot drown a small one. Features beyond the last group are not controlled.
struct ErrorGroups {
  static constexpr int capacity = 4;
  int count = 0;
  int boundary[capacity + 1] = {};

  COSTATE_HD static ErrorGroups whole(int features) {
    ErrorGroups groups;
    groups.add(features);
    return groups;
  }

  COSTATE_HD void add(int features) {
    if (features == 0) return;
    boundary[count + 1] = boundary[count] + features;
    ++count;
  }
  [[nodiscard]] COSTATE_HD int size(int group) const {
    return boundary[group + 1] - boundary[group];
  }
};

/// Integrals that ride along from feature `first` on, in units of the user's choosing. One that
/// stays far below 1 over the row's `span` of time gets a smaller atol, down to the row's `floor`.
template <class T>
struct Quadratures {
  int first = INT_MAX;
  Tile<T> span;
  Tile<T> floor;
  Tile<T> noise;  // What the floor is raised to if an integrand proves to be rounding error.
};

}  // namespace costate::detail
