#pragma once

// The seed of a loss on series. sharding/calls/seeds.hpp says what a seed does.

#include <costate/nn/series/series_table.hpp>
#include <costate/sharding/calls/gradient_task.hpp>
#include <costate/sharding/tiles/batch.hpp>

#include <type_traits>

namespace costate::detail {

template <class Loss>
constexpr auto require_series_loss() {
  static_assert(!std::is_same_v<Loss, GradientPenalty>,
                "GradientPenalty is a loss of a model, not of a series");
  static_assert(
      requires(const Loss& loss, const LossRow<double>& row) { Access::seed(loss, row); } ||
          TakesMask<Loss> ||
          std::is_invocable_v<const Loss&, const AnyValues&, const TargetValues&>,
      "With targets, write the loss as `[](auto y, auto target) { return ...; }`, with `auto mask` "
      "after target if it reads that. It can also be one such as MeanSquaredError");
}

/// What a loss is given of one series: the first time's row, after which the others follow.
/// A mean is over the observed targets of all times.
template <class T>
class SeriesRow {
 public:
  /// `targets` has `per_time` values for each of the times up to `last`.
  COSTATE_HD SeriesRow(Tile<T> states, Tile<T> bars, int row, int size, int last,
                       const double* targets, int per_time)
      : first_{states, bars, row, size, targets, (last + 1) * per_time, /*masked=*/true} {
    first_.observed = first_.count_observed();
    first_.targets = per_time;
  }

  [[nodiscard]] COSTATE_HD LossRow<T> at_time(int j) const {
    LossRow<T> row = first_;
    row.outputs = row.outputs.from(j * row.size);
    row.bars = row.bars.from(j * row.size);
    row.target += Index{j} * row.targets;
    return row;
  }

 private:
  LossRow<T> first_;
};

/// The columns of a batch of series from `first` on.
struct TablePart {
  BatchView batch;
  int first;

  [[nodiscard]] COSTATE_HD const double* row(Index index) const {
    const AnyRowsView::Row whole = batch.row(index);
    return static_cast<const double*>(whole.data) + whole.start + first;
  }
};

template <class T, class Loss>
struct SeriesSeed {
  const Loss& loss;
  BatchSource batch;  // Rows of a SeriesTable.
  SeriesColumns columns;

  struct Bound {
    static constexpr bool reads_inputs = false;
    static constexpr bool loads_rows = true;

    Loss loss;
    BatchView batch;
    SeriesColumns columns;

    /// In place of `task.load`.
    template <bool Piecewise>
    COSTATE_HD void load(Team auto team, RowRange range, const ProblemTask<T>& task,
                         const Setting<T>& setting, const auto& solve) const {
      const Outputs<T>& outputs = solve.outputs();
      load_rows(team, outputs.state(0), task.y0.columns, range, part(0));
      load_rows(team, setting.context, task.context.columns, range, part(columns.context));
      task.start(team, range, setting);
      load_times(team, range, task.times, columns.times, outputs.times, outputs.last);
      if constexpr (Piecewise) {
        team.for_each_row(BoundLastTime{}, outputs.times, outputs.last);
        copy(team, solve.initial(), outputs.state(0), task.y0.columns);
        const auto& schedule = solve.schedule();
        load_times(team, range, task.knots, columns.knots, schedule.knots, schedule.last_knot);
        load_rows(team, schedule.samples, task.samples.columns, range, part(columns.samples));
        load_times(team, range, task.change_times, columns.change_times, schedule.change_times,
                   schedule.last_change);
        load_rows(team, schedule.change_inputs, task.change_inputs.columns, range,
                  part(columns.change_inputs));
      }
    }

    [[nodiscard]] COSTATE_HD static double event_time(Index /*batch_row*/, int /*k*/) { return 0; }

    COSTATE_HD double operator()(Index batch_row, int row, const Outputs<T>& outputs, Tile<T> bars,
                                 const LossInputs<T>& inputs) const {
      const SeriesRow<T> series(outputs.states, bars, row, outputs.size, outputs.last[row],
                                part(columns.targets).row(batch_row), columns.targets_per_time);
      double total = 0;
      for (int j = 0; j <= outputs.last[row]; ++j) {
        const LossRow<T> own = series.at_time(j);
        Status fault = Status::ok;
        total += seed_row(loss, own, fault);
        if (fault == Status::ok && !(is_finite(total) && row_is_finite(own.bars, own.size, row)))
          fault = Status::non_finite_loss;
        if (fault != Status::ok) inputs.setting.outcomes[row].fail(fault, outputs.times(j, row));
      }
      return total;
    }

    [[nodiscard]] COSTATE_HD TablePart part(int first) const { return {batch, first}; }

    COSTATE_HD void load_times(Team auto team, RowRange range, const TimesView& view, int first,
                               Tile<double> times, int* last) const {
      if (first == SeriesColumns::shared) return view.load(team, range, times, last);
      load_rows(team, times, view.count, range, part(first));
      load_rows(team, Tile<int>{last, 0}, 1, range, part(first + view.count));
    }
  };

  template <class Memory>
  Bound bind(Memory& memory) const {
    return {loss, batch.bind(memory), columns};
  }
};

}  // namespace costate::detail
