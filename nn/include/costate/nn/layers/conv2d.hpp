#pragma once

#include <costate/nn/convolution/convolution_layer.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_summary.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate {

struct Conv2dConfig {
  /// Channels.
  int inputs = 0;
  int outputs = 0;
  int kernel = 3;
  int stride = 1;
  /// Zeros on each side.
  int padding = 0;
  /// PyTorch's ConvTranspose2d, in which a stride enlarges the image.
  bool transposed = false;
  /// In dynamics, puts t before the input as a further channel, which is padded like the rest.
  bool timed = false;
  std::uint64_t seed = 0;
};

namespace detail {

inline std::vector<Index> weight_shape(const Conv2dConfig& config) {
  std::vector<Index> shape{config.outputs, config.inputs + (config.timed ? 1 : 0), config.kernel,
                           config.kernel};
  if (config.transposed) std::swap(shape[0], shape[1]);
  return shape;
}

class Conv2dLayer : public LibraryLayer {
 public:
  template <class T>
  Conv2dLayer(Parameters<T>& parameters, const std::string& name, const Conv2dConfig& config)
      : config_(config) {
    require_width("Conv2d", "inputs", config.inputs);
    require_width("Conv2d", "outputs", config.outputs);
    constexpr int most = Window::largest_kernel;
    require(config.kernel >= 1 && config.kernel <= most && config.stride >= 1 &&
                config.stride <= most && config.padding >= 0 && config.padding <= most,
            "Conv2d: kernel, stride and padding are ", config.kernel, ", ", config.stride, " and ",
            config.padding, ". Each can be up to ", most, ", and only padding can be 0.");
    const Index fan_in = Index{shape().narrow()} * shape().taps();
    weight_ = add_uniform(parameters, block_name(name, "weight"), weight_shape(config), fan_in,
                          config.seed);
    bias_ =
        add_uniform(parameters, block_name(name, "bias"), {config.outputs}, fan_in, config.seed);
  }

  [[nodiscard]] std::vector<Param> handles() const { return {weight_, bias_}; }

  [[nodiscard]] const Conv2dConfig& config() const { return config_; }

  static void summarise(LayerSummary& summary) { ++summary.planar_layers; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    require(input.size() == 3 && input[0] == config_.inputs, "Conv2d: it takes [", config_.inputs,
            ", height, width], but its input is ", shape_text(input), ".");
    const auto extent = [&](int given) {
      const int spare = config_.kernel - 2 * config_.padding;
      if (config_.transposed) return (given - 1) * config_.stride + spare;
      return given < spare ? 0 : (given - spare) / config_.stride + 1;
    };
    Shape output{config_.outputs, extent(input[1]), extent(input[2])};
    require(output[1] > 0 && output[2] > 0, "Conv2d: no pixel is left of ", shape_text(input), ".");
    return output;
  }

  /// The axis of the weight that counts outputs.
  [[nodiscard]] int output_axis() const { return config_.transposed ? 1 : 0; }

  template <class Builder>
  void add_to(Builder& builder) const {
    if (config_.timed) builder.read_time("Conv2d", {time_weights()});
    builder.template add<ConvolutionLayer>(shape(), builder.setting(), builder.plan(),
                                           Builder::perturbed);
  }

 private:
  [[nodiscard]] ConvolutionShape shape() const {
    return {config_.inputs,
            config_.outputs,
            {config_.kernel, config_.stride, config_.padding, config_.transposed},
            config_.timed,
            weight_,
            bias_};
  }

  /// t reaches a pixel of the output through all taps.
  [[nodiscard]] TimeWeights time_weights() const {
    const int taps = shape().taps();
    return {weight_.offset, config_.outputs, config_.transposed ? taps : shape().depth() * taps,
            taps};
  }

  Conv2dConfig config_;
  Param weight_;
  Param bias_;
};

}  // namespace detail

/// A convolution of {channels, height, width}, with PyTorch's `NAME.weight` and `NAME.bias`.
class Conv2d final : public detail::BuiltInLayer<detail::Conv2dLayer> {
 public:
  template <class T>
  Conv2d(Parameters<T>& parameters, const std::string& name, const Conv2dConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

}  // namespace costate
