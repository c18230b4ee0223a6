#pragma once

// The loops that take FixedSizeSteps until the stepper is needed: over a tile on the CPU, and for
// one row in a GPU's thread.

#include <costate/simd/pack_pair.hpp>
#include <costate/solvers/steps/fixed_size_steps.hpp>

namespace costate::detail {

/// `slope(row, t, y, dy)` evaluates the dynamics on arrays of `Size`.
template <class T, int Size>
COSTATE_HD void take_steps_in_registers(const StepRange<T>& range, int row, const auto& slope) {
  using Steps = FixedSizeSteps<T, Size, double, T>;
  const Steps steps(range);
  typename Steps::Rows own;
  steps.load(own, row);
  if (steps.follows_sizes()) {
    steps.template take_all<true>(own, slope);
  } else {
    steps.template take_all<false>(own, slope);
  }
  steps.store(own);
}

inline namespace COSTATE_VECTOR_ABI {

template <class T, int Size>
class FixedSizePath {
  using Time = Packs<double, 2>;
  using V = Packs<T, Time::width / Pack<T>::width>;
  using Steps = FixedSizeSteps<T, Size, Time, V>;
  using Rows = typename Steps::Rows;

 public:
  /// The lanes of a tile must be a multiple of this.
  static constexpr int width = V::width;

  explicit FixedSizePath(const StepRange<T>& range) : steps_(range) {}

  /// `slope(row, at, t, y, dy)` evaluates the dynamics at an index of small tiles that start at
  /// `row`.
  void run(int lanes, const auto& slope) const {
    Rows group[interleaved];
    for (int row = 0; row < lanes;) {
      int count = 0;
      for (; count < interleaved && row < lanes; row += width) steps_.load(group[count++], row);
      while (steps_.follows_sizes() ? take_step<true>(group, count, slope)
                                    : take_step<false>(group, count, slope)) {
      }
      for (int i = 0; i < count; ++i) steps_.store(group[i]);
    }
  }

 private:
  static constexpr int interleaved = 2;

  static Tile<T> as_tile(V* values) { return {reinterpret_cast<T*>(values), width}; }

  /// False if no row had a step to take.
  template <bool FollowsSizes>
  [[nodiscard]] __attribute__((flatten, noinline)) bool take_step(Rows* group, int count,
                                                                  const auto& slope) const {
    if (!steps_.template propose<FollowsSizes>(group, count)) return false;
    steps_.template attempt<FollowsSizes>(group, count, [&](int row, V& t, V* y, V* dy) {
      unrolled<width / Pack<T>::width>([&](int pack) {
        const TileIndex<Pack<T>> at{0, pack * Pack<T>::width};
        slope(row, at, as_tile(&t), as_tile(y), as_tile(dy));
      });
    });
    return true;
  }

  Steps steps_;
};

}  // namespace COSTATE_VECTOR_ABI
}  // namespace costate::detail
