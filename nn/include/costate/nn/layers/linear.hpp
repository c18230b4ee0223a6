#pragma once

#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_pass.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate {

struct LinearConfig {
  int inputs = 0;
  int outputs = 0;
  /// In an OdeBlock, puts t before the inputs.
  bool timed = false;
  std::uint64_t seed = 0;
};

namespace detail {

class LinearLayer {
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

  static bool has_kink() { return false; }

  [[nodiscard]] Shape output_shape(Shape shape) const {
    require(shape.back() == config_.inputs, "Linear: it takes ", config_.inputs,
            " values along the last axis, but its input is ", shape_text(shape), ".");
    shape.back() = config_.outputs;
    return shape;
  }

  static int output_axis() { return 0; }

  [[nodiscard]] PassNeeds needs(const PassSetting& setting) const {
    require(!config_.timed || setting.has_time, "Linear: a timed layer belongs in an OdeBlock.");
    return {};
  }

  template <class T, class SomeTeam>
  void forward(const LayerPass<T, SomeTeam>& pass) const {
    for (int i = 0; i < size_of(pass.setting.input) / config_.inputs; ++i) {
      const Jet<T> y = pass.y.from(i * config_.outputs);
      pass.multiply(y, weights(), pass.x.from(i * config_.inputs));
      pass.for_each(config_.outputs, Shift{}, y.parts[0], pass.values(bias_),
                    time_column(config_.timed ? pass.parameters : nullptr), pass.t);
    }
  }

  template <class T, class SomeTeam>
  void pull_back(const LayerPass<T, SomeTeam>& pass) const {
    for (int i = 0; i < size_of(pass.setting.input) / config_.inputs; ++i) {
      const Jet<T> y_bar = pass.y_bar.from(i * config_.outputs);
      pass.pull_back_product(pass.x_bar.from(i * config_.inputs), weights(),
                             pass.x.from(i * config_.inputs), y_bar);
      pass.add_to_gradient(bias_, y_bar);
      if (config_.timed && pass.gradient != nullptr)
        pass.team.add_row_sums(time_column(pass.gradient), y_bar.parts[1], pass.t);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  struct Shift {
    template <class T>
    COSTATE_HD void operator()(auto at, Tile<T> y, const T* bias, MatrixView<const T> slopes,
                               Tile<T> t) const {
      y[at] += bias[at.feature];
      if (slopes.data != nullptr) y[at] += slopes(at.feature, 0) * t[at];
    }
  };

 private:
  [[nodiscard]] int columns() const { return config_.inputs + (config_.timed ? 1 : 0); }
  [[nodiscard]] MatrixPlace weights() const {
    return {weight_.offset + columns() - config_.inputs, config_.outputs, config_.inputs,
            columns()};
  }
  template <class U>
  [[nodiscard]] MatrixView<U> time_column(U* base) const {
    return {base != nullptr ? base + weight_.offset : nullptr, config_.outputs, 1, columns(), 1};
  }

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
