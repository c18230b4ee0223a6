#pragma once

#include <costate/nn/layer.hpp>
#include <costate/nn/layer_kinds.hpp>

#include <cstdint>
#include <vector>

namespace costate {

struct ImageConfig {
  /// {channels, height, width}. Empty if the rows are not images.
  Shape shape = {};
  /// Squeezes the images between blocks, and leaves half of the values behind at each scale.
  bool multiscale = false;
  /// One for each layer: 1, 2 to halve the image, or -2 to double it. Empty for all 1.
  std::vector<int> strides = {};
  /// The margin that keeps the logit of 0 and 1 finite. 0 only centres the pixels.
  double alpha = 1e-6;
  /// Pixels are whole numbers below this, and get uniform noise. 0 if they are reals from 0 to 1.
  int levels = 256;
};

struct FlowConfig {
  int features = 0;
  /// Columns that follow the features in every row. The density is that of the features, given
  /// these.
  int conditions = 0;
  std::vector<int> hidden = {64, 64, 64};
  /// ODE blocks, one after another.
  int blocks = 1;
  LayerType layer_type = LayerType::concatsquash;
  Activation activation = Activation::tanh;
  /// Puts a moving batch norm before the first block and after each.
  bool batch_norm = false;
  /// Each block runs from t = 0, the data's side, to this time.
  double end_time = 1;
  bool train_end_time = false;
  std::uint64_t seed = 0;
  /// With a shape, the layers are convolutions, `hidden` counts channels, and `blocks` is for each
  /// scale.
  ImageConfig image = {};
};

}  // namespace costate
