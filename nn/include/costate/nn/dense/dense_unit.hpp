#pragma once

// One unit of a dense layer, which maps a value x and its tangents x_c together. Every layer type
// is a case of
//
//   z = W x,       p   = (z + b) g + w t,     y   = phi(p),       g = sigmoid(u t + v),
//   z_c = W x_c,   p_c = z_c g,               y_c = phi'(p) p_c,
//
// with g = 1 if the layer has no gate and w = 0 if it has no shift. The tangents give a flow its
// Jacobian trace in the forward pass, so one ordinary pull-back differentiates the trace too.

#include <costate/nn/dense/activations.hpp>

namespace costate::detail {

/// b, w, u and v, or a row's terms of their gradient.
template <class V>
struct UnitValues {
  V bias;
  V shift;
  V gate_weight;
  V gate_bias;
};

template <class V>
COSTATE_HD COSTATE_INLINE V unit_gate(const V& weight, const V& bias, const V& t) {
  return sigmoid(weight * t + bias);
}

template <class V>
struct UnitArgument {
  V gate;
  V biased;  // z + b
  V p;
};

template <class V>
COSTATE_HD COSTATE_INLINE UnitArgument<V> unit_argument(const V& z, const V& gate, const V& bias,
                                                        const V& shift, const V& t) {
  const V biased = z + bias;
  return {gate, biased, biased * gate + shift * t};
}

/// The cotangents of z, of p, and of the gate's argument.
template <class V>
struct UnitCotangents {
  V z;
  V p;
  V logit;
};

/// `tangents` is the sum of ybar_c z_c.
template <class V>
COSTATE_HD COSTATE_INLINE UnitCotangents<V> unit_cotangents(const UnitArgument<V>& in,
                                                            const Derivatives<V>& phi,
                                                            const V& y_bar, const V& tangents) {
  const V p_bar = phi.first * y_bar + phi.second * in.gate * tangents;
  const V gate_bar = p_bar * in.biased + phi.first * tangents;
  return {in.gate * p_bar, p_bar, gate_bar * in.gate * (V(1) - in.gate)};
}

}  // namespace costate::detail
