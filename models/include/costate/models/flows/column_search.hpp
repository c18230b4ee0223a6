#pragma once

// Chooses the power of each column in turn: that under which the column is likeliest as a Gaussian,
// given the others. Logarithms then win wherever they make a product of columns into a sum.

#include <costate/models/flows/column_map.hpp>
#include <costate/models/flows/moments.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace costate::detail {

/// Rows within their bounds after the columns' maps, and each column's mean log slope.
struct MappedRows {
  Matrix<double> y;
  Vector<double> log_slopes;

  MappedRows(const std::vector<ColumnMap>& columns, const Matrix<double>& rows)
      : y(rows.rows(), rows.cols()), log_slopes(Vector<double>::Zero(rows.cols())) {
    for (Index row = 0; row < rows.rows(); ++row) {
      for (Index i = 0; const ColumnMap& map : columns) {
        const Mapped mapped = map_value(map, rows(row, i)).value_or(Mapped{0});
        y(row, i) = mapped.value;
        log_slopes[i++] += mapped.log_slope / static_cast<double>(rows.rows());
      }
    }
  }
};

/// No one column gains by a logarithm while its partners have none, so there are two starts. Under
/// `logarithms`, a positive column that is skewed to the right also keeps its logarithm.
enum class PowerStart : std::uint8_t { none, logarithms };

class ColumnSearch {
 public:
  /// A sweep takes the fourth power of the columns in time.
  static constexpr Index most_joint = 128;

  /// `rows` are in a random order. Unless `joint`, each column is judged alone.
  ColumnSearch(const Matrix<double>& rows, std::vector<ColumnMap> known, int features, bool joint)
      : all_(rows),
        rows_(rows.topRows(std::min<Index>(rows.rows(), 2048))),
        maps_(std::move(known)),
        features_(features),
        joint_(joint && rows.cols() <= most_joint && rows_.rows() >= 4 * rows.cols()) {}

  std::vector<ColumnMap> run(PowerStart start) && {
    std::vector<std::vector<ColumnMap>> choices;
    const Moments even(rows_.leftCols(0));
    for (Index i = 0; ColumnMap & map : maps_) {
      std::vector<ColumnMap>& own = choices.emplace_back(candidates(map, i));
      if (start == PowerStart::logarithms && own.size() > 1 && all_.col(i).minCoeff() > 0) {
        map = own[1];
        if (score(own[1], i, even, {}) > score(own[0], i, even, {}) + least_gain()) own = {map};
      }
      ++i;
    }
    for (int sweep = 0; sweep < (joint_ ? 2 : 1); ++sweep) {
      Matrix<double> y = MappedRows(maps_, rows_).y;
      const Moments moments = joint_ ? robust_moments(y, features_) : even;
      for (Index i = 0; ColumnMap & map : maps_) {
        const std::vector<ColumnMap>& own = choices[static_cast<std::size_t>(i)];
        if (own.size() > 1) {
          map = best_of(own, i, moments, joint_ ? others(y, i, moments) : Matrix<double>());
          y.col(i) = MappedRows({map}, rows_.col(i)).y;
        }
        ++i;
      }
    }
    return std::move(maps_);
  }

 private:
  /// What chance alone may give the best of a dozen candidates, in nats a row.
  [[nodiscard]] double least_gain() const { return 4 / static_cast<double>(rows_.rows()); }

  /// The first is the column as it is. If all its values are positive, the second is a logarithm.
  [[nodiscard]] std::vector<ColumnMap> candidates(const ColumnMap& known, Index i) const {
    std::vector<ColumnMap> result{known};
    Vector<double> sorted = rows_.col(i);
    std::ranges::sort(sorted);
    const auto quantile = [&](double share) {
      return sorted[static_cast<Index>(share * static_cast<double>(sorted.size() - 1))];
    };
    const double middle = quantile(0.5);
    const double spread = quantile(0.75) - quantile(0.25);
    const bool two_values =
        ((sorted.array() == sorted[0]) || (sorted.array() == quantile(1))).all();
    if (known.lower || known.upper || known.power.scale > 0 || two_values) return result;

    const auto add = [&](double centre, double scale, double power) {
      if (scale > 0)
        result.push_back({.step = known.step,
                          .offset = known.offset,
                          .centre = centre,
                          .power = {scale, power}});
    };
    // A sample is negative only if its logarithm lies below that of the scale.
    for (const double scale : {all_.col(i).minCoeff() * 1e-8, quantile(0.05), middle / 3}) {
      for (const double power : {0.0, 0.25, 0.5}) add(0, scale, power);
    }
    for (const double reach : {0.3, 1.0, 3.0}) add(middle, reach * spread, 0);
    return result;
  }

  /// An orthonormal basis of the other columns, under the rows' weights.
  static Matrix<double> others(const Matrix<double>& y, Index column, const Moments& moments) {
    Matrix<double> units(y.cols(), y.rows());
    double centre = 0;
    double spread = 0;
    for (Index i = 0; i < y.cols(); ++i)
      units.row(i) = moments.standardized(y.col(i), centre, spread);
    units.row(column).setZero();
    Matrix<double> products = units * units.transpose();
    products.diagonal().setConstant(1 + least_shrinkage);
    Eigen::LLT<Matrix<double>>(products).matrixL().solveInPlace(units);
    return units;
  }

  /// The mean log density of the column after its regression on `basis`, up to a constant.
  [[nodiscard]] double score(const ColumnMap& map, Index i, const Moments& moments,
                             const Matrix<double>& basis) const {
    const MappedRows mapped({map}, rows_.col(i));
    double centre = 0;
    double spread = 0;
    const Vector<double> unit = moments.standardized(mapped.y.col(0), centre, spread);
    const double explained = basis.size() > 0 ? (basis * unit).squaredNorm() : 0;
    return mapped.log_slopes[0] - log(spread) - log(std::max(1 - explained, least_shrinkage)) / 2;
  }

  [[nodiscard]] ColumnMap best_of(const std::vector<ColumnMap>& maps, Index i,
                                  const Moments& moments, const Matrix<double>& basis) const {
    std::vector<double> scores;
    scores.reserve(maps.size());
    for (const ColumnMap& map : maps) scores.push_back(score(map, i, moments, basis));
    scores[0] += least_gain();
    return maps[static_cast<std::size_t>(std::ranges::max_element(scores) - scores.begin())];
  }

  const Matrix<double>& all_;
  Matrix<double> rows_;
  std::vector<ColumnMap> maps_;
  int features_;
  bool joint_;
};

}  // namespace costate::detail
