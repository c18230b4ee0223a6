#pragma once

#include <costate/dynamics/reach.hpp>

namespace costate::detail {

/// The parameter values by which each row keeps its own derivatives, so that they can be judged
/// one by one. They are those of `offsets` if it is set, and otherwise those of `reach`.
struct ProbedValues {
  static constexpr int none = -1;

  int size = 0;
  Reach reach = {};
  const int* offsets = nullptr;

  [[nodiscard]] COSTATE_HD int offset_of(int index) const {
    return offsets != nullptr ? offsets[index] : reach.offset_of(index);
  }
  [[nodiscard]] COSTATE_HD int index_of(int offset) const {
    COSTATE_ROLLED
    for (int i = 0; i < size; ++i) {
      if (offset_of(i) == offset) return i;
    }
    return none;
  }
};

/// Adds to the derivatives by the probed values some terms that no probe has seen. `terms` has a
/// feature for each value in `reach`.
struct AddDirectTerms {
  template <class T>
  COSTATE_HD void operator()(int row, const ProbedValues& probed, Tile<T> derivatives,
                             const Reach& reach, Tile<T> terms, Tile<T> active) const {
    if (active(0, row) == 0) return;
    COSTATE_ROLLED
    for (int i = 0; i < probed.size; ++i) {
      const int index = reach.index_of(probed.offset_of(i));
      if (index != Reach::beyond) derivatives(i, row) += terms(index, row);
    }
  }
};

}  // namespace costate::detail
