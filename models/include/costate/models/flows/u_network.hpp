#pragma once

// The network that suits flow matching on images, after Ronneberger, Fischer and Brox, "U-Net:
// convolutional networks for biomedical image segmentation" (2015).

#include <costate/nn/network.hpp>

#include <cstdint>
#include <string>

namespace costate {

/// Makes the dynamics of an image flow's block: pass one to its constructor. Residual blocks of
/// convolutions work on the image, and on copies with half the sides and twice the channels, so
/// that each pixel depends on distant ones. The last layer starts as zero.
struct UNetwork {
  int channels = 16;
  std::uint64_t seed = 0;

  template <class T>
  Network operator()(Parameters<T>& parameters, const std::string& name, const Shape& shape) const {
    detail::require(shape.size() == 3, "UNetwork: it is for images, and not for tables.");
    const Conv2d input = convolution(parameters, name + ".input", shape[0], channels);
    const Network inner = level(parameters, name + ".", {channels, shape[1], shape[2]}, 3);
    const Conv2d output = convolution(parameters, name + ".output", channels, shape[0]);
    for (const Param block : output.handles()) parameters.edit(block).setZero();
    return Network(shape, input, inner, Nonlinearity(Activation::silu), output);
  }

 private:
  /// A `stride` of 2 halves the sides, and one of -2 doubles them.
  template <class T>
  Conv2d convolution(Parameters<T>& parameters, const std::string& name, int inputs, int outputs,
                     int stride = 1) const {
    return Conv2d(parameters, name,
                  {.inputs = inputs,
                   .outputs = outputs,
                   .kernel = stride == 1 ? 3 : 4,
                   .stride = stride == 1 ? 1 : 2,
                   .padding = 1,
                   .transposed = stride < 0,
                   .timed = true,
                   .seed = seed});
  }

  template <class T>
  // NOLINTNEXTLINE(misc-no-recursion): `halvings` bounds it
  Network level(Parameters<T>& parameters, const std::string& name, const Shape& shape,
                int halvings) const {
    const Nonlinearity silu(Activation::silu);
    const int width = shape[0];
    const auto same = [&](const char* part) {
      return convolution(parameters, name + part, width, width);
    };
    const auto halves = [](int side) { return side >= 8 && side % 2 == 0; };
    Network network(shape, Residual{silu, same("before")});
    if (halvings > 0 && halves(shape[1]) && halves(shape[2])) {
      const Conv2d down = convolution(parameters, name + "down", width, 2 * width, 2);
      const Network inner =
          level(parameters, name + "inner.", {2 * width, shape[1] / 2, shape[2] / 2}, halvings - 1);
      const Conv2d up = convolution(parameters, name + "up", 2 * width, width, -2);
      network.add(Residual{silu, down, inner, silu, up});
    } else {
      const Conv2d first = same("middle.0");
      network.add(Residual{silu, first, silu, same("middle.1")});
    }
    return network.add(Residual{silu, same("after")});
  }
};

}  // namespace costate
