#pragma once

// Lets a functor call code that takes only scalars. Each kind of number is taken apart into
// scalars, and the result is put together by the chain rule from the derivatives that were given.

#include <costate/dynamics/fields/row_arguments.hpp>

#include <type_traits>

namespace costate {

template <class F, class Partial, class... Partials>
class Function;

namespace detail {

/// A tuple that GPUs can use.
template <class... Partials>
struct PartialList {};

template <class First, class... Rest>
struct PartialList<First, Rest...> {
  COSTATE_HD constexpr explicit PartialList(const First& head, const Rest&... tail)
      : first(head), rest{tail...} {}

  First first;
  PartialList<Rest...> rest;
};

template <class F>
struct ScalarCall {
  const F* function;

  COSTATE_HD auto operator()(auto... x) const { return call_user(*function, x...); }
};

template <class V, int Directions>
COSTATE_HD bool has_slope(const Dual<V, Directions>& x) {
  return in_any_lane(!is_zero(x.chain(V(0), V(1))));
}

/// A slope of zero counts, since a tape also shows the pattern of the Jacobian.
template <class V>
COSTATE_HD bool has_slope(const Recorded<V>& x) {
  return x.node != 0;
}

template <class F, class List, class N, class... Rest>
COSTATE_HD N call_lifted(const F& function, const List& partials, const N& x, const Rest&... rest);

template <class F, class... V>
COSTATE_HD auto call_partial(const F& partial, const V&... x) {
  return call_lifted(partial, PartialList<>{}, x...);
}

template <class... Parts, class... V>
COSTATE_HD auto call_partial(const Function<Parts...>& partial, const V&... x) {
  return partial(x...);
}

/// Adds the chain rule's term for each of the `arguments`, whose values are x.
template <class N, class First, class... Rest, class... V>
COSTATE_HD void add_terms(N& sum, const PartialList<First, Rest...>& partials, const N* arguments,
                          const V&... x) {
  if (has_slope(*arguments)) sum += arguments->chain(0, call_partial(partials.first, x...));
  if constexpr (sizeof...(Rest) > 0) add_terms(sum, partials.rest, arguments + 1, x...);
}

/// `function` on numbers of one type.
template <class F, class List, class N, class... Rest>
COSTATE_HD N call_lifted(const F& function, [[maybe_unused]] const List& partials, const N& x,
                         const Rest&... rest) {
  if constexpr (!Enriched<N>) {
    return each_lane(ScalarCall<F>{&function}, x, rest...);
  } else if constexpr (requires { x.findings; }) {
    // Not at the bounds, which may lie outside the function's domain.
    return N::of_unknown(call_lifted(function, partials, x.first, rest.first...),
                         call_lifted(function, partials, x.last, rest.last...), x, rest...);
  } else {
    N result(call_lifted(function, partials, x.value, rest.value...));
    if constexpr (!std::is_same_v<List, PartialList<>>) {
      const N arguments[] = {x, rest...};
      add_terms(result, partials, arguments, x.value, rest.value...);
    } else if ((has_slope(x) || ... || has_slope(rest))) {
      // Not a static_assert, since a jvp compiles the stiff methods whether or not it uses them.
      result =
          x * refuse_in_functor(
                  "Function: hvp, and tangents under a stiff method, need its second derivative. "
                  "Write it as Function(f, Function(df, ddf)).");
    }
    return result;
  }
}

}  // namespace detail

/// A function of plain scalars, with its derivative by each argument. A functor can call it on any
/// of its numbers. For second derivatives, each derivative must be a Function too.
template <class F, class Partial, class... Partials>
class Function {
 public:
  COSTATE_HD constexpr Function(F function, Partial partial, Partials... partials)
      : function_(function), partials_(partial, partials...) {}

  template <detail::AnyNumber... Arguments>
  COSTATE_HD auto operator()(const Arguments&... arguments) const {
    static_assert(sizeof...(Arguments) == 1 + sizeof...(Partials),
                  "A Function needs one derivative for each argument: Function(f, df_dx, df_dy)");
    using Common = detail::CommonNumber<Arguments...>;
    using N = std::conditional_t<std::is_integral_v<Common>, double, Common>;
    return detail::call_lifted(function_, partials_, static_cast<N>(arguments)...);
  }

 private:
  F function_;
  detail::PartialList<Partial, Partials...> partials_;
};

}  // namespace costate
