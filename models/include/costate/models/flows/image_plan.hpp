#pragma once

// The blocks of an image flow: FFJORD's model (Grathwohl et al., 2019), whose scales are those of
// Dinh, Sohl-Dickstein and Bengio, "Density estimation using Real NVP" (2017).

#include <costate/models/flows/flow_config.hpp>
#include <costate/nn/network.hpp>

#include <string>
#include <vector>

namespace costate::detail {

/// A block acts on the first features of a row. Those after them were left behind by earlier
/// scales.
struct ImageBlock {
  std::string name;
  Shape shape;
  bool follows_squeeze = false;
};

inline void check_image(const FlowConfig& flow) {
  const ImageConfig& image = flow.image;
  const Shape& shape = image.shape;
  require(shape.size() == 3 && std::ranges::min(shape) >= 1 &&
              1.0 * shape[0] * shape[1] * shape[2] <= 1 << 22,
          "Flow: the image's shape is ", shape_text(shape),
          "; give channels, height and width, with at most 2^22 values.");
  require(flow.features == 0 || flow.features == size_of(shape), "Flow: a row has ", flow.features,
          " features, but an image of ", shape_text(shape), " has ", size_of(shape), ".");
  require(flow.conditions == 0 && !flow.batch_norm,
          "Flow: an image flow has neither conditions nor batch norm.");
  require(flow.layer_type == LayerType::plain || flow.layer_type == LayerType::concat,
          "Flow: an image flow's layer type is concat or plain, not ", name_of(flow.layer_type),
          ".");
  require(is_finite(image.alpha) && image.alpha >= 0 && image.alpha < 0.5, "Flow: alpha is ",
          image.alpha, "; it must be from 0 to below 0.5.");
  require(image.levels == 0 || image.levels >= 2, "Flow: levels is ", image.levels,
          "; it must be 0, or at least 2.");
  require(image.strides.empty() || image.strides.size() == flow.hidden.size() + 1,
          "Flow: there are ", image.strides.size(), " strides for ", flow.hidden.size() + 1,
          " layers.");
  for (const int stride : image.strides)
    require(stride == 1 || stride == 2 || stride == -2, "Flow: a stride is ", stride,
            "; it must be 1, 2 or -2.");
}

inline std::string first_image_chain(const ImageConfig& image) {
  return image.multiscale ? "transforms.0.chain." : "chain.";
}

/// The blocks' names and shapes, as FFJORD has them.
inline std::vector<ImageBlock> plan_image_blocks(const FlowConfig& flow) {
  std::vector<ImageBlock> blocks;
  Shape shape = flow.image.shape;
  std::string chain = first_image_chain(flow.image);
  int position = 1;  // The logit and each squeeze have one too.
  const auto add_blocks = [&](bool squeezed) {
    for (int b = 0; b < flow.blocks; ++b)
      blocks.push_back({message(chain, position++, "."), shape, squeezed && b == 0});
  };
  add_blocks(false);
  // There is a scale for each halving that leaves both sides at least 4.
  for (int scale = 1; flow.image.multiscale && std::min(shape[1], shape[2]) >= 8; ++scale) {
    require(shape[1] % 2 == 0 && shape[2] % 2 == 0,
            "Flow: a multiscale flow halves its images until a side is below 8, and cannot halve ",
            shape[1], " x ", shape[2], ". Pad the images, or use a single scale.");
    shape = {4 * shape[0], shape[1] / 2, shape[2] / 2};
    ++position;
    add_blocks(true);
    shape[0] /= 2;
    chain = message("transforms.", scale, ".chain.");
    position = 0;
    add_blocks(false);
  }
  return blocks;
}

/// The convolution that layer `l` of a block is.
inline Conv2dConfig image_layer(const FlowConfig& flow, const ImageBlock& block, std::size_t l) {
  const int stride = flow.image.strides.empty() ? 1 : flow.image.strides[l];
  return {.inputs = l == 0 ? block.shape[0] : flow.hidden[l - 1],
          .outputs = l == flow.hidden.size() ? block.shape[0] : flow.hidden[l],
          .kernel = stride == 1 ? 3 : 4,
          .stride = std::abs(stride),
          .padding = 1,
          .transposed = stride < 0,
          .timed = flow.layer_type == LayerType::concat,
          .seed = flow.seed};
}

inline std::string image_layer_name(const ImageBlock& block, std::size_t l) {
  return message(block.name, "odefunc.diffeq.layers.", l, "._layer");
}

template <class T>
Network image_network(Parameters<T>& parameters, const FlowConfig& flow, const ImageBlock& block) {
  Network network(block.shape);
  for (std::size_t l = 0; l <= flow.hidden.size(); ++l) {
    if (l > 0) network.add(Nonlinearity(flow.activation));
    network.add(Conv2d(parameters, image_layer_name(block, l), image_layer(flow, block, l)));
  }
  require(network.output_shape() == block.shape, "Flow: the strides turn ", shape_text(block.shape),
          " into ", shape_text(network.output_shape()), ", but a block must keep its shape.");
  return network;
}

}  // namespace costate::detail
