#include "commands/images.hpp"

#include <algorithm>

#include "plot/image_grid.hpp"

namespace costate::program {
namespace {

double white_of(const ImageConfig& image) { return std::max(image.levels - 1, 1); }

}  // namespace

ImageConfig image_config(const ImageArguments& arguments, const Table& data) {
  ImageConfig image{arguments.shape.empty() ? data.image_shape : arguments.shape,
                    arguments.multiscale, arguments.strides};
  if (image.shape.empty()) {
    detail::require(
        !arguments.multiscale && arguments.strides.empty() && !arguments.alpha && !arguments.levels,
        "--multiscale, --strides, --alpha and --levels are for images. Give --image-shape C,H,W.");
    return {};
  }
  const auto values = data.values.array();
  const bool whole = values.size() > 0 && (values == values.floor()).all();
  const int levels_in_data = whole && values.maxCoeff() <= 1 ? 2 : image.levels;
  image.alpha = arguments.alpha.value_or(image.alpha);
  image.levels = arguments.levels.value_or(whole ? levels_in_data : 0);
  if (values.size() == 0) return image;
  detail::require(values.minCoeff() >= 0 && values.maxCoeff() <= white_of(image) &&
                      (whole || image.levels == 0),
                  "pixels must be whole numbers from 0 to below --levels, which is 256 unless it "
                  "is given, or else reals from 0 to 1. These run from ",
                  values.minCoeff(), " to ", values.maxCoeff(), ".");
  return image;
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
