#pragma once

// A functor is compiled once for each kind of number, so a mistake in it would be reported as
// often. But of the calls that one function names through classes, GCC skips those that come after
// an error. So all are named here, before the code that makes them is compiled. That does not help
// a lambda, which is compiled as soon as its return type is needed.

#include <costate/dynamics/fields/row_arguments.hpp>

#include <type_traits>

namespace costate::detail {

template <class T>
T& never_called() {
  __builtin_unreachable();
}

template <class F, class... Arguments>
struct NamedCall {
  // NOLINTNEXTLINE(readability-simplify-boolean-expr)
  static_assert(true || (never_called<const F>()(never_called<Arguments>()...), true));
};

template <class F, class T, class At, class N, class Values = const RowValues<N, T, At>,
          class P = const RowParameters<N, T, At>>
using NamedRowCall = std::conditional_t<TakesContext<F, RowResults<double>>,
                                        NamedCall<F, N, Values, Values, P, RowResults<N>>,
                                        NamedCall<F, N, Values, P, RowResults<N>>>;

/// This does nothing when it runs.
template <class T, class F>
COSTATE_HD COSTATE_INLINE void keep_to_first_error() {
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
  using V = std::conditional_t<BranchFree<F>, Pack<T>, double>;
  using At = TileIndex<std::conditional_t<BranchFree<F>, Pack<T>, T>>;
  static_cast<void>(sizeof(NamedRowCall<F, T, At, Enclosure<V>, const EnclosedValues<V, T, At>>));
  static_cast<void>(sizeof(NamedRowCall<F, T, At, V>));
  static_cast<void>(sizeof(NamedRowCall<F, T, At, Dual<V>>));
  static_cast<void>(sizeof(NamedRowCall<F, T, At, Recorded<V>>));
#endif
}

}  // namespace costate::detail
