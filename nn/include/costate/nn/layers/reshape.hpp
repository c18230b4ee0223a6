#pragma once

#include <costate/nn/stack/layer_summary.hpp>

#include <utility>

namespace costate {
namespace detail {

struct ReshapeLayer : LibraryLayer {
  Shape shape;

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    require(size_of(input) == size_of(shape), "Reshape: ", shape_text(input), " and ",
            shape_text(shape), " hold different numbers of values.");
    return shape;
  }
  /// No value moves.
  static void add_to(const auto& /*builder*/) {}
};

}  // namespace detail

/// Gives each row another shape, and keeps the order of its values.
class Reshape final : public detail::BuiltInLayer<detail::ReshapeLayer> {
 public:
  explicit Reshape(Shape shape) : BuiltInLayer({{}, std::move(shape)}) {
    detail::require_shape("Reshape", detail::Access::inner(*this).shape);
  }
};

}  // namespace costate
