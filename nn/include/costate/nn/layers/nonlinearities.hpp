#pragma once

// Layers that map each value by itself, in rows of any shape: y = phi(x), and y_c = phi'(x) x_c for
// a tangent. After a dense layer, an Activation becomes part of that.

#include <costate/nn/dense/activations.hpp>
#include <costate/nn/protocol.hpp>
#include <costate/nn/stack/layer_summary.hpp>

#include <type_traits>

namespace costate {
namespace detail {

template <class T>
struct PointwiseTiles {
  WithTangents<T> x;
  WithTangents<T> y;
  WithTangents<T> bar;
  Tile<T> memo;
};

struct ActivateEach {
  static constexpr int packs = 2;

  template <class V, class Phi, class T>
  COSTATE_HD void operator()(TileIndex<V> at, Phi phi, const PointwiseTiles<T>& own) const {
    const V x = own.x[0][at];
    const Activated<V> y = phi.apply(x);
    own.y[0][at] = y.value;
    if constexpr (Phi::has_memo) own.memo[at] = y.memo;
    for (int c = 1; c < own.x.count; ++c) own.y[c][at] = phi.derive(x, y).first * own.x[c][at];
  }
};

struct DeactivateEach {
  static constexpr int packs = 2;

  template <class V, class Phi, class T>
  COSTATE_HD void operator()(TileIndex<V> at, Phi phi, const PointwiseTiles<T>& own) const {
    const V x = own.x[0][at];
    const Derivatives<V> slope =
        phi.derive(x, Activated<V>{own.y[0][at], Phi::has_memo ? own.memo[at] : x});
    V x_bar = slope.first * own.bar[0][at];
    for (int c = 1; c < own.x.count; ++c) {
      const V y_bar = own.bar[c][at];
      x_bar = multiply_add(slope.second * y_bar, own.x[c][at], x_bar);
      own.bar[c][at] = slope.first * y_bar;
    }
    own.bar[0][at] = x_bar;
  }
};

template <class Op>
struct ForEachValue {
  template <class Phi, class T>
  COSTATE_HD void operator()(Phi phi, Team auto team, int features,
                             const PointwiseTiles<T>& tiles) const {
    team.template for_each<T>(features, Op{}, phi, tiles);
  }
};

/// Chooses the activation inside the operation, so that one kernel serves them all.
template <class Op>
struct WithActivation {
  COSTATE_HD void operator()(auto at, Activation activation, const auto& tiles) const {
    visit(activation, Chosen{}, at, tiles);
  }

  struct Chosen {
    COSTATE_HD void operator()(auto phi, auto at, const auto& tiles) const { Op{}(at, phi, tiles); }
  };
};

/// `Function` is an Activation, or one of the structs in activations.hpp.
template <class Function>
class Pointwise : public LibraryLayer {
 public:
  Pointwise(Function function, bool kinked) : function_(function), has_kink_(kinked) {}

  [[nodiscard]] Function function() const { return function_; }

  static Shape output_shape(const Shape& input) { return input; }
  void summarise(LayerSummary& summary) const {
    summary.has_kink = summary.has_kink || has_kink_;
    ++summary.planar_layers;
  }
  void add_to(auto& builder) const {
    if constexpr (std::is_same_v<Function, Activation>) {
      if (builder.fuses(function_)) return;
    }
    builder.template add<Layer>(function_, builder.setting());
  }

  template <class T, class SomeTeam>
  class Layer final : public AnyLayer<T, SomeTeam> {
   public:
    Layer(Function function, const PassSetting& setting)
        : function_(function), setting_(setting), features_(setting.features(setting.input)) {
      this->sizes.tape = features_ + (with_function(HasMemo{}) ? features_ / setting.parts() : 0);
    }

    void forward(SomeTeam team, const Frame<T>& frame) const override {
      run<ActivateEach>(team, frame);
    }
    void pull_back(SomeTeam team, const Frame<T>& frame) const override {
      run<DeactivateEach>(team, frame);
    }

   private:
    [[nodiscard]] auto with_function(auto visitor, const auto&... arguments) const {
      if constexpr (std::is_same_v<Function, Activation>) {
        return visit(function_, visitor, arguments...);
      } else {
        return visitor(function_, arguments...);
      }
    }

    template <class Op>
    void run(SomeTeam team, const Frame<T>& frame) const {
      const auto [x, features] = setting_.planes_in(frame.x, setting_.input);
      const PointwiseTiles<T> tiles{x,
                                    {frame.tape.data, x.count, x.lanes},
                                    {frame.bar.data, x.count, x.lanes},
                                    {frame.tape.from(features_).data, x.lanes}};
      if constexpr (std::is_same_v<Function, Activation> && !SomeTeam::has_packs) {
        team.over(x.lanes).template for_each<T>(features, WithActivation<Op>{}, function_, tiles);
      } else {
        with_function(ForEachValue<Op>{}, team.over(x.lanes), features, tiles);
      }
    }

    Function function_;
    PassSetting setting_;
    int features_;
  };

 private:
  Function function_;
  bool has_kink_;
};

}  // namespace detail

/// One of the activations that an Mlp can have: `Nonlinearity(Activation::tanh)`.
class Nonlinearity final : public detail::BuiltInLayer<detail::Pointwise<Activation>> {
 public:
  explicit Nonlinearity(Activation activation)
      : BuiltInLayer({activation, detail::has_kink(activation)}) {}
};

class Sigmoid final : public detail::BuiltInLayer<detail::Pointwise<detail::Logistic>> {
 public:
  Sigmoid() : BuiltInLayer({{}, /*kinked=*/false}) {}
};

/// x where it is positive, and `slope` x elsewhere.
class LeakyRelu final : public detail::BuiltInLayer<detail::Pointwise<detail::Leaky>> {
 public:
  explicit LeakyRelu(double slope = 0.01) : BuiltInLayer({{slope}, /*kinked=*/true}) {
    detail::require(detail::is_finite(slope), "LeakyRelu: the slope is ", slope, ".");
  }
};

}  // namespace costate
