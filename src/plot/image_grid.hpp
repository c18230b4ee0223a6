#pragma once

#include <costate/matrix.hpp>

#include <string>
#include <vector>

namespace costate::program {

/// A PNG of the rows as images of `shape`, in a square grid. Values run from 0, black, to `white`.
/// Three channels are red, green and blue; of any other number, the first is shown.
std::string plot_images(const Matrix<double>& rows, const std::vector<int>& shape, double white);

}  // namespace costate::program
