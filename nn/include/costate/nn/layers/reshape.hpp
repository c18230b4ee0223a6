#pragma once

#include <costate/nn/stack/layer_pass.hpp>

#include <utility>

namespace costate {

/// Gives each row another shape, and keeps the order of its values.
class Reshape final {
 public:
  explicit Reshape(Shape shape) : shape_(std::move(shape)) {
    detail::require_shape("Reshape", shape_);
  }

  static bool has_kink() { return false; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    detail::require(size_of(input) == size_of(shape_), "Reshape: ", detail::shape_text(input),
                    " and ", detail::shape_text(shape_), " hold different numbers of values.");
    return shape_;
  }

  void forward(const auto& pass) const {
    pass.for_each(size_of(shape_), detail::SetJet{}, pass.y, pass.x);
  }
  void pull_back(const auto& pass) const {
    pass.for_each(size_of(shape_), detail::SetJet{}, pass.x_bar, pass.y_bar);
  }

 private:
  Shape shape_;
};

}  // namespace costate
