#pragma once

// The stages of explicit_stages.hpp for one row of a few columns, in a GPU thread's registers. The
// loop over stages stays rolled, so that the dynamics are compiled only once. Registers cannot be
// indexed, so each stage adds its terms to the sums of all that follow, and those move up by one.

#include <costate/solvers/steps/step.hpp>

#include <utility>

namespace costate::detail {

/// More would not stay in a thread's registers.
template <class T>
inline constexpr int most_columns_in_registers = 48 / sizeof(T);

// Not a lambda with template parameters, which nvcc 12 cannot compile here.
template <class Body, int... I>
COSTATE_HD COSTATE_INLINE void call_with_each(const Body& body,
                                              std::integer_sequence<int, I...> /*indices*/) {
  (body(I), ...);
}
template <int Count, class Body>
COSTATE_HD COSTATE_INLINE void unrolled(const Body& body) {
  call_with_each(body, std::make_integer_sequence<int, Count>{});
}

/// The weighted sums of the stages that are still to come.
template <class T, int Size>
class PendingSums {
  static constexpr int count = Scheme<T>::few_stages - 1;

 public:
  /// That of the present stage.
  COSTATE_HD T operator[](int column) const { return sums_[0][column]; }

  /// Moves on to the next stage. The one that lies j + 1 ahead gains weights[j] x `values`.
  COSTATE_HD void advance(const T (&weights)[count], const T (&values)[Size]) {
    unrolled<count>([&](int j) {
      unrolled<Size>(
          [&](int i) { sums_[j][i] = multiply_add(weights[j], values[i], sums_[j + 1][i]); });
    });
  }

 private:
  T sums_[count + 1][Size] = {};
};

/// Does what `solve_stages` does, in the first `Size` columns of one row. The method must have few
/// stages. `slope(stage, y, dy)` evaluates the dynamics on arrays.
template <int Size, class T>
COSTATE_HD void solve_stages_in_registers(const Scheme<T>& scheme, const Step<T> step, int first,
                                          int row, const auto& slope) {
  const T h = step.h(0, row);
  const T active = step.active(0, row);
  T start[Size];
  unrolled<Size>([&](int i) { start[i] = step.states(i, row); });
  PendingSums<T, Size> pending;
  COSTATE_ROLLED
  for (int stage = 0; stage <= step.last; ++stage) {
    T y[Size];
    T dy[Size];
    unrolled<Size>([&](int i) {
      step.state(stage)(i, row) = y[i] = stage_state(start[i], h, active, pending[i]);
    });
    if (active == 0) continue;
    if (stage < first) {
      unrolled<Size>([&](int i) { dy[i] = step.slope(stage)(i, row); });
    } else {
      slope(stage, y, dy);
      unrolled<Size>([&](int i) { step.slope(stage)(i, row) = dy[i]; });
    }
    pending.advance(scheme.ahead[stage], dy);
  }
}

}  // namespace costate::detail
