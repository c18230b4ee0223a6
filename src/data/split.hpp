#pragma once

#include <costate/matrix.hpp>
#include <costate/random.hpp>

namespace costate::program {

struct Split {
  Matrix<double> training;
  Matrix<double> validation;
};

/// Holds out a random `fraction` of the rows, up to `most`.
Split hold_out(const Matrix<double>& data, double fraction, Index most, Random random);

}  // namespace costate::program
