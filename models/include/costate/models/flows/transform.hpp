#pragma once

// The fixed map that comes first in a flow for tables. It runs on the host in double, so it is the
// same whatever the devices and the flow's precision. For a row x of features and conditions,
//
//   y_i = columns[i](x_i)
//   u   = whitening (y - mean)     for the features; the conditions stay y
//   v   = u tails(|u|) / |u|
//
// The Jacobians by the features are diagonal, triangular and radial, so their determinants are
// simple. fit_transform.hpp chooses a transform for some data.

#include <costate/matrix.hpp>
#include <costate/models/flows/column_map.hpp>
#include <costate/random.hpp>
#include <costate/sharding/workers/agreement.hpp>

#include <algorithm>
#include <vector>

namespace costate {

struct Transform {
  /// One for each feature and then each condition. With none, there is no transform.
  std::vector<ColumnMap> columns = {};
  /// Both or neither are empty. `whitening` has a row for each feature and a column for each
  /// column. Among the features it is lower triangular, with a positive diagonal.
  Vector<double> mean = {};
  Matrix<double> whitening = {};
  /// Acts on a row's distance from the centre, and draws far rows in.
  PowerMap tails = {};
};

namespace detail {

/// A checked Transform of rows with a known number of features.
class RowTransform {
 public:
  RowTransform() = default;
  RowTransform(Transform transform, int features, int conditions)
      : parts_(std::move(transform)), features_(features), columns_(features + conditions) {
    if (!exists() && parts_.mean.size() + parts_.whitening.size() == 0 && parts_.tails.scale == 0)
      return;
    check();
    for (Index i = 0; i < parts_.whitening.rows(); ++i) log_det_ += log(parts_.whitening(i, i));
    Fingerprint all;
    for (const ColumnMap& map : parts_.columns) {
      all.add_each(map.lower.has_value(), map.lower.value_or(0), map.upper.has_value(),
                   map.upper.value_or(0), map.margin, map.step, map.offset, map.centre,
                   map.power.scale, map.power.power);
    }
    all.add_all(parts_.mean);
    for (Index i = 0; i < parts_.whitening.size(); ++i) all.add(parts_.whitening.data()[i]);
    all.add_each(parts_.tails.scale, parts_.tails.power);
    fingerprint_ = all.value();
  }

  [[nodiscard]] const Transform& parts() const { return parts_; }
  [[nodiscard]] bool exists() const { return !parts_.columns.empty(); }
  [[nodiscard]] bool rounds() const {
    return std::ranges::any_of(parts_.columns, [](const ColumnMap& map) { return map.step > 0; });
  }
  [[nodiscard]] std::int64_t fingerprint() const { return fingerprint_; }

  /// Replaces x by v, and returns the log determinant. It is empty if a feature lies outside its
  /// bounds, and the features are then zeros.
  std::optional<double> forward(double* row) const {
    map_conditions(row);
    double log_det = log_det_;
    for (int i = 0; i < features_; ++i) {
      if (!is_finite(row[i])) return 0;  // The solve will fail this row, and say why.
      const std::optional<Mapped> y = map_value(column(i), row[i]);
      if (!y) {
        std::fill_n(row, features_, 0.0);
        return std::nullopt;
      }
      row[i] = y->value;
      log_det += y->log_slope;
    }
    whiten(row);
    const Radial radial = radial_at(radius_of(row));
    for (int i = 0; i < features_; ++i) row[i] *= radial.factor;
    return log_det + radial.log_det;
  }

  void map_conditions(double* row) const {
    for (int i = features_; i < columns_; ++i)
      row[i] = map_value(column(i).power, row[i] - column(i).centre).value;
  }

  /// Replaces the features of v by those of x. The conditions must have been mapped.
  void invert(double* row) const {
    const double radius = radius_of(row);
    const double factor = radius > 0 ? unmap_value(parts_.tails, radius) / radius : 1;
    for (int i = 0; i < features_; ++i) {
      row[i] *= factor;
      if (whitens()) row[i] = parts_.mean[i] + (row[i] - mixed(row, i)) / parts_.whitening(i, i);
    }
    for (int i = 0; i < features_; ++i) row[i] = unmap_value(column(i), row[i]);
  }

  /// Replaces the gradient of a log density by v with that of the transformed one by x. It uses up
  /// `row`, which holds an x within the bounds.
  void pull_back(double* row, double* gradient) const {
    std::vector<Mapped> maps;
    map_conditions(row);
    for (int i = 0; i < features_; ++i)
      row[i] = maps.emplace_back(map_value(column(i), row[i]).value_or(Mapped{0})).value;
    whiten(row);
    const Radial radial = radial_at(radius_of(row));
    double along = 0;
    for (int i = 0; i < features_; ++i) along += gradient[i] * row[i];
    for (int i = 0; i < features_; ++i) {
      gradient[i] =
          radial.factor * gradient[i] + (along * radial.factor_rate + radial.log_det_rate) * row[i];
    }
    for (int j = 0; const Mapped& y : maps) {
      double sum = whitens() ? 0 : gradient[j];
      for (int i = j; whitens() && i < features_; ++i) sum += parts_.whitening(i, j) * gradient[i];
      gradient[j++] = sum * exp(y.log_slope) + y.bend;
    }
  }

  /// Spreads rounded values evenly over their steps. `place` and the column address the noise.
  void add_noise(double* row, Random noise, Index place) const {
    for (int i = 0; exists() && i < features_; ++i) {
      const double step = column(i).step;
      // A value that was kept as a float lies just beside the grid.
      if (step > 0)
        row[i] = nearest_on_grid(column(i), row[i]) + step * (noise.uniform(place, i) - 0.5);
    }
  }

  void round_features(double* row) const {
    for (int i = 0; exists() && i < features_; ++i) row[i] = recorded_value(column(i), row[i]);
  }

  /// The first feature that lies outside its bounds, or -1.
  [[nodiscard]] int first_outside(const double* row) const {
    for (int i = 0; exists() && i < features_; ++i) {
      if (is_finite(row[i]) && !map_value(column(i), row[i])) return i;
    }
    return -1;
  }

  /// What `tails` does at the distance r. A rate is the derivative by r, divided by r.
  struct Radial {
    double factor = 1;
    double log_det = 0;
    double factor_rate = 0;
    double log_det_rate = 0;
  };

  static Radial radial_at(const PowerMap& tails, int features, double r) {
    if (tails.scale == 0) return {};
    r = std::max(r, 1e-6 * tails.scale);  // The map is linear there, and the rates would cancel.
    const Mapped g = map_value(tails, r);
    const double factor = g.value / r;
    const double factor_rate = (exp(g.log_slope) - factor) / r / r;
    return {factor, g.log_slope + (features - 1) * log(factor), factor_rate,
            g.bend / r + (features - 1) * factor_rate / factor};
  }

 private:
  [[nodiscard]] const ColumnMap& column(int i) const {
    return parts_.columns[static_cast<std::size_t>(i)];
  }
  [[nodiscard]] bool whitens() const { return parts_.whitening.size() > 0; }
  [[nodiscard]] Radial radial_at(double r) const { return radial_at(parts_.tails, features_, r); }
  [[nodiscard]] double radius_of(const double* row) const {
    double squares = 0;
    for (int i = 0; i < features_; ++i) squares += row[i] * row[i];
    return sqrt(squares);
  }

  /// What the earlier features and the conditions of y add to u_i.
  [[nodiscard]] double mixed(const double* y, int i) const {
    const double* const weights = &parts_.whitening(i, 0);
    double sum = 0;
    for (int j = 0; j < i; ++j) sum += weights[j] * (y[j] - parts_.mean[j]);
    for (int j = features_; j < columns_; ++j) sum += weights[j] * (y[j] - parts_.mean[j]);
    return sum;
  }

  void whiten(double* row) const {
    for (int i = features_ - 1; whitens() && i >= 0; --i)
      row[i] = parts_.whitening(i, i) * (row[i] - parts_.mean[i]) + mixed(row, i);
  }

  void check() const {
    require(std::ssize(parts_.columns) == columns_, "Flow: the transform maps ",
            parts_.columns.size(), " columns, but the flow has ", columns_, ".");
    for (int i = 0; i < columns_; ++i) {
      check_map(column(i), message("Flow: the map of column ", i));
      require(i < features_ || (!column(i).lower && !column(i).upper && column(i).step == 0),
              "Flow: column ", i, " is a condition, and so cannot have a bound or a step.");
    }
    check_map(parts_.tails, "Flow: the map of the tails");
    const Matrix<double>& matrix = parts_.whitening;
    if (!whitens() && parts_.mean.size() == 0) return;
    require(
        matrix.rows() == features_ && matrix.cols() == columns_ && parts_.mean.size() == columns_,
        "Flow: the whitening is ", matrix.rows(), " x ", matrix.cols(), " with ",
        parts_.mean.size(), " means, but the flow has ", features_, " features among ", columns_,
        " columns.");
    for (int i = 0; i < features_; ++i) {
      for (int j = 0; j < columns_; ++j) {
        const bool fits = j == i ? matrix(i, j) > 0 : j < i || j >= features_ || matrix(i, j) == 0;
        require(fits && is_finite(matrix(i, j)) && is_finite(parts_.mean[j]),
                "Flow: the whitening and its means must be finite. Among the features it must be "
                "lower triangular, with a positive diagonal.");
      }
    }
  }

  Transform parts_;
  int features_ = 0;
  int columns_ = 0;
  double log_det_ = 0;  // Of the whitening.
  std::int64_t fingerprint_ = 0;
};

/// Rows as the devices take them: the columns of v, and then the log determinant.
struct TransformedRows {
  Matrix<double> values;
  std::vector<Index> outside;  // The rows that have no density.

  TransformedRows() = default;
  /// With `noise`, row i gets that of place `first + i`.
  TransformedRows(const RowTransform& transform, const Matrix<double>& rows,
                  std::optional<Random> noise = {}, Index first = 0)
      : values(rows.rows(), rows.cols() + 1) {
    for (Index row = 0; row < rows.rows(); ++row) {
      double* const own = &values(row, 0);
      std::copy_n(&rows(row, 0), rows.cols(), own);
      if (noise) transform.add_noise(own, *noise, first + row);
      const std::optional<double> log_det = transform.forward(own);
      own[rows.cols()] = log_det.value_or(0);
      if (!log_det) outside.push_back(row);
    }
  }
};

inline void require_within_bounds(const char* operation, const RowTransform& transform,
                                  const Matrix<double>& rows, const std::vector<Index>& outside) {
  if (outside.empty()) return;
  const int column = std::max(transform.first_outside(&rows(outside[0], 0)), 0);
  throw UsageError(message(operation, ": row ", outside[0], " has ", rows(outside[0], column),
                           " in column ", column,
                           ", which is outside the bounds of the flow's transform."));
}

}  // namespace detail
}  // namespace costate
