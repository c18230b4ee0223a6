#pragma once

// Layers that are listed at run time. The kind of team and the precision are known only in a call,
// so the library's layers are kept as they are, and told apart by their place in a list of types.
// A user's layer is compiled for every use when it is added.

#include <costate/nn/layers/batch_norm.hpp>
#include <costate/nn/layers/branches.hpp>
#include <costate/nn/layers/conditions.hpp>
#include <costate/nn/layers/conv2d.hpp>
#include <costate/nn/layers/linear.hpp>
#include <costate/nn/layers/nonlinearities.hpp>
#include <costate/nn/layers/norms.hpp>
#include <costate/nn/layers/ode_block.hpp>
#include <costate/nn/layers/pooling.hpp>
#include <costate/nn/layers/recurrent.hpp>
#include <costate/nn/layers/reshape.hpp>
#include <costate/nn/layers/spectral_norm.hpp>
#include <costate/nn/mlp.hpp>
#include <costate/nn/stack/erased_layer.hpp>
#include <costate/nn/stack/model.hpp>

#include <memory>
#include <type_traits>
#include <vector>

namespace costate::detail {

template <class... Types>
struct TypeList {
  template <class Type>
  static constexpr int index_of() {
    int index = 0;
    return ((++index, std::is_same_v<Type, Types>) || ...) ? index - 1 : -1;
  }

  /// Calls `action` with `object` as the type of that index.
  static void visit(int index, const void* object, const auto& action) {
    ((index-- == 0 ? action(*static_cast<const Types*>(object)) : void()), ...);
  }
};

class LayerVector : public LibraryLayer {
 public:
  using Known =
      TypeList<LinearLayer, Conv2dLayer, DenseLayers, Pointwise<Activation>, Pointwise<Logistic>,
               Pointwise<Leaky>, LayerNormLayer, GroupNormLayer, BatchNormLayer, AveragePoolLayer,
               ReshapeLayer, Recurrent<GruCell>, Recurrent<LstmCell>, SpectralLayer<LinearLayer>,
               SpectralLayer<Conv2dLayer>, TimeLayer, ContextLayer, Branch<Sum, LayerVector>,
               Branch<Concatenation, LayerVector>, Branch<Modulation, LayerVector>,
               OdeLayer<LayerVector>, ErasedLayer>;

  static constexpr bool may_couple_rows = true;

  /// With `Kernels`, a user's layer is compiled for GPUs too. Lists are flattened.
  template <bool Kernels, class Layer>
  void push(const Layer& layer) {
    if constexpr (Known::index_of<Layer>() >= 0) {
      const auto own = std::make_shared<const Layer>(layer);
      nodes_.push_back({own, Known::index_of<Layer>(),
                        [](const void* any, const Shape& input) {
                          return static_cast<const Layer*>(any)->output_shape(input);
                        },
                        [](const void* any, LayerSummary& summary) {
                          summary.add(*static_cast<const Layer*>(any));
                        }});
    } else if constexpr (std::is_same_v<Layer, LayerVector>) {
      nodes_.insert(nodes_.end(), layer.nodes_.begin(), layer.nodes_.end());
    } else if constexpr (FromLibrary<Layer>) {
      push_block<Kernels>(layer);
    } else {
      push<Kernels>(ErasedLayer::of<Kernels>(layer));
    }
  }

  /// Calls `action` with each layer as its own type.
  void for_each(const auto& action) const {
    for (const Node& node : nodes_) Known::visit(node.type, node.layer.get(), action);
  }

  [[nodiscard]] int size() const { return static_cast<int>(nodes_.size()); }

  [[nodiscard]] Shape output_shape(Shape shape) const {
    for (int index = 0; const Node& node : nodes_) shape = shape_after(node, index++, shape);
    return shape;
  }
  void summarise(LayerSummary& summary) const {
    for (const Node& node : nodes_) node.add_to_summary(node.layer.get(), summary);
  }
  void add_to(auto& builder) const {
    for_each([&](const auto& layer) { builder.append(layer); });
  }

 private:
  struct Node {
    std::shared_ptr<const void> layer;
    int type;
    Shape (*find_shape)(const void*, const Shape&);
    void (*add_to_summary)(const void*, LayerSummary&);

    [[nodiscard]] Shape output_shape(const Shape& input) const {
      return find_shape(layer.get(), input);
    }
  };

  template <bool Kernels, class List>
  static LayerVector from(const List& layers) {
    LayerVector result;
    result.push<Kernels>(layers);
    return result;
  }

  template <bool Kernels, class... Layers>
  void push_block(const LayerList<Layers...>& list) {
    list.for_each([&](const auto& layer) { push<Kernels>(layer); });
  }
  template <bool Kernels, class List>
  void push_block(const ShapedLayers<List>& model) {
    push<Kernels>(model.layers);
  }
  template <bool Kernels, class Join, class List>
  void push_block(const Branch<Join, List>& branch) {
    push<Kernels>(Branch<Join, LayerVector>(from<Kernels>(branch.layers())));
  }
  template <bool Kernels, class List>
  void push_block(const OdeLayer<List>& block) {
    push<Kernels>(OdeLayer<decltype(from<Kernels>(block.layers()))>(from<Kernels>(block.layers()),
                                                                    block.end_time()));
  }

  std::vector<Node> nodes_;
};

}  // namespace costate::detail
