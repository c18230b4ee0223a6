#pragma once

// A seed starts the backward pass of one row: it writes the loss's derivative by the row's
// outputs and returns the row's loss. `bind` gives the form of it that runs on a device.

#include <costate/adjoint/detail/row_arguments.hpp>
#include <costate/matrix.hpp>
#include <costate/sharding/detail/views.hpp>
#include <costate/sharding/options.hpp>
#include <costate/solvers/detail/forward_solve.hpp>

#include <algorithm>

namespace costate::detail {

/// Derivatives that the caller worked out, laid out like the solution.
template <class T>
struct GivenSeed {
  const Matrix<T>& derivatives;
  const Matrix<T>& solution;
  const Matrix<double>& event_times;
  /// The dynamics are known to give `solution` still, so a difference from it is only rounding.
  bool unchanged;

  struct Bound {
    RowsView<const T> derivatives;
    RowsView<const T> solution;
    RowsView<const double> event_times;
    Tolerance<T> tolerance;
    bool unchanged;

    [[nodiscard]] COSTATE_HD double event_time(Index batch_row, int k) const {
      return k < event_times.columns ? event_times.row(batch_row)[k] : 0;
    }

    COSTATE_HD double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                                 Outcome& outcome) const {
      for (int i = 0; i < (outputs.last[row] + 1) * outputs.size; ++i) {
        bars(i, row) = derivatives.row(batch_row)[i];
        const T before = solution.row(batch_row)[i];
        if (!is_finite(before) || (!unchanged && fabs(outputs.states(i, row) - before) >
                                                     10 * tolerance(before, before))) {
          outcome.fail(Status::changed_dynamics, outputs.times(i / outputs.size, row));
        }
      }
      return 0;
    }
  };

  template <class Memory>
  Bound bind(Memory& memory, const Options& options) const {
    const auto loosest = [](double usual, const std::vector<double>& each) {
      return each.empty() ? usual : std::ranges::max(each);
    };
    return {memory.input(derivatives), memory.input(solution), memory.input(event_times),
            Tolerance<T>::of(loosest(options.rtol, options.rtols),
                             loosest(options.atol, options.atols)),
            unchanged};
  }
};

/// A functor `loss(row, time index, y)`, differentiated with dual numbers. In a tangent solve the
/// loss is that functor's tangent, and each row's is in `units` of its own.
template <class T, class Loss, bool Tangent>
struct LossSeed {
  const Loss& loss;
  const Matrix<T>* units;

  struct Bound {
    Loss loss;
    RowsView<const T> units;

    [[nodiscard]] COSTATE_HD static double event_time(Index /*batch_row*/, int /*k*/) { return 0; }

    COSTATE_HD double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                                 Outcome& outcome) const {
      using N = Dual<double>;
      double total = 0;
      for (int j = 0; j <= outputs.last[row]; ++j) {
        Status fault = Status::ok;
        for (int first = 0; first < outputs.size; first += N::directions) {
          const RowValues<N, T, Site<T>, Tangent> y{
              outputs.state(j), {0, row}, outputs.size, -first, &fault};
          const N value = part_of(call_user(loss, batch_row, j, y), batch_row);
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

    [[nodiscard]] COSTATE_HD Dual<double> part_of(const Number<Dual<double>, Tangent>& value,
                                                  [[maybe_unused]] Index batch_row) const {
      if constexpr (Tangent) {
        return value.slope[0] * *units.row(batch_row);
      } else {
        return value;
      }
    }
  };

  template <class Memory>
  Bound bind(Memory& memory, const Options& /*options*/) const {
    return {loss, units != nullptr ? memory.input(*units) : RowsView<const T>()};
  }
};

}  // namespace costate::detail
