#pragma once

// Layers that map each value by itself, in rows of any shape.

#include <costate/nn/dense/activations.hpp>
#include <costate/nn/stack/layer_pass.hpp>

#include <type_traits>

namespace costate {
namespace detail {

template <class Phi, class V>
COSTATE_HD Dual<V, 1> activate(Phi phi, const Dual<V, 1>& x) {
  const Activated<V> y = phi.apply(x.value);
  return with_tangent(y.value, phi.derive(x.value, y).first * x.slope[0]);
}

struct ActivateJet {
  template <class V, class Phi, class T>
  COSTATE_HD void operator()(TileIndex<V> at, Phi phi, Jet<T> x, Jet<T> y, Tile<T> memo) const {
    const Dual<V, 1> in = x[at];
    const Activated<V> out = phi.apply(in.value);
    y.set(at, with_tangent(out.value, phi.derive(in.value, out).first * in.slope[0]));
    if (Phi::has_memo && memo.data != nullptr) memo[at] = out.memo;
  }
};

struct DeactivateJet {
  template <class V, class Phi, class T>
  COSTATE_HD void operator()(TileIndex<V> at, Phi phi, Jet<T> x, Tile<T> y, Tile<T> memo,
                             Jet<T> y_bar, Jet<T> x_bar) const {
    const Dual<V, 1> in = x[at];
    const Derivatives<V> slope =
        phi.derive(in.value, Activated<V>{y[at], Phi::has_memo ? memo[at] : in.value});
    x_bar.set(at, y_bar[at] * with_tangent(slope.first, slope.second * in.slope[0]));
  }
};

struct RunActivation {
  COSTATE_CALLS_HOST template <class Phi, class T, class SomeTeam>
  COSTATE_HD void operator()(Phi phi, const LayerPass<T, SomeTeam>& pass, bool backward) const {
    const int features = pass.setting.features(pass.setting.input);
    const Tile<T> memo = pass.setting.differentiable ? pass.plain_tape : Tile<T>{};
    if (!backward) return pass.for_each(features, ActivateJet{}, phi, pass.x, pass.y, memo);
    pass.for_each(features, DeactivateJet{}, phi, pass.x, pass.y.parts[0], memo, pass.y_bar,
                  pass.x_bar);
  }
};

/// `Function` is an Activation, or one of the structs in activations.hpp.
template <class Function>
class Pointwise {
 public:
  static Shape output_shape(const Shape& input) { return input; }
  [[nodiscard]] bool has_kink() const { return has_kink_; }

  [[nodiscard]] PassNeeds needs(const PassSetting& setting) const {
    const bool keeps_memo = setting.differentiable && with_function(HasMemo{});
    return {.plain_tape = keeps_memo ? setting.features(setting.input) : 0};
  }
  void forward(const auto& pass) const { with_function(RunActivation{}, pass, false); }
  void pull_back(const auto& pass) const { with_function(RunActivation{}, pass, true); }

 protected:
  Pointwise(Function function, bool kinked) : function_(function), has_kink_(kinked) {}

 private:
  [[nodiscard]] auto with_function(auto visitor, const auto&... arguments) const {
    if constexpr (std::is_same_v<Function, Activation>) {
      return visit(function_, visitor, arguments...);
    } else {
      return visitor(function_, arguments...);
    }
  }

  Function function_;
  bool has_kink_;
};

}  // namespace detail

/// One of the activations that an Mlp can have: `Nonlinearity(Activation::tanh)`.
class Nonlinearity final : public detail::Pointwise<Activation> {
 public:
  explicit Nonlinearity(Activation activation)
      : Pointwise(activation, detail::has_kink(activation)) {}
};

class Sigmoid final : public detail::Pointwise<detail::Logistic> {
 public:
  Sigmoid() : Pointwise({}, /*kinked=*/false) {}
};

/// x where it is positive, and `slope` x elsewhere.
class LeakyRelu final : public detail::Pointwise<detail::Leaky> {
 public:
  explicit LeakyRelu(double slope = 0.01) : Pointwise({slope}, /*kinked=*/true) {
    detail::require(detail::is_finite(slope), "LeakyRelu: the slope is ", slope, ".");
  }
};

}  // namespace costate
