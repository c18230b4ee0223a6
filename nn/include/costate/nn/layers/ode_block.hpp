#pragma once

#include <costate/nn/stack/layer_list.hpp>
#include <costate/nn/stack/ode_solve_layer.hpp>
#include <costate/nn/stack/stack_builder.hpp>

#include <utility>

namespace costate {
namespace detail {

template <class List>
class OdeLayer : public LibraryLayer {
 public:
  OdeLayer(List layers, double end_time) : layers_(std::move(layers)), end_time_(end_time) {
    require(is_finite(end_time), "OdeBlock: the end time is ", end_time, ".");
    layers_.summarise(summary_);
    summary_.require_dynamics("OdeBlock");
  }

  [[nodiscard]] const List& layers() const { return layers_; }
  [[nodiscard]] double end_time() const { return end_time_; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    const Shape output = layers_.output_shape(input);
    require(output == input, "OdeBlock: its layers turn ", shape_text(input), " into ",
            shape_text(output), ", but dynamics must keep their shape.");
    return input;
  }

  void summarise(LayerSummary& whole) const {
    whole.handles.insert(whole.handles.end(), summary_.handles.begin(), summary_.handles.end());
    whole.read_context(summary_.context);
    whole.has_ode = true;
    whole.ode_has_kink = whole.ode_has_kink || summary_.has_kink;
  }

  /// Dynamics have refused it by then.
  template <class Builder>
  void add_to([[maybe_unused]] Builder& builder) const {
    if constexpr (Builder::use == Use::model) {
      const StackShape dynamics = plan_stack<typename Builder::HostTeam, Use::dynamics>(
          builder.plan(), layers_, summary_, builder.setting());
      builder.template add<OdeSolveLayer>(dynamics, end_time_, builder.setting().differentiable,
                                          builder.plan());
    }
  }

 private:
  List layers_;
  LayerSummary summary_;
  double end_time_;
};

}  // namespace detail

/// Solves y' = layers(t, y) from its input at t = 0, with the call's Options, and gives y at the
/// end.
template <class... Layers>
class OdeBlock final : public detail::BuiltInLayer<detail::OdeLayer<detail::LayerList<Layers...>>> {
 public:
  explicit OdeBlock(const Layers&... layers)
      : OdeBlock::BuiltInLayer({detail::LayerList<Layers...>(layers...), 1}) {}

  /// A copy that ends at this time, and not at 1.
  [[nodiscard]] OdeBlock until(double end_time) const {
    return OdeBlock(Inner(detail::Access::inner(*this).layers(), end_time));
  }

 private:
  using Inner = detail::OdeLayer<detail::LayerList<Layers...>>;

  explicit OdeBlock(Inner inner) : OdeBlock::BuiltInLayer(std::move(inner)) {}
};

}  // namespace costate
