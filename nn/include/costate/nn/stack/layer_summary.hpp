#pragma once

// Layers as a model lists them, before there is a call. A user's layer is written on dual numbers,
// as docs/writing-layers.md shows. One of the library's derives from LibraryLayer, and has
//
//   Shape output_shape(const Shape& input) const;
//   void add_to(StackBuilder& builder) const;       which adds it to the stack of one call;
//   std::vector<Param> handles() const;             if it has blocks of its own;
//   void summarise(LayerSummary& summary) const;    if there is more to say of it.

#include <costate/nn/layer.hpp>
#include <costate/registry/parameters.hpp>

#include <algorithm>
#include <concepts>
#include <utility>
#include <vector>

namespace costate::detail {

struct LibraryLayer {};

template <class Layer>
concept FromLibrary = std::derived_from<Layer, LibraryLayer>;

template <class Layer>
using InnerOf = std::remove_cvref_t<decltype(Access::inner(std::declval<const Layer&>()))>;

/// Whether it might make the rows of a batch depend on each other.
template <class Layer>
inline constexpr bool may_couple_rows = requires { requires InnerOf<Layer>::may_couple_rows; };

/// What a call must know of some layers before it runs them.
struct LayerSummary {
  /// The blocks that each layer reads. A block of layers counts as its layers.
  std::vector<std::vector<Param>> handles;
  int layers = 0;
  int planar_layers = 0;            // Those that also take the pixel-major layout.
  int context = 0;                  // One more than the last column of the context that is read.
  std::vector<int> length_columns;  // Of the context.
  bool couples_rows = false;
  bool has_ode = false;
  /// Whether the slope of a layer jumps, outside an OdeBlock and inside one. That of a user's layer
  /// which does not say is taken to.
  bool has_kink = false;
  bool ode_has_kink = false;

  template <class Layer>
  void add(const Layer& layer) {
    ++layers;
    if constexpr (requires { layer.handles(); }) handles.push_back(layer.handles());
    if constexpr (!FromLibrary<Layer>) {
      bool kinked = true;
      if constexpr (requires { layer.has_kink(); }) kinked = layer.has_kink();
      has_kink = has_kink || kinked;
    } else if constexpr (requires { layer.summarise(*this); }) {
      layer.summarise(*this);
    }
  }

  void read_context(int end) { context = std::max(context, end); }

  /// Each block once, in the order of the registry.
  [[nodiscard]] std::vector<Param> blocks() const {
    std::vector<Param> all;
    for (const std::vector<Param>& own : handles) {
      for (const Param handle : own) {
        const auto place = std::ranges::lower_bound(all, handle.block, {}, &Param::block);
        if (place == all.end() || place->block != handle.block) all.insert(place, handle);
      }
    }
    return all;
  }

  void require_dynamics(const char* operation) const {
    require(!couples_rows, operation,
            ": each row of a solve takes steps of its own, so dynamics cannot hold a BatchNorm. "
            "Use a GroupNorm or a LayerNorm.");
    require(!has_ode, operation, ": dynamics cannot hold an OdeBlock. Pass its layers.");
  }

  /// Refuses blocks of other Parameters, and shared ones that have state.
  void check_blocks(const Layout& layout, const char* operation) const {
    std::vector<int> readers(layout.blocks.size());
    for (const std::vector<Param>& own : handles) {
      for (const Param handle : own)
        ++readers[static_cast<std::size_t>(layout.at(handle, operation).handle.block)];
    }
    const auto is_state = [&](Param handle) {
      return layout.at(handle, operation).role == Role::state;
    };
    for (const std::vector<Param>& own : handles) {
      if (std::ranges::none_of(own, is_state)) continue;
      for (const Param handle : own) {
        require(readers[static_cast<std::size_t>(handle.block)] == 1, operation, ": '",
                layout.at(handle, operation).name,
                "' belongs to a layer with state, so no other layer can share it.");
      }
    }
  }
};

/// The public face of one of the library's layers.
template <class Inner>
class BuiltInLayer {
 public:
  /// The blocks that it reads, or that the layers inside it do.
  [[nodiscard]] std::vector<Param> handles() const {
    LayerSummary summary;
    summary.add(costate_inner_);
    return summary.blocks();
  }
  [[nodiscard]] Shape output_shape(const Shape& input) const {
    return costate_inner_.output_shape(input);
  }

 protected:
  explicit BuiltInLayer(Inner inner) : costate_inner_(std::move(inner)) {}

 private:
  friend Access;
  Inner costate_inner_;
};

}  // namespace costate::detail
