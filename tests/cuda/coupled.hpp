#pragma once

#include <costate/cuda/gpus.hpp>

namespace costate::test {

/// Rows that decay toward their mean, in tiles of two. The columns are y(1), and the gradient by y0
/// of the sum of y0^2 y(1), with the factor held fixed. It is defined in host_driven_test.cu.
Matrix<float> decay_toward_mean(const cuda::Gpus& gpus, const Matrix<float>& y0);

}  // namespace costate::test
