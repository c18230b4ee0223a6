#pragma once

#include <costate/models/flows/transform.hpp>

#include <vector>

#include "support/helpers.hpp"

namespace costate::test {

inline std::vector<ColumnMap> every_column_map() {
  return {{},
          {.lower = -1},
          {.upper = 2},
          {.lower = -1, .upper = 3},
          {.power = {0.5, 0}},
          {.centre = 1, .power = {0.7, 0.5}},
          {.lower = 0, .upper = 4, .step = 1},
          {.lower = 0, .step = 0.5}};
}

/// Of two features and a condition, with every part.
inline Transform whole_transform(const ColumnMap& first, const ColumnMap& second) {
  return {{first, second, {.power = {1, 0.25}}},
          Eigen::Vector3d(0.2, -0.1, 1),
          Matrix<double>{{1.2, 0, -0.3}, {0.5, 0.9, 0.4}},
          {2, 0.5}};
}

inline Matrix<double> rows_within_every_map(Index rows) {
  return 1 + 0.9 * normal_rows(rows, 3).array().tanh();
}

}  // namespace costate::test
