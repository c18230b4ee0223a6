#include "commands/images.hpp"

#include <costate/models/files/files.hpp>

#include <algorithm>

#include "plot/image_grid.hpp"

namespace costate::program {
namespace {

double white_of(const ImageConfig& image) { return std::max(image.levels - 1, 1); }

}  // namespace

ImageConfig image_config(const ImageArguments& arguments, const Table& data) {
  const Shape& found = data.image_shape;
  ImageConfig image{arguments.shape.empty() ? found : arguments.shape, arguments.multiscale,
                    arguments.strides};
  if (image.shape.empty()) {
    detail::require(
        !arguments.multiscale && arguments.strides.empty() && !arguments.alpha && !arguments.levels,
        "--multiscale, --strides, --alpha and --levels are for images. Give --image-shape C,H,W.");
    return {};
  }
  detail::require(!arguments.shape.empty() || found[0] <= 4 || found[2] > 4, "the images are ",
                  detail::shape_text(found),
                  ", which looks as if channels come last. Transpose them, or confirm that shape "
                  "with --image-shape.");
  const auto values = data.values.array();
  const bool whole = values.size() > 0 && (values == values.floor()).all();
  const int levels_in_data = whole && values.maxCoeff() <= 1 ? 2 : image.levels;
  image.alpha = arguments.alpha.value_or(image.alpha);
  image.levels = arguments.levels.value_or(whole ? levels_in_data : 0);
  return image;
}

void require_images(const std::string& source, const Table& data, const ImageConfig& image) {
  if (image.shape.empty()) return;
  if (!data.image_shape.empty() && data.image_shape != image.shape) {
    detail::fail_file(source, "its images are ", detail::shape_text(data.image_shape),
                      ", but the model's are ", detail::shape_text(image.shape),
                      ". Channels come first.");
  }
  const auto values = data.values.array();
  const bool whole = (values == values.floor()).all();
  if (values.minCoeff() >= 0 && values.maxCoeff() <= white_of(image) &&
      (whole || image.levels == 0))
    return;
  detail::fail_file(source, "its pixels are ", whole ? "whole numbers" : "reals", " from ",
                    values.minCoeff(), " to ", values.maxCoeff(), ", but the model takes ",
                    image.levels > 0 ? "whole numbers" : "reals", " from 0 to ", white_of(image),
                    ". Scale them, or make the model with other --levels.");
}

Matrix<double> to_pixels(const Matrix<double>& samples, const ImageConfig& image) {
  Matrix<double> pixels = samples.cwiseMax(0).cwiseMin(white_of(image));
  if (image.levels > 0) pixels = pixels.array().floor();
  return pixels;
}

std::string plot_samples(const Matrix<double>& samples, const ImageConfig& image) {
  return plot_images(to_pixels(samples, image), image.shape, white_of(image));
}

}  // namespace costate::program
