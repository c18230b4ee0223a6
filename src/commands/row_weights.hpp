#pragma once

// What --weights does to a table.

#include <string>

#include "data/table.hpp"

namespace costate::program {

/// Fails unless `weights`, which are the column `label` of `source`, can be drawn from.
void require_weights(const std::string& source, const std::string& label,
                     const Vector<double>& weights);

/// Readies a table whose last column holds weights for training. Rows of no weight are left out, so
/// that they decide nothing, and a table of frequencies becomes the rows that it counts.
void prepare_weights(const std::string& source, Table& table);

/// `count` rows in a random order, each as often as its weight calls for.
Matrix<double> by_weight(const Matrix<double>& rows, const Vector<double>& weights, Index count);

}  // namespace costate::program
