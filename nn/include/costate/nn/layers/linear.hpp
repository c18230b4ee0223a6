#pragma once

#include <costate/nn/dense/dense_layer.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_summary.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate {

struct LinearConfig {
  int inputs = 0;
  int outputs = 0;
  /// In dynamics, puts t before the inputs.
  bool timed = false;
  std::uint64_t seed = 0;
};

namespace detail {

class LinearLayer : public LibraryLayer {
 public:
  template <class T>
  LinearLayer(Parameters<T>& parameters, const std::string& name, const LinearConfig& config)
      : config_(config) {
    require_width("Linear", "inputs", config.inputs);
    require_width("Linear", "outputs", config.outputs);
    weight_ = add_uniform(parameters, block_name(name, "weight"), {config.outputs, columns()},
                          columns(), config.seed);
    bias_ =
        add_uniform(parameters, block_name(name, "bias"), {config.outputs}, columns(), config.seed);
  }

  [[nodiscard]] std::vector<Param> handles() const { return {weight_, bias_}; }
  [[nodiscard]] const LinearConfig& config() const { return config_; }

  [[nodiscard]] Shape output_shape(Shape shape) const {
    require(shape.back() == config_.inputs, "Linear: it takes ", config_.inputs,
            " values along the last axis, but its input is ", shape_text(shape), ".");
    shape.back() = config_.outputs;
    return shape;
  }

  static int output_axis() { return 0; }

  void add_to(auto& builder) const {
    builder.add_dense("Linear", {.inputs = config_.inputs,
                                 .outputs = config_.outputs,
                                 .weight = weight_.offset + columns() - config_.inputs,
                                 .weight_stride = columns(),
                                 .bias = bias_.offset,
                                 .shift = config_.timed ? weight_.offset : DenseShape::absent,
                                 .shift_stride = columns()});
  }

 private:
  [[nodiscard]] int columns() const { return config_.inputs + (config_.timed ? 1 : 0); }

  LinearConfig config_;
  Param weight_;
  Param bias_;
};

}  // namespace detail

/// W x + b along the last axis, with PyTorch's `NAME.weight` and `NAME.bias`.
class Linear final : public detail::BuiltInLayer<detail::LinearLayer> {
 public:
  template <class T>
  Linear(Parameters<T>& parameters, const std::string& name, const LinearConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

}  // namespace costate
