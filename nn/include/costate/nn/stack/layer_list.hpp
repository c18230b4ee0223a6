#pragma once

// Layers of any types, one after another.

#include <costate/nn/stack/stack.hpp>

#include <tuple>
#include <utility>
#include <vector>

namespace costate::detail {

template <class Layer>
inline constexpr bool couples_rows = requires { requires InnerOf<Layer>::couples_rows; };

template <class Layer>
inline constexpr bool solves_ode = requires { requires InnerOf<Layer>::solves_ode; };

template <class Layer>
concept HasOutputShape =
    requires(const Layer& layer, const Shape& shape) { Shape(layer.output_shape(shape)); };

/// An optional member that is there, but cannot be called, must not pass for a missing one.
template <class Layer>
concept SoundOptionals =
    (!requires { &Layer::has_kink; } || requires(const Layer& layer) { layer.has_kink(); }) &&
    (!requires { &Layer::handles; } || requires(const Layer& layer) { layer.handles(); }) &&
    (!requires { &Layer::needs; } || requires(const Layer& layer, const PassSetting& setting) { layer.needs(setting); });

/// What a call must know of some layers before it runs them.
struct LayerSummary {
  /// The blocks that each layer reads. An OdeBlock counts as its layers.
  std::vector<std::vector<Param>> handles;
  bool has_ode = false;
  /// Whether the slope of a layer jumps, outside an OdeBlock and inside one. That of a layer which
  /// does not say is taken to.
  bool has_kink = false;
  bool ode_has_kink = false;

  template <class Layer>
  void add(const Layer& layer) {
    if constexpr (solves_ode<Layer>) {
      const LayerSummary inner = layer.summary();
      handles.insert(handles.end(), inner.handles.begin(), inner.handles.end());
      has_ode = true;
      ode_has_kink = ode_has_kink || inner.has_kink;
    } else {
      if constexpr (requires { layer.handles(); }) handles.push_back(layer.handles());
      bool kinked = true;
      if constexpr (requires { layer.has_kink(); }) kinked = layer.has_kink();
      has_kink = has_kink || kinked;
    }
  }
};

/// The layer's output shape. An error names the layer by its `index`.
template <class Layer>
Shape shape_after(const Layer& layer, int index, const Shape& input) {
  try {
    Shape output = layer.output_shape(input);
    require_shape("its output", output);
    return output;
  } catch (const UsageError& error) {
    throw UsageError(message("layer ", index, ": ", error.what()));
  }
}

template <class... Layers>
class LayerList {
  static_assert(
      (SoundOptionals<Layers> && ...),
      "A layer's has_kink(), handles() and needs(setting) must be const member functions");
  static_assert((HasOutputShape<Layers> && ...),
                "A layer needs the const members output_shape, forward and pull_back. To nest a "
                "Sequential, list its layers");

 public:
  explicit LayerList(const Layers&... layers) : layers_(Access::inner(layers)...) {}

  [[nodiscard]] Shape output_shape(Shape shape) const {
    int index = 0;
    std::apply([&](const auto&... layer) { ((shape = shape_after(layer, index++, shape)), ...); },
               layers_);
    return shape;
  }

  [[nodiscard]] LayerSummary summary() const {
    LayerSummary result;
    std::apply([&](const auto&... layer) { (result.add(layer), ...); }, layers_);
    return result;
  }

  template <class T, class SomeTeam>
  [[nodiscard]] Stack<T, SomeTeam> stack(const PassSetting& first, int parts) const {
    Stack<T, SomeTeam> result(first, parts);
    std::apply([&](const auto&... layer) { (result.append(layer), ...); }, layers_);
    return result;
  }

 private:
  std::tuple<InnerOf<Layers>...> layers_;
};

}  // namespace costate::detail
