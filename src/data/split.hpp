#pragma once

#include <costate/matrix.hpp>
#include <costate/random.hpp>

#include <optional>
#include <span>
#include <vector>

namespace costate::program {

struct Split {
  Matrix<double> training;
  Matrix<double> validation;
};

/// A number for each row that depends on its values alone, and tells it from any other.
Vector<double> row_fingerprints(const Matrix<double>& rows);

/// The places of `count` random rows. With `among`, each must have one of those fingerprints, so
/// there may be fewer. Given those of an earlier draw from the same data, it draws that again.
std::vector<Index> draw_rows(const Matrix<double>& data, Index count, Random random,
                             const std::optional<Vector<double>>& among = {});

/// Holds out the `rows` at those places. The rest keep their order and their memory.
Split hold_out(Matrix<double> data, std::span<const Index> rows);

/// Up to `most` of the rows, in a random order.
Matrix<double> random_rows(const Matrix<double>& data, Index most, Random random);

}  // namespace costate::program
