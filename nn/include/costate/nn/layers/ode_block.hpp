#pragma once

#include <costate/nn/stack/layer_list.hpp>
#include <costate/nn/stack/ode_solve_layer.hpp>

#include <memory>

namespace costate {

namespace detail {

template <class... Layers>
class OdeLayer {
  static_assert(!(couples_rows<Layers> || ...),
                "The rows of an OdeBlock take steps of their own, so it cannot hold a BatchNorm");
  static_assert(!(detail::solves_ode<Layers> || ...), "An OdeBlock cannot hold another");

 public:
  explicit OdeLayer(const Layers&... layers) : layers_(layers...) {}

  void end_at(double time) {
    require(is_finite(time), "OdeBlock: the end time is ", time, ".");
    end_time_ = time;
  }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    const Shape output = layers_.output_shape(input);
    require(output == input, "OdeBlock: its layers turn ", shape_text(input), " into ",
            shape_text(output), ", but dynamics must keep their shape.");
    return input;
  }

  static constexpr bool solves_ode = true;

  [[nodiscard]] LayerSummary summary() const { return layers_.summary(); }

  template <class T, class SomeTeam>
  [[nodiscard]] std::unique_ptr<AnyLayer<T, SomeTeam>> as_any_layer(
      const PassSetting& setting) const {
    PassSetting inner = setting;
    inner.has_time = true;
    return std::make_unique<OdeSolveLayer<T, SomeTeam>>(
        setting, layers_.template stack<T, SomeTeam>(inner, setting.differentiable ? 2 : 1),
        end_time_);
  }

 private:
  LayerList<Layers...> layers_;
  double end_time_ = 1;
};

}  // namespace detail

/// Solves y' = layers(t, y) from its input at t = 0, with the call's Options, and gives y at the
/// end.
template <class... Layers>
class OdeBlock final {
 public:
  explicit OdeBlock(const Layers&... layers) : costate_inner_(layers...) {}

  /// A copy that ends at this time, and not at 1.
  [[nodiscard]] OdeBlock until(double end_time) const {
    OdeBlock result = *this;
    result.costate_inner_.end_at(end_time);
    return result;
  }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    return costate_inner_.output_shape(input);
  }

 private:
  friend detail::Access;
  detail::OdeLayer<Layers...> costate_inner_;
};

}  // namespace costate
