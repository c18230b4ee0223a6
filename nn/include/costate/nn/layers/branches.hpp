#pragma once

// Layers that run some others on their input, and join the result b with that input x.

#include <costate/nn/stack/branch_layer.hpp>
#include <costate/nn/stack/layer_list.hpp>

#include <utility>

namespace costate {
namespace detail {

template <class Join, class List>
class Branch : public LibraryLayer {
 public:
  static constexpr bool may_couple_rows = List::may_couple_rows;

  explicit Branch(List layers) : layers_(std::move(layers)) {}

  [[nodiscard]] const List& layers() const { return layers_; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    try {
      return Join::output_shape(input, layers_.output_shape(input));
    } catch (const UsageError& error) {
      throw UsageError(message(Join::name, ": ", error.what()));
    }
  }
  void summarise(LayerSummary& summary) const { layers_.summarise(summary); }

  void add_to(auto& builder) const {
    const PassSetting& setting = builder.setting();
    builder.template add<Joined<Join>::template Layer>(builder.inner(layers_, setting), setting,
                                                       layers_.output_shape(setting.input));
  }

 private:
  List layers_;
};

template <class Join, class... Layers>
class BranchOf : public BuiltInLayer<Branch<Join, LayerList<Layers...>>> {
 protected:
  explicit BranchOf(const Layers&... layers)
      : BranchOf::BuiltInLayer(
            Branch<Join, LayerList<Layers...>>(LayerList<Layers...>(layers...))) {}
};

}  // namespace detail

/// x + layers(x).
template <class... Layers>
class Residual final : public detail::BranchOf<detail::Sum, Layers...> {
 public:
  explicit Residual(const Layers&... layers) : Residual::BranchOf(layers...) {}
};

/// x followed by layers(x), along the first axis. A vector becomes constant channels of an image.
template <class... Layers>
class Concat final : public detail::BranchOf<detail::Concatenation, Layers...> {
 public:
  explicit Concat(const Layers&... layers) : Concat::BranchOf(layers...) {}
};

/// x (1 + s) + b, where layers(x) is an s for each index along the first axis, and then a b for
/// each (Perez et al., "FiLM", 2018).
template <class... Layers>
class ScaleShift final : public detail::BranchOf<detail::Modulation, Layers...> {
 public:
  explicit ScaleShift(const Layers&... layers) : ScaleShift::BranchOf(layers...) {}
};

// Without these, a block around one of its own kind would only be a copy of that.
template <class... Layers>
explicit Residual(const Residual<Layers...>&) -> Residual<Residual<Layers...>>;
template <class... Layers>
explicit Concat(const Concat<Layers...>&) -> Concat<Concat<Layers...>>;
template <class... Layers>
explicit ScaleShift(const ScaleShift<Layers...>&) -> ScaleShift<ScaleShift<Layers...>>;

}  // namespace costate
