#pragma once

// What the numbers that users' code is called with have in common.

#include <costate/autodiff/enclosure.hpp>
#include <costate/autodiff/recorded.hpp>
#include <costate/simd/pack_math.hpp>

#include <type_traits>
#include <utility>

namespace costate::detail {

template <class N>
inline constexpr bool is_enriched = false;
template <class V, int Directions>
inline constexpr bool is_enriched<Dual<V, Directions>> = true;
template <class V>
inline constexpr bool is_enriched<Recorded<V>> = true;
template <class V>
inline constexpr bool is_enriched<Enclosure<V>> = true;

/// It carries derivatives or bounds beside its value.
template <class N>
concept Enriched = is_enriched<N>;

/// A number that is a class of this library.
template <class N>
concept OwnNumber =
    Enriched<N> || std::is_same_v<N, Pack<float>> || std::is_same_v<N, Pack<double>>;

template <class N>
concept AnyNumber = Arithmetic<N> || OwnNumber<N>;

/// Numbers of which at least one is not built in.
template <class... N>
concept MixedNumbers = (OwnNumber<N> || ...) && (AnyNumber<N> && ...);

template <class... N>
using CommonNumber = std::remove_cvref_t<decltype((std::declval<N>() + ...))>;

/// The scalar or pack that comparisons of x look at.
template <class N>
COSTATE_HD auto plain_value(const N& x) {
  if constexpr (!Enriched<N>) {
    return x;
  } else if constexpr (requires { x.first; }) {
    return x.first;
  } else {
    return plain_value(x.value);
  }
}

/// A function of scalars, on scalars or on each lane of packs.
template <class F, class V, class... Rest>
COSTATE_HD V each_lane(const F& function, V x, const Rest&... rest) {
  if constexpr (Arithmetic<V>) {
    return static_cast<V>(function(x, rest...));
  } else {
    using T = typename V::Scalar;
    for (int i = 0; i < V::width; ++i)
      x.lanes[i] = static_cast<T>(function(T{x.lanes[i]}, T{rest.lanes[i]}...));
    return x;
  }
}

}  // namespace costate::detail
