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

/// x Phi(x), with the normal distribution's Phi (Hendrycks and Gimpel, "Gaussian error linear
/// units", 2016).
struct Gelu {
  static constexpr bool has_memo = true;  // The normal density.
  template <class V>
  COSTATE_HD static Activated<V> apply(V x) {
    const V density = V(0.39894228040143267794) * exp(V(-0.5) * x * x);
    const V tail = density * mills_ratio(fabs(x));
    return {x * where(x < V(0), tail, V(1) - tail), density};
  }
  template <class V>
  COSTATE_HD static Derivatives<V> derive(V x, Activated<V> y) {
    const V share = where(fabs(x) < V(1e-30), V(0.5), y.value / x);
    return {multiply_add(x, y.memo, share), y.memo * V(2) - y.memo * x * x};
  }

 private:
  /// (1 - Phi(x)) / Phi'(x) for x >= 0, as s = 1 / (1 + x / 4) times a polynomial in s - 1/2. Each
  /// is a Chebyshev fit to the precision of its type, as far as the density is not zero in it.
  template <class V>
  COSTATE_HD COSTATE_INLINE static V mills_ratio(V x) {
    const V s = V(1) / multiply_add(x, V(0.25), V(1));
    if constexpr (is_single<V>) {
      return s * polynomial(s - V(0.5), 0.473304771, 0.761885426, 0.970407758, 0.935086072,
                            0.605668456, 0.150984262, -0.141421308, -0.126118927, 0.032287254,
                            0.0385609751);
    } else {
      return s * polynomial(s - V(0.5), 0.47330476582712136, 0.76188545540999009,
                            0.97040955486756224, 0.93508192599735166, 0.60556704925436052,
                            0.15120360680785424, -0.13955672468343404, -0.13081137683985154,
                            0.021391664112300698, 0.074146312538872106, -0.0012246255564576566,
                            -0.045101955846771544, 0.0018393995561020362, 0.030361911988297999,
                            -0.0064451233110014704, -0.020758443884740415, 0.010901080778839995,
                            0.011786748363175385, -0.012400102547681419, -0.0023904615849158228,
                            0.0077396187644311377, -0.0028881186964998858);
    }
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
    case Activation::gelu:
      return visitor(Gelu{}, arguments...);
    case Activation::identity:
      break;
  }
  return visitor(Identity{}, arguments...);
}

}  // namespace costate::detail
