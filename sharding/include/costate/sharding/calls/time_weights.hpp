#pragma once

// The weights by which a network multiplies t. The largest tells a solve how short a pulse the
// network can make.

#include <costate/math.hpp>

#include <span>

namespace costate::detail {

/// Unit i has `terms` neighbouring weights, from `offset + i * stride` on among the parameters.
struct TimeWeights {
  int offset;
  int units;
  int stride = 1;
  int terms = 1;
  double slope = 1;  // The largest of what they multiply.

  template <class T>
  [[nodiscard]] COSTATE_HD double of_unit(const T* values, int unit) const {
    double sum = 0;
    for (int i = 0; i < terms; ++i) sum += fabs(values[offset + unit * stride + i]);
    return slope * sum;
  }
};

/// The largest among every `step`-th unit from `first` on.
template <class T>
COSTATE_HD double largest_time_weight(const TimeWeights* all, int count, const T* values,
                                      int first = 0, int step = 1) {
  double largest = 0;
  for (const TimeWeights* some = all; some != all + count; ++some) {
    for (int unit = first; unit < some->units; unit += step)
      largest = larger(largest, some->of_unit(values, unit));
  }
  return largest;
}

template <class T>
double largest_time_weight(std::span<const TimeWeights> all, const T* values) {
  return largest_time_weight(all.data(), static_cast<int>(all.size()), values);
}

}  // namespace costate::detail
