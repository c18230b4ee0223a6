#pragma once

#include <costate/matrix.hpp>
#include <costate/random.hpp>

namespace costate::program {

struct Split {
  Matrix<double> training;
  Matrix<double> validation;
};

/// Holds out a random `fraction` of the rows, up to `most`. The rest keep their order and their
/// memory.
Split hold_out(Matrix<double> data, double fraction, Index most, Random random);

/// Up to `most` of the rows, in a random order.
Matrix<double> random_rows(const Matrix<double>& data, Index most, Random random);

}  // namespace costate::program
