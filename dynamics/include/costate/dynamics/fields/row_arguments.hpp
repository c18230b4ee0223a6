#pragma once

// The arguments of a row functor. N is the number type of one call: a scalar or a pack, or a dual
// of either. A bad index cannot throw on a GPU, so it sets `fault` and the host throws later.
//
// In a tangent solve, every value is followed by its derivative along one direction, and the
// functor is given the two as a dual of N.

#include <costate/autodiff/derived_functions.hpp>
#include <costate/autodiff/std_advice.hpp>
#include <costate/dynamics/reach.hpp>
#include <costate/errors.hpp>
#include <costate/registry/param.hpp>
#include <costate/status.hpp>
#include <costate/tile/tile.hpp>

#include <concepts>
#include <cstddef>
#include <type_traits>

namespace costate::detail {

#ifdef __CUDACC__
// Called from host-device code, a functor that lacks COSTATE_HD would compile to nothing and give
// a gradient of zero. Called from here, it does not compile.
template <class Functor, class... Arguments>
__device__ auto call_on_device(const Functor& functor, Arguments&... arguments) {
  return functor(arguments...);
}
#endif

template <class Functor, class... Arguments>
COSTATE_HD auto call_user(const Functor& functor, Arguments&... arguments) {
#ifdef __CUDA_ARCH__
  return call_on_device(functor, arguments...);
#else
  return functor(arguments...);
#endif
}

/// Calls `functor(t, y, context, rest...)`, or `functor(t, y, rest...)` if it takes no context.
template <class Functor, class Time, class State, class Context, class... Rest>
COSTATE_HD auto call_in_context(const Functor& functor, Time& t, State& y,
                                [[maybe_unused]] Context& context, Rest&... rest) {
  if constexpr (std::is_invocable_v<const Functor&, Time&, State&, Context&, Rest&...>) {
    return call_user(functor, t, y, context, rest...);
  } else {
    return call_user(functor, t, y, rest...);
  }
}

/// Throws on the CPU. A GPU cannot, so there it returns NaN, which fails the row.
COSTATE_HD inline double refuse_in_functor([[maybe_unused]] const char* text) {
#ifdef __CUDA_ARCH__
  return not_a_number<double>();
#else
  refuse({text});
#endif
}

/// A direction that no dual carries, with room to count on from it.
inline constexpr int no_direction = -(1 << 30);

template <class N>
struct Numbers {
  template <class S>
  COSTATE_HD static N variable(const S& value, int /*direction*/) {
    return static_cast<N>(value);
  }
};

template <class V, int Directions>
struct Numbers<Dual<V, Directions>> {
  template <class S>
  COSTATE_HD static Dual<V, Directions> variable(const S& value, int direction) {
    return Dual<V, Directions>::variable(static_cast<V>(value), direction);
  }
};

template <class V>
struct Numbers<Enclosure<V>> {
  template <class S>
  COSTATE_HD static Enclosure<V> variable(const S& value, int direction) {
    Enclosure<V> constant(static_cast<V>(value));
    if (direction >= 0) constant.sources = Source::input;
    return constant;
  }
};

template <class V>
struct Numbers<Recorded<V>> {
  template <class S>
  COSTATE_HD static Recorded<V> variable(const S& value, int direction) {
    if (direction < 0 || direction >= Reach::beyond) return static_cast<V>(value);
    return {static_cast<V>(value), V(1), direction + 1};
  }
};

/// What the functor computes with.
template <class N, bool Tangent>
using Number = std::conditional_t<Tangent, Dual<N, 1>, N>;

COSTATE_HD inline bool check_index(std::ptrdiff_t index, int size, Status* fault) {
  const bool valid = index >= 0 && index < size;
  if (!valid) [[unlikely]]
    *fault = Status::index_out_of_range;
  return valid;
}

/// The index of a row whose functor has been called before without a fault, and does not branch.
/// It needs no checks, and so what it loads can stay in registers.
template <class V>
struct TrustedIndex : TileIndex<V> {};

template <class At>
inline constexpr bool is_trusted = std::is_same_v<At, TrustedIndex<ValueAt<At>>>;

/// `y`, or the context.
template <class N, class T, class At, bool Tangent = false>
struct RowValues {
  static constexpr int parts = Tangent ? 2 : 1;

  Tile<T> tile;
  At at;
  int features;
  int first_direction = 0;
  Status* fault = nullptr;

  [[nodiscard]] COSTATE_HD int size() const { return features / parts; }
  COSTATE_HD COSTATE_INLINE Number<N, Tangent> operator[](std::ptrdiff_t index) const {
    if (!is_trusted<At> && !check_index(index, size(), fault))
      return Number<N, Tangent>(not_a_number<T>());
    const int i = parts * static_cast<int>(index);
    if constexpr (Tangent) {
      return with_tangent(read(i), read(i + 1));
    } else {
      return read(i);
    }
  }

  [[nodiscard]] COSTATE_HD RowValues slice(int first, int count) const {
    return {tile.from(parts * first), at, parts * count, first_direction + parts * first, fault};
  }

 private:
  [[nodiscard]] COSTATE_HD N read(int i) const {
    return Numbers<N>::variable(tile[at.with_feature(i)], first_direction + i);
  }
};

/// `y`, or the context, over an interval. Tangents are skipped.
template <class V, class T, class At>
struct EnclosedValues {
  Tile<T> first;
  Tile<T> last;
  Tile<T> low;
  Tile<T> high;
  At at;
  int parts;
  int count;
  int steady;  // The values before this one do not change.
  Findings<V>* findings;
  Status* fault;

  [[nodiscard]] COSTATE_HD int size() const { return count; }
  COSTATE_HD COSTATE_INLINE Enclosure<V> operator[](std::ptrdiff_t index) const {
    if (!check_index(index, count, fault)) return not_a_number<T>();
    const At place = at.with_feature(at.feature + parts * static_cast<int>(index));
    if (index < steady) return Numbers<Enclosure<V>>::variable(first[place], 0);
    auto value = Enclosure<V>::between(static_cast<V>(first[place]), static_cast<V>(last[place]),
                                       Source::state, findings);
    value.include(static_cast<V>(low[place]));
    value.include(static_cast<V>(high[place]));
    return value;
  }

  [[nodiscard]] COSTATE_HD EnclosedValues slice(int from, int length) const {
    EnclosedValues part = *this;
    part.at.feature += parts * from;
    part.count = length;
    part.steady -= from;
    return part;
  }
};

/// `dy`.
template <class N>
struct RowResults {
  N* values;
  int stride;
  int count;
  N* spare;  // Takes the writes that are out of range.
  Status* fault = nullptr;
  int* extent = nullptr;  // One more than the highest index so far.

  [[nodiscard]] COSTATE_HD int size() const { return count; }
  COSTATE_HD N& operator[](std::ptrdiff_t index) const {
    if (!check_index(index, count, fault)) return *spare;
    *extent = larger(*extent, static_cast<int>(index) + 1);
    return values[index * stride];
  }

  /// From an Eigen vector, on the CPU.
  template <class Expression>
    requires requires { Expression::RowsAtCompileTime; }
  // NOLINTNEXTLINE(*-assignment-signature, *-unconventional-assign-operator): this is a view
  void operator=(const Expression& expression) const {
    const auto& given = expression.eval();
    require(given.size() == count && (given.rows() == 1 || given.cols() == 1), "dy has ", count,
            " elements, but it was assigned a matrix of ", given.rows(), " x ", given.cols(), ".");
    for (int i = 0; i < count; ++i) (*this)[i] = given.data()[i];
  }
};

/// Fails once, however many kinds of number the functor is called with.
template <class I>
struct IndexedParameters {
  static_assert(!std::integral<I>,
                "Read a parameter by the Param that add() or bind() returned: "
                "p[handle], or p(handle, i) for value i of a block");
};

/// The tangent of value i of the parameters, in the rows at an index.
template <class T, class At>
COSTATE_HD COSTATE_INLINE auto direction_of(const ParameterView<T>& parameters, Tile<T> reads,
                                            At at, int i) {
  const ValueAt<At> shared = parameters.values[parameters.size + i];
  return where(reads[at.with_feature(parameters.blocks)] == static_cast<T>(i), T(1), shared);
}

/// `p`.
template <class N, class T, class At, bool Tangent = false>
struct RowParameters {
  ParameterView<T> parameters;
  Reach reach;
  Tile<T> reads;
  At at;
  int first_direction;
  Status* fault;
  bool counts_perturbed = false;  // A frozen value that a tangent solve perturbs also varies.

  /// A block of one value.
  COSTATE_HD COSTATE_INLINE Number<N, Tangent> operator[](Param handle) const {
    if (handle.size > 1) *fault = Status::index_out_of_range;
    return (*this)(handle, 0);
  }

  template <std::integral I>
  COSTATE_HD Number<N, Tangent> operator[](I /*index*/) const {
    static_cast<void>(sizeof(IndexedParameters<I>));
    return {};
  }

  /// One value of a block, counted in row-major order.
  COSTATE_HD COSTATE_INLINE Number<N, Tangent> operator()(Param handle,
                                                          std::ptrdiff_t index) const {
    if constexpr (is_trusted<At>) {
      const int i = handle.offset + static_cast<int>(index);
      return Numbers<N>::variable(parameters.values[i], first_direction + reach.index_of(i));
    } else {
      return checked(handle, index);
    }
  }

  // These let a check of a whole block run once in a row's solve. Reading the block undoes the
  // note.

  [[nodiscard]] COSTATE_HD bool has_checked(Param handle) const {
    return is_trusted<At> || !in_any_lane(reads[at.with_feature(handle.block)] != 2);
  }
  COSTATE_HD void note_checked(Param handle) const {
    if (!is_trusted<At>) reads[at.with_feature(handle.block)] = 2;
  }

 private:
  [[nodiscard]] COSTATE_HD COSTATE_INLINE Number<N, Tangent> checked(Param handle,
                                                                     std::ptrdiff_t index) const {
    if (!parameters.issued(handle) || reach.network.holds(handle.offset)) {
      *fault = parameters.issued(handle) ? Status::network_parameter : Status::foreign_parameter;
      return Number<N, Tangent>(not_a_number<T>());
    }
    if (!check_index(index, handle.size, fault)) return Number<N, Tangent>(not_a_number<T>());
    reads[at.with_feature(handle.block)] = 1;
    const int i = handle.offset + static_cast<int>(index);
    const bool varies = counts_perturbed ? parameters.moves(i) : parameters.trainable[i] != 0;
    const N value = Numbers<N>::variable(parameters.values[i],
                                         varies ? first_direction + reach.index_of(i) : -1);
    if constexpr (Tangent) {
      return with_tangent(value, static_cast<N>(direction_of(parameters, reads, at, i)));
    } else {
      return value;
    }
  }
};

/// The arguments of a call in double, to ask what a functor can be called with.
using AnyValues = RowValues<double, double, TileIndex<double>>;
using AnyParameters = RowParameters<double, double, TileIndex<double>>;

template <class F, class... Rest>
concept TakesContext =
    std::is_invocable_v<const F&, double&, AnyValues&, AnyValues&, AnyParameters&, Rest&...>;

template <class F, class... Rest>
concept TakesRow = TakesContext<F, Rest...> ||
                   std::is_invocable_v<const F&, double&, AnyValues&, AnyParameters&, Rest&...>;

template <class F>
concept RowFunctor = TakesRow<F, RowResults<double>>;

template <class F, class N = Dual<double>, class Values = RowValues<N, double, TileIndex<double>>,
          class P = RowParameters<N, double, TileIndex<double>>>
concept TakesDuals = std::is_invocable_v<const F&, N&, Values&, Values&, P&, RowResults<N>&> ||
                     std::is_invocable_v<const F&, N&, Values&, P&, RowResults<N>&>;

template <class F>
concept BranchFree = F::branch_free;

template <class F>
concept SizedByInstance = std::is_member_pointer_v<decltype(&F::state_size)>;

// GCC stops with an error if the second test meets a member that is not static.
template <class F>
concept FixedSize =
    !SizedByInstance<F> && requires { typename std::integral_constant<int, F::state_size>; };

}  // namespace costate::detail
