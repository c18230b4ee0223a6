#pragma once

// A seed starts the backward pass of one row: it writes the loss's derivative by the row's
// outputs and returns the row's loss.

#include <costate/adjoint/detail/row_arguments.hpp>
#include <costate/errors.hpp>
#include <costate/matrix.hpp>
#include <costate/solvers/detail/forward_solve.hpp>

namespace costate::detail {

/// Derivatives that the caller worked out, laid out like the solution.
template <class T>
struct GivenSeed {
  const Matrix<T>& derivatives;
  const Matrix<T>& solution;
  Tolerance<T> tolerance;

  double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                    Outcome& /*outcome*/) const {
    for (int i = 0; i < derivatives.cols(); ++i) {
      bars(i, row) = derivatives(batch_row, i);
      const T before = solution(batch_row, i);
      require(is_finite(before) &&
                  fabs(outputs.states(i, row) - before) <= 10 * tolerance(before, before),
              "backward: row ", batch_row,
              " does not solve as it did before. Something that the dynamics read, other than "
              "their parameters, has changed.");
    }
    return 0;
  }
};

/// A functor `loss(row, time index, y)`, differentiated with dual numbers.
template <class T, class Loss>
struct LossSeed {
  const Loss& loss;

  double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                    Outcome& outcome) const {
    using N = Dual<double>;
    double total = 0;
    for (int j = 0; j < outputs.count; ++j) {
      Status fault = Status::ok;
      for (int first = 0; first < outputs.size; first += N::directions) {
        const RowValues<N, T, Site<T>> y{outputs.state(j), {0, row}, outputs.size, -first, &fault};
        const N value = loss(batch_row, j, y);
        if (first == 0) total += value.value;
        for (int k = 0; k < N::directions && first + k < outputs.size; ++k) {
          bars(j * outputs.size + first + k, row) = static_cast<T>(value.slope[k]);
        }
      }
      if (fault == Status::ok && !is_finite(total)) fault = Status::non_finite_loss;
      if (fault != Status::ok) outcome.fail(fault, outputs.times(j, row));
    }
    return total;
  }
};

}  // namespace costate::detail
