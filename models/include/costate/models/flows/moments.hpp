#pragma once

// The centre and the spread of rows, and the whitening that follows from them.

#include <costate/math.hpp>
#include <costate/matrix.hpp>

#include <Eigen/Cholesky>

namespace costate::detail {

/// Keeps a covariance invertible where one column follows from others.
inline constexpr double least_shrinkage = 1e-9;

struct Moments {
  Vector<double> weights;  // Of the rows. They add up to 1.
  Vector<double> mean;
  Vector<double> scale;  // The standard deviation, or 1 for a constant column.
  Matrix<double> correlation;

  explicit Moments(const Matrix<double>& rows) : Moments(rows, Vector<double>::Ones(rows.rows())) {}

  Moments(const Matrix<double>& rows, const Vector<double>& given)
      : weights(given / given.sum()), mean(rows.cols()), scale(rows.cols()) {
    Matrix<double> units(rows.rows(), rows.cols());
    for (Index i = 0; i < rows.cols(); ++i)
      units.col(i) = standardized(rows.col(i), mean[i], scale[i]);
    correlation.noalias() = units.transpose() * units;
  }

  /// The column's deviations times the roots of the weights, with a norm of 1 unless all are zero.
  Vector<double> standardized(const Vector<double>& column, double& centre, double& spread) const {
    // The rounding of the mean must not pass for spread.
    const bool constant = column.minCoeff() == column.maxCoeff();
    centre = constant ? column[0] : weights.dot(column);
    const Vector<double> deviations = (column.array() - centre) * weights.array().sqrt();
    spread = constant ? 1 : deviations.stableNorm();
    return deviations / spread;
  }

  /// The correlations, moved toward those of independent columns by `shrinkage`.
  [[nodiscard]] Matrix<double> shrunk(double shrinkage) const {
    Matrix<double> result = (1 - shrinkage) * correlation;
    result.diagonal().setOnes();
    return result;
  }

  /// As a Transform has it. The inverse of Cholesky's factor regresses each column on those before
  /// it, so the conditions are put first.
  [[nodiscard]] Matrix<double> whitening(Index features, double shrinkage) const {
    const Index columns = mean.size();
    const auto place = [&](Index i) { return (i + columns - features) % columns; };
    const Matrix<double> given = shrunk(shrinkage);
    Matrix<double> ordered(columns, columns);
    for (Index i = 0; i < columns; ++i) {
      for (Index j = 0; j < columns; ++j) ordered(place(i), place(j)) = given(i, j);
    }
    Matrix<double> inverse = Matrix<double>::Identity(columns, columns);
    Eigen::LLT<Matrix<double>>(ordered).matrixL().solveInPlace(inverse);
    Matrix<double> result(features, columns);
    for (Index i = 0; i < features; ++i) {
      for (Index j = 0; j < columns; ++j) result(i, j) = inverse(place(i), place(j)) / scale[j];
    }
    return result;
  }
};

/// The distance of each row from the centre, after whitening.
inline Vector<double> radii(const Matrix<double>& rows, const Vector<double>& mean,
                            const Matrix<double>& whitening) {
  const Matrix<double> centred = rows.rowwise() - mean.transpose();
  const Matrix<double> whitened = centred * whitening.transpose();
  return whitened.rowwise().norm();
}

/// The fit of Student's t with five degrees of freedom, by expectation maximisation. Far rows get
/// little weight, so that a few of them do not hide how closely the columns of the rest are tied.
inline Moments robust_moments(const Matrix<double>& rows, Index features) {
  constexpr double freedom = 5;
  // With few rows for the columns, each row would be as far out as any other.
  const double shrinkage = rows.rows() < 4 * rows.cols() ? 0.1 : least_shrinkage;
  Moments moments(rows);
  for (int iteration = 0; iteration < 12; ++iteration) {
    const Vector<double> r = radii(rows, moments.mean, moments.whitening(features, shrinkage));
    moments = Moments(rows, (freedom + r.array().square()).inverse());
  }
  return moments;
}

}  // namespace costate::detail
