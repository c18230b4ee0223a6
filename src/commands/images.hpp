#pragma once

// What the commands do differently for a flow of images.

#include <costate/models/flows/flow_config.hpp>

#include "commands/arguments.hpp"
#include "data/table.hpp"

namespace costate::program {

/// Its shape is empty if neither the flags nor `data` give one.
ImageConfig image_config(const ImageArguments& arguments, const Table& data);

/// Fails unless the shape and the pixels of `data` suit a model of images.
void require_images(const std::string& source, const Table& data, const ImageConfig& image);

/// Cuts samples to the range of the pixels, and to whole numbers if those have levels.
Matrix<double> to_pixels(const Matrix<double>& samples, const ImageConfig& image);

std::string plot_samples(const Matrix<double>& samples, const ImageConfig& image);

}  // namespace costate::program
