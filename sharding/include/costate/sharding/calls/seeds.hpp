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

/// A functor `loss(row, time index, y, ...)`, differentiated as a row functor is. In a tangent
/// solve the loss is that functor's tangent, and each row's is in `units` of its own.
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
      const int n = outputs.size;
      // The directions are y, the context and the parameters, in that order.
      const int directions = n + inputs.count();
      clear_row(inputs.bars, inputs.count(), row);
      double total = 0;
      for (int j = 0; j <= outputs.last[row]; ++j) {
        Status fault = Status::ok;
        const Point point{batch_row, row, j, outputs, bars, inputs, &fault};
        total += add_derivatives(point, directions);
        if (fault == Status::ok &&
            !(is_finite(total) && row_is_finite(inputs.bars, inputs.count(), row)))
          fault = Status::non_finite_loss;
        if (fault != Status::ok) inputs.setting.outcomes[row].fail(fault, outputs.times(j, row));
      }
      return total;
    }

    /// One row at one time.
    struct Point {
      Index batch_row;
      int row;
      int j;
      const Outputs<T>& outputs;
      Tile<T> bars;
      const LossInputs<T>& inputs;
      Status* fault;

      COSTATE_HD void add(int direction, double derivative) const {
        const int n = outputs.size;
        (direction < n ? bars(j * n + direction, row) : inputs.bars(direction - n, row)) +=
            static_cast<T>(derivative);
      }
    };

    /// Returns the loss there.
    [[nodiscard]] COSTATE_HD double add_derivatives(const Point& point, int directions) const {
#ifndef __CUDA_ARCH__
      if (directions > most_inputs_for_duals) {
        Tape<double> tape(directions);
        const auto result = call<Recorded<double>>(point, 0);
        tape.add(result.node, 1, result.slope);
        tape.sweep();
        for (int i = 0; i < directions; ++i) point.add(i, tape.bar_of_input(i));
        return result.value;
      }
#endif
      using N = Dual<double>;
      double value = 0;
      for (int first = 0; first < directions; first += N::directions) {
        const N result = call<N>(point, first);
        value = result.value;
        for (int k = 0; k < N::directions && first + k < directions; ++k)
          point.add(first + k, result.slope[k]);
      }
      return value;
    }

    /// The loss on numbers of type N, whose directions start at `first`.
    template <class N>
    [[nodiscard]] COSTATE_HD N call(const Point& point, int first) const {
      const LossInputs<T>& inputs = point.inputs;
      const Setting<T>& setting = inputs.setting;
      const TileIndex<T> at{0, point.row};
      const int n = point.outputs.size;
      const RowValues<N, T, TileIndex<T>, Tangent> y{point.outputs.state(point.j), at, n, -first,
                                                     point.fault};
      const RowValues<N, T, TileIndex<T>, Tangent> context{setting.context, at, inputs.context,
                                                           n - first, point.fault};
      const RowParameters<N, T, TileIndex<T>, Tangent> p{
          setting.parameters,         inputs.reach, setting.reads, at,
          n + inputs.context - first, point.fault};
      const Number<N, Tangent> value = call_loss(loss, point.batch_row, point.j, y, context, p);
      if constexpr (Tangent) {
        return value.slope[0] * *units.row(point.batch_row);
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
