#pragma once

// A layer carries tangents, so pulling it back needs an activation's second derivative as well as
// its first. Both come from the argument, the value and at most one number kept from the forward
// pass, without another exponential.

#include <costate/math.hpp>
#include <costate/nn/layer_kinds.hpp>

namespace costate::detail {

template <class V>
struct Activated {
  V value;
  V memo;
};

template <class V>
struct Derivatives {
  V first;
  V second;
};

struct Identity {
  static constexpr bool has_memo = false;
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    return {x, x};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V /*x*/, Activated<V> /*y*/) {
    return {V(1), V(0)};
  }
};

struct Tanh {
  static constexpr bool has_memo = false;
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    return {tanh(x), x};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V /*x*/, Activated<V> y) {
    const V first = V(1) - y.value * y.value;
    return {first, V(-2) * y.value * first};
  }
};

struct Softplus {
  static constexpr bool has_memo = true;  // sigmoid(x)
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    const V small = exp(-fabs(x));
    return {where(x < V(0), V(0), x) + log1p_unit(small),
            where(x < V(0), small, V(1)) / (V(1) + small)};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V /*x*/, Activated<V> y) {
    return {y.memo, y.memo * (V(1) - y.memo)};
  }
};

struct Silu {
  static constexpr bool has_memo = true;  // sigmoid(x)
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    const V gate = sigmoid(x);
    return {x * gate, gate};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V x, Activated<V> y) {
    const V rest = V(1) - y.memo;
    return {y.memo + y.value * rest, y.memo * rest * (V(2) + x * (rest - y.memo))};
  }
};

struct Elu {
  static constexpr bool has_memo = false;
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    return {where(x > V(0), x, expm1(x)), x};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V /*x*/, Activated<V> y) {
    const V exponential = y.value + V(1);
    return {where(y.value > V(0), V(1), exponential), where(y.value > V(0), V(0), exponential)};
  }
};

struct Relu {
  static constexpr bool has_memo = false;
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    return {where(x < V(0), V(0), x), x};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V /*x*/, Activated<V> y) {
    return {where(y.value > V(0), V(1), V(0)), V(0)};
  }
};

// These two are layers only, and no Activation.

struct Logistic {
  static constexpr bool has_memo = false;
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    return {sigmoid(x), x};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V /*x*/, Activated<V> y) {
    const V first = y.value * (V(1) - y.value);
    return {first, first * (V(1) - V(2) * y.value)};
  }
};

struct Leaky {
  static constexpr bool has_memo = false;
  double slope;

  template <class V>
  [[nodiscard]] COSTATE_HD Activated<V> apply(V x) const {
    return {where(x > V(0), x, V(slope) * x), x};
  }
  template <class V>
  [[nodiscard]] COSTATE_HD Derivatives<V> derive(V x, Activated<V> /*y*/) const {
    return {where(x > V(0), V(1), V(slope)), V(0)};
  }
};

struct HasMemo {
  template <class Phi>
  COSTATE_HD bool operator()(Phi /*phi*/) const {
    return Phi::has_memo;
  }
};

/// Returns `visitor(Tanh{}, arguments...)`, or the like for whichever `activation` names.
template <class Visitor, class... Arguments>
COSTATE_HD auto visit(Activation activation, Visitor visitor, const Arguments&... arguments) {
  switch (activation) {
    case Activation::tanh:
      return visitor(Tanh{}, arguments...);
    case Activation::softplus:
      return visitor(Softplus{}, arguments...);
    case Activation::silu:
      return visitor(Silu{}, arguments...);
    case Activation::elu:
      return visitor(Elu{}, arguments...);
    case Activation::relu:
      return visitor(Relu{}, arguments...);
    case Activation::identity:
      break;
  }
  return visitor(Identity{}, arguments...);
}

}  // namespace costate::detail
