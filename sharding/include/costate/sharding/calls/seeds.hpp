#pragma once

// A seed starts the backward pass of one row: it writes the loss's derivative by the row's
// outputs, and by the context and the parameters if it reads them, and returns the row's loss.
// `bind` gives the form of it that runs on a device. That may also load the rows: see LoadsRows.

#include <costate/dynamics/solve/forward_solve.hpp>
#include <costate/matrix.hpp>
#include <costate/sharding/arguments/dynamics.hpp>
#include <costate/sharding/calls/gradient_task.hpp>
#include <costate/sharding/tiles/views.hpp>

namespace costate::detail {

/// Derivatives that the caller worked out from a solution. Each has all times, or the last.
template <class T>
struct GivenSeed {
  RowStorage derivatives;
  RowStorage solution;
  const Matrix<double>& event_times;
  double slack;
  /// The dynamics are known to give `solution` still, so a difference from it is only rounding.
  bool unchanged;

  struct Bound {
    static constexpr bool reads_inputs = false;

    RowsView<const T> derivatives;
    RowsView<const T> solution;
    RowsView<const double> event_times;
    double slack;  // The relative change that rounding explains.
    bool unchanged;

    [[nodiscard]] COSTATE_HD double event_time(Index batch_row, int k) const {
      return k < event_times.columns ? event_times.row(batch_row)[k] : 0;
    }

    COSTATE_HD double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                                 const LossInputs<T>& inputs) const {
      Outcome& outcome = inputs.setting.outcomes[row];
      double excess = 0;  // Over 1%, with each output weighed as the loss weighs it.
      const int last = outputs.last[row];
      const int first = derivatives.columns == outputs.size ? last : 0;
      const int first_known = solution.columns == outputs.size ? last : 0;
      for (int j = first_known; j <= last; ++j) {
        for (int i = 0, at = j * outputs.size; i < outputs.size; ++i, ++at) {
          if (j >= first) bars(at, row) = derivatives.row(batch_row)[at - first * outputs.size];
          const double change = fabs(outputs.states(at, row) -
                                     solution.row(batch_row)[at - first_known * outputs.size]);
          const double size = outputs.magnitude(j, i, row, outcome.report.steps);
          if (!is_finite(change) || (!unchanged && !outcome.is_repeat && change > slack * size))
            outcome.fail(Status::changed_dynamics, outputs.times(j, row));
          excess += fabs(bars(at, row)) * (change - 0.01 * size);
        }
      }
      outcome.accuracy.outputs_moved = excess > 0;
      return 0;
    }
  };

  template <class Memory>
  Bound bind(Memory& memory) const {
    return {input_from<T>(memory, derivatives), input_from<T>(memory, solution),
            memory.input(event_times), slack, unchanged};
  }
};

/// A functor `loss(row, time index, y, ...)`, differentiated with dual numbers. In a tangent solve
/// the loss is that functor's tangent, and each row's is in `units` of its own.
template <class T, class Loss, bool Tangent>
struct LossSeed {
  const Loss& loss;
  const Matrix<T>* units;

  struct Bound {
    static constexpr bool reads_inputs = LossTakesParameters<Loss>;

    Loss loss;
    RowsView<const T> units;

    [[nodiscard]] COSTATE_HD static double event_time(Index /*batch_row*/, int /*k*/) { return 0; }

    COSTATE_HD double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                                 const LossInputs<T>& inputs) const {
      using N = Dual<double>;
      const Setting<T>& setting = inputs.setting;
      const TileIndex<T> at{0, row};
      const int n = outputs.size;
      // The directions are y, the context and the parameters, in that order.
      const int directions = n + inputs.count();
      clear_row(inputs.bars, inputs.count(), row);
      double total = 0;
      for (int j = 0; j <= outputs.last[row]; ++j) {
        Status fault = Status::ok;
        for (int first = 0; first < directions; first += N::directions) {
          const RowValues<N, T, TileIndex<T>, Tangent> y{outputs.state(j), at, n, -first, &fault};
          const RowValues<N, T, TileIndex<T>, Tangent> context{setting.context, at, inputs.context,
                                                               n - first, &fault};
          const RowParameters<N, T, TileIndex<T>, Tangent> p{
              setting.parameters,         inputs.reach, setting.reads, at,
              n + inputs.context - first, &fault};
          const N value = part_of(call_loss(loss, batch_row, j, y, context, p), batch_row);
          if (first == 0) total += value.value;
          for (int k = 0, i = first; k < N::directions && i < directions; ++k, ++i)
            (i < n ? bars(j * n + i, row) : inputs.bars(i - n, row)) +=
                static_cast<T>(value.slope[k]);
        }
        if (fault == Status::ok &&
            !(is_finite(total) && row_is_finite(inputs.bars, inputs.count(), row)))
          fault = Status::non_finite_loss;
        if (fault != Status::ok) setting.outcomes[row].fail(fault, outputs.times(j, row));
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
  Bound bind(Memory& memory) const {
    return {loss, units != nullptr ? memory.input(*units) : RowsView<const T>()};
  }
};

}  // namespace costate::detail
