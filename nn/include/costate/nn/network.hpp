#pragma once

#include <costate/nn/sequential.hpp>
#include <costate/nn/stack/layer_vector.hpp>

#include <utility>

namespace costate {

/// Layers one after another, put together at run time. It serves wherever a Sequential does. It
/// holds handles and no values, so copies share their weights.
class Network : public detail::ModelBase<detail::LayerVector> {
 public:
  /// `input` is the shape of one row. Leave out the last template argument, here and below.
  template <class... Layers, bool Kernels = detail::HasKernels<Layers...>>
  explicit Network(Shape input, const Layers&... layers)
      : ModelBase({"Network", std::move(input), {}}) {
    (add<Layers, Kernels>(layers), ...);
  }

  template <class... Layers, bool Kernels = detail::HasKernels<Layers...>>
  // NOLINTNEXTLINE(*-explicit-*)
  Network(const Sequential<Layers...>& model) : Network(model.input_shape()) {
    add<Sequential<Layers...>, Kernels>(model);
  }

  /// Puts a layer at the end. If that does not accept the shape there, it throws and adds nothing.
  template <class Layer, bool Kernels = detail::HasKernels<Layer>>
  Network& add(const Layer& layer) {
    static_assert(detail::require_layer<detail::InnerOf<Layer>>());
    auto& own = detail::Access::inner(*this);
    Shape output = detail::shape_after(detail::Access::inner(layer), own.layers.size(), own.output);
    detail::LayerVector added;
    added.push<Kernels>(detail::Access::inner(layer));
    own.layers.push<Kernels>(added);
    own.output = std::move(output);
    added.summarise(own.summary);
    own.blocks = own.summary.blocks();
    return *this;
  }
};

}  // namespace costate
