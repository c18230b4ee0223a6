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

/// Like `draw_rows`, but for up to `count` rows among which are all copies of each, so that the
/// others tell nothing of them. Copies agree in the first `columns`. A value that fills half of the
/// count is split up like any rows.
std::vector<Index> draw_with_copies(const Matrix<double>& data, Index columns, Index count,
                                    Random random);

/// Holds out the `rows` at those places. The rest keep their order and their memory.
Split hold_out(Matrix<double> data, std::span<const Index> rows);

/// The values in order. Of very many it has the least, the greatest and a random choice, since a
/// sort would take far longer than reading them did.
Vector<double> sorted_sample(const Vector<double>& values);

/// Up to `most` of the rows, in a random order.
Matrix<double> random_rows(const Matrix<double>& data, Index most, Random random);

}  // namespace costate::program
