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
    for_each([&](const auto& layer) {
      try {
        shape = layer.output_shape(shape);
        require_shape("its output", shape);
      } catch (const UsageError& error) {
        throw UsageError(message("layer ", index, ": ", error.what()));
      }
      ++index;
    });
    return shape;
  }

  /// The blocks that each layer reads. An OdeBlock counts as its layers.
  [[nodiscard]] std::vector<std::vector<Param>> handles_by_layer() const {
    std::vector<std::vector<Param>> all;
    for_each([&](const auto& layer) {
      if constexpr (requires { layer.handles_by_layer(); }) {
        for (std::vector<Param>& inner : layer.handles_by_layer()) all.push_back(std::move(inner));
      } else if constexpr (requires { layer.handles(); }) {
        all.push_back(layer.handles());
      }
    });
    return all;
  }

  /// Whether the slope of a layer jumps, or with `in_ode`, that of one inside an OdeBlock. That of
  /// a layer which does not say is taken to.
  [[nodiscard]] bool has_kink(bool in_ode) const {
    bool found = false;
    for_each([&]<class Layer>([[maybe_unused]] const Layer& layer) {
      bool kinked = true;
      if constexpr (requires { layer.has_kink(); }) kinked = layer.has_kink();
      found = found || (in_ode == solves_ode<Layer> && kinked);
    });
    return found;
  }

  template <class T, class SomeTeam>
  [[nodiscard]] Stack<T, SomeTeam> stack(const PassSetting& first, int parts) const {
    Stack<T, SomeTeam> result(first, parts);
    for_each([&](const auto& layer) { result.append(layer); });
    return result;
  }

 private:
  template <class Visitor>
  void for_each(const Visitor& visitor) const {
    std::apply([&](const auto&... layer) { (visitor(layer), ...); }, layers_);
  }

  std::tuple<InnerOf<Layers>...> layers_;
};

}  // namespace costate::detail
