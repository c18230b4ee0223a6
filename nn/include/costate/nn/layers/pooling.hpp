#pragma once

#include <costate/nn/convolution/patches.hpp>
#include <costate/nn/duals/layer_pass.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_summary.hpp>

namespace costate {

struct AveragePool2dConfig {
  int kernel = 2;
  /// 0 for the same as the kernel.
  int stride = 0;
};

namespace detail {

class AveragePoolLayer : public LibraryLayer {
 public:
  explicit AveragePoolLayer(const AveragePool2dConfig& config)
      : config_{config.kernel, config.stride == 0 ? config.kernel : config.stride} {
    require_width("AveragePool2d", "kernel", config_.kernel);
    require_width("AveragePool2d", "stride", config_.stride);
  }

  [[nodiscard]] const AveragePool2dConfig& config() const { return config_; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    require(input.size() == 3 && std::min(input[1], input[2]) >= config_.kernel,
            "AveragePool2d: it takes [channels, height, width] with sides of at least ",
            config_.kernel, ", but its input is ", shape_text(input), ".");
    const auto extent = [&](int given) { return (given - config_.kernel) / config_.stride + 1; };
    return {input[0], extent(input[1]), extent(input[2])};
  }
  void add_to(auto& builder) const { builder.add_on_duals(*this); }

  void forward(const auto& pass) const {
    pass.for_each(size_of(pass.setting.output), Average{}, pass.y, pass.x, windows(pass.setting));
  }
  void pull_back(const auto& pass) const {
    pass.for_each(size_of(pass.setting.input), Share{}, pass.x_bar, pass.y_bar,
                  windows(pass.setting));
  }

  // The operations of a team, which nvcc needs to be public.

  struct Windows {
    int kernel;
    int stride;
    Extent in;
    Extent out;

    /// The first window that covers a pixel along an axis.
    [[nodiscard]] COSTATE_HD int first_over(int pixel) const {
      return pixel < kernel ? 0 : (pixel - kernel) / stride + 1;
    }
  };

  struct Average {
    COSTATE_HD void operator()(auto at, auto y, auto x, Windows own) const {
      const int line = at.feature / own.out.width;
      const int top = line / own.out.height * own.in.height + line % own.out.height * own.stride;
      const int left = at.feature % own.out.width * own.stride;
      decltype(x[at]) sum(0);
      for (int i = top; i < top + own.kernel; ++i) {
        for (int j = left; j < left + own.kernel; ++j)
          sum += x[at.with_feature(i * own.in.width + j)];
      }
      y.set(at, sum / (own.kernel * own.kernel));
    }
  };

  struct Share {
    COSTATE_HD void operator()(auto at, auto x_bar, auto y_bar, Windows own) const {
      const int top = at.feature / own.in.pixels() * own.out.height;
      const int y = at.feature / own.in.width % own.in.height;
      const int x = at.feature % own.in.width;
      decltype(y_bar[at]) sum(0);
      for (int i = own.first_over(y); i < own.out.height && i * own.stride <= y; ++i) {
        for (int j = own.first_over(x); j < own.out.width && j * own.stride <= x; ++j)
          sum += y_bar[at.with_feature((top + i) * own.out.width + j)];
      }
      x_bar.set(at, sum / (own.kernel * own.kernel));
    }
  };

 private:
  [[nodiscard]] Windows windows(const LayerSetting& setting) const {
    return {config_.kernel,
            config_.stride,
            {setting.input[1], setting.input[2]},
            {setting.output[1], setting.output[2]}};
  }

  AveragePool2dConfig config_;
};

}  // namespace detail

/// The mean of each square window of {channels, height, width}. Pixels that fill no window are left
/// out.
class AveragePool2d final : public detail::BuiltInLayer<detail::AveragePoolLayer> {
 public:
  explicit AveragePool2d(const AveragePool2dConfig& config)
      : BuiltInLayer(detail::AveragePoolLayer(config)) {}
};

}  // namespace costate
