#pragma once

// Bisection of sorted values, which also runs on a GPU.

#include <costate/config.hpp>

#include <cstddef>

namespace costate::detail {

/// The first index from `low` up to `high` at which `holds`, or `high`. It holds from there on.
template <class Predicate>
COSTATE_HD int first_where(int low, int high, const Predicate& holds) {
  while (low < high) {
    const int middle = (low + high) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// Whether one of some ascending times lies above `t`, or unless `strictly`, at it.
struct LiesAbove {
  const double* times;
  std::ptrdiff_t stride;
  double t;
  bool strictly;

  COSTATE_HD bool operator()(int i) const {
    return strictly ? times[i * stride] > t : times[i * stride] >= t;
  }
};

}  // namespace costate::detail
