#pragma once

// Layers whose types are known when compiling, one after another.

#include <costate/nn/stack/layer_summary.hpp>

#include <tuple>

namespace costate::detail {

template <class Layer>
concept HasOutputShape =
    requires(const Layer& layer, const Shape& shape) { Shape(layer.output_shape(shape)); };

/// An optional member that is there, but cannot be called, must not pass for a missing one.
template <class Layer>
concept SoundOptionals =
    (!requires { &Layer::has_kink; } || requires(const Layer& layer) { layer.has_kink(); }) &&
    (!requires { &Layer::handles; } || requires(const Layer& layer) { layer.handles(); }) &&
    (!requires { &Layer::needs; } || requires(const Layer& layer, const LayerSetting& setting) { layer.needs(setting); });

template <class Layer>
constexpr bool require_layer() {
  static_assert(
      FromLibrary<Layer> || SoundOptionals<Layer>,
      "A layer's has_kink(), handles() and needs(setting) must be const member functions");
  static_assert(HasOutputShape<Layer>,
                "A layer needs the const members output_shape, forward and pull_back");
  return true;
}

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
class LayerList : public LibraryLayer {
  static_assert((require_layer<InnerOf<Layers>>() && ...));

 public:
  static constexpr bool may_couple_rows = (detail::may_couple_rows<Layers> || ...);

  explicit LayerList(const Layers&... layers) : layers_(Access::inner(layers)...) {}

  void for_each(const auto& action) const {
    std::apply([&](const auto&... layer) { (action(layer), ...); }, layers_);
  }

  [[nodiscard]] Shape output_shape(Shape shape) const {
    int index = 0;
    for_each([&](const auto& layer) { shape = shape_after(layer, index++, shape); });
    return shape;
  }
  void summarise(LayerSummary& summary) const {
    for_each([&](const auto& layer) { summary.add(layer); });
  }
  void add_to(auto& builder) const {
    for_each([&](const auto& layer) { builder.append(layer); });
  }

 private:
  std::tuple<InnerOf<Layers>...> layers_;
};

}  // namespace costate::detail
