#pragma once

#include <costate/nn/convolution/patch_products.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_pass.hpp>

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
  /// In an OdeBlock, puts t before the input as a further channel, which is padded like the rest.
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

class Conv2dLayer {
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
    const Index fan_in = Index{narrow()} * taps();
    weight_ = add_uniform(parameters, block_name(name, "weight"), weight_shape(config), fan_in,
                          config.seed);
    bias_ =
        add_uniform(parameters, block_name(name, "bias"), {config.outputs}, fan_in, config.seed);
  }

  [[nodiscard]] std::vector<Param> handles() const { return {weight_, bias_}; }

  static bool has_kink() { return false; }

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

  [[nodiscard]] PassNeeds needs(const PassSetting& setting) const {
    require(!config_.timed || setting.has_time, "Conv2d: a timed layer belongs in an OdeBlock.");
    const auto room = [&](int channels, const Shape& target) {
      return patch_room(Index{channels} * taps(), plane(setting, target), setting.packing,
                        setting.on_gpu);
    };
    const Index most =
        std::max(room(depth(), setting.output), room(config_.outputs, setting.input));
    return {
        .plain_scratch = plane_features(setting) + static_cast<int>(std::min<Index>(most, 1 << 28)),
        .derived = weight_.size};
  }

  /// The mirrored window needs the weight with its first two axes exchanged.
  template <class T>
  void prepare(const PassSetting& /*setting*/, const Preparation<T>& values) const {
    const T* from = values.parameters + weight_.offset;
    for (int i = 0; i < wide(); ++i) {
      for (int j = 0; j < narrow(); ++j, from += taps())
        std::copy_n(from, taps(), values.derived + (j * wide() + i) * taps());
    }
  }

  template <class T, class SomeTeam>
  void forward(const LayerPass<T, SomeTeam>& pass) const {
    const MatrixView<const T> weights = matrix(pass, /*forward=*/true);
    spread_time(pass);
    for (int part = 0; part < (pass.has_tangents ? 2 : 1); ++part) {
      multiply_patches(pass.team, pass.y.parts[part].data,
                       part == 0 ? weights : without_time(weights), input_patches(pass, part),
                       room(pass));
    }
    const int length = plane(pass.setting, pass.setting.output);
    pass.team.over(length).template for_each<T>(
        config_.outputs, AddBias{}, Tile<T>{pass.y.parts[0].data, length}, pass.values(bias_));
  }

  template <class T, class SomeTeam>
  void pull_back(const LayerPass<T, SomeTeam>& pass) const {
    MatrixView<const T> weights = matrix(pass, /*forward=*/false);
    weights.data += time_channels() * weights.row_stride;
    weights.rows = config_.inputs;
    for (int part = pass.has_tangents ? 0 : 1; part < 2; ++part)
      multiply_patches(pass.team, pass.x_bar.parts[part].data, weights, bar_patches(pass, part),
                       room(pass));
    if (pass.gradient == nullptr) return;

    spread_time(pass);
    for (int part = 0; part < (pass.has_tangents ? 2 : 1); ++part) add_weight_gradient(pass, part);
    const int length = plane(pass.setting, pass.setting.output);
    const Tile<T> ones{pass.plain_scratch.data, 0};
    fill(pass.team.over(length), ones, 1, 1);
    pass.team.over(length).add_row_sums(
        MatrixView<T>{pass.gradient + bias_.offset, bias_.size, 1, 1, 1},
        Tile<T>{pass.y_bar.parts[1].data, length}, ones);
  }

  // The operations of a team, which nvcc needs to be public.

  struct AddBias {
    template <class T>
    COSTATE_HD void operator()(auto at, Tile<T> planes, const T* bias) const {
      planes[at] += bias[at.feature];
    }
  };

  struct SpreadTime {
    template <class T>
    COSTATE_HD void operator()(int place, T* plane, Tile<T> t, Packing packing, int pixels) const {
      plane[place] = t(0, packing.row_at(place, pixels));
    }
  };

 private:
  [[nodiscard]] int taps() const { return config_.kernel * config_.kernel; }
  [[nodiscard]] int time_channels() const { return config_.timed ? 1 : 0; }
  [[nodiscard]] int depth() const { return time_channels() + config_.inputs; }
  // The first two axes of the weight.
  [[nodiscard]] int wide() const { return config_.transposed ? depth() : config_.outputs; }
  [[nodiscard]] int narrow() const { return config_.transposed ? config_.outputs : depth(); }

  static Extent extent(const Shape& shape) { return {shape[1], shape[2]}; }
  static int plane(const PassSetting& setting, const Shape& shape) {
    return setting.packing.plane(extent(shape).pixels());
  }
  /// The scratch begins with a plane for t, or for ones.
  static int plane_features(const PassSetting& setting) {
    return std::max(plane(setting, setting.input), plane(setting, setting.output)) /
           setting.packing.lanes;
  }
  template <class T, class SomeTeam>
  static T* room(const LayerPass<T, SomeTeam>& pass) {
    return pass.plain_scratch.from(plane_features(pass.setting)).data;
  }

  template <class T, class SomeTeam>
  void spread_time(const LayerPass<T, SomeTeam>& pass) const {
    if (!config_.timed) return;
    pass.team.for_each_index(plane(pass.setting, pass.setting.input), SpreadTime{},
                             pass.plain_scratch.data, pass.t, pass.setting.packing,
                             extent(pass.setting.input).pixels());
  }

  /// What multiplies the patches of the input, or those of the output's cotangent.
  template <class T, class SomeTeam>
  [[nodiscard]] MatrixView<const T> matrix(const LayerPass<T, SomeTeam>& pass, bool forward) const {
    const bool mirrored = forward == config_.transposed;
    const int rows = mirrored ? narrow() : wide();
    return {mirrored ? pass.derived : pass.values(weight_), rows, weight_.size / rows,
            weight_.size / rows, 1};
  }
  /// t has no tangent, so its columns drop out.
  template <class U>
  [[nodiscard]] MatrixView<U> without_time(MatrixView<U> matrix) const {
    matrix.data += time_channels() * taps();
    matrix.columns -= time_channels() * taps();
    return matrix;
  }

  template <class T, class SomeTeam>
  [[nodiscard]] Patches<T> input_patches(const LayerPass<T, SomeTeam>& pass, int part) const {
    return {{config_.kernel, config_.stride, config_.padding, config_.transposed},
            pass.setting.packing,
            extent(pass.setting.input),
            extent(pass.setting.output),
            pass.x.parts[part].data,
            config_.inputs,
            config_.timed && part == 0 ? pass.plain_scratch.data : nullptr};
  }
  template <class T, class SomeTeam>
  [[nodiscard]] Patches<T> bar_patches(const LayerPass<T, SomeTeam>& pass, int part) const {
    return {{config_.kernel, config_.stride, config_.padding, !config_.transposed},
            pass.setting.packing,
            extent(pass.setting.output),
            extent(pass.setting.input),
            pass.y_bar.parts[part].data,
            config_.outputs};
  }

  /// Pairs one part of the input with the other part of the cotangent.
  template <class T, class SomeTeam>
  void add_weight_gradient(const LayerPass<T, SomeTeam>& pass, int part) const {
    const int columns = narrow() * taps();
    MatrixView<T> sums{pass.gradient + weight_.offset, wide(), columns, columns, 1};
    if (!config_.transposed) {
      return add_patch_products(pass.team, part == 0 ? sums : without_time(sums),
                                pass.y_bar.parts[1 - part].data, input_patches(pass, part),
                                room(pass));
    }
    const Patches<T> patches = bar_patches(pass, 1 - part);
    sums.rows = 1;
    if (config_.timed && part == 0)
      add_patch_products(pass.team, sums, pass.plain_scratch.data, patches, room(pass));
    sums.data += time_channels() * columns;
    sums.rows = config_.inputs;
    add_patch_products(pass.team, sums, pass.x.parts[part].data, patches, room(pass));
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
