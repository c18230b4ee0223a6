#pragma once

#include <costate/models/detail/layer_list.hpp>
#include <costate/models/detail/ode_stage.hpp>

#include <memory>
#include <utility>
#include <vector>

namespace costate {

/// Solves y' = layers(t, y) from its input at t = 0, with the call's Options, and gives y at the
/// end.
template <class... Layers>
class OdeBlock {
  static_assert(!(detail::couples_rows<Layers> || ...),
                "The rows of an OdeBlock take steps of their own, so it cannot hold a BatchNorm");
  static_assert(!(detail::solves_ode<Layers> || ...), "An OdeBlock cannot hold another");

 public:
  explicit OdeBlock(Layers... layers) : layers_(std::move(layers)...) {}

  /// A copy that ends at this time, and not at 1.
  [[nodiscard]] OdeBlock until(double end_time) const {
    detail::require(detail::is_finite(end_time), "OdeBlock: the end time is ", end_time, ".");
    OdeBlock result = *this;
    result.end_time_ = end_time;
    return result;
  }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    const Shape output = layers_.output_shape(input);
    detail::require(output == input, "OdeBlock: its layers turn ", detail::shape_text(input),
                    " into ", detail::shape_text(output), ", but dynamics must keep their shape.");
    return input;
  }

  // The rest is for the library's own use.

  static constexpr bool solves_ode = true;

  [[nodiscard]] bool has_kink() const { return layers_.has_kink(/*in_ode=*/false); }

  [[nodiscard]] std::vector<std::vector<Param>> handles_by_layer() const {
    return layers_.handles_by_layer();
  }

  template <class T, class SomeTeam>
  [[nodiscard]] std::shared_ptr<detail::Stage<T, SomeTeam>> stage(
      const LayerSetting& setting) const {
    LayerSetting inner = setting;
    inner.has_time = true;
    return std::make_shared<detail::OdeStage<T, SomeTeam>>(
        setting, layers_.template stack<T, SomeTeam>(inner, setting.differentiable ? 2 : 1),
        end_time_);
  }

 private:
  detail::LayerList<Layers...> layers_;
  double end_time_ = 1;
};

}  // namespace costate
