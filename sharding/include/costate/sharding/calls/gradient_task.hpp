#pragma once

#include <costate/adjoint/piecewise_adjoint.hpp>
#include <costate/sharding/calls/problem_task.hpp>
#include <costate/sharding/tiles/single_derivatives.hpp>

namespace costate::detail {

/// Where each statistic lies: the loss, the live rows, the gradients of shared times and of jumps,
/// and each block's reads.
struct GradientStatistics {
  static constexpr int loss = 0;
  static constexpr int live_rows = 1;
  static constexpr int times = 2;
  int jumps;
  int reads;
};

/// A seed that holds the inputs of its rows beside their targets, and loads them into a tile.
template <class Seed>
concept LoadsRows = Seed::loads_rows;

template <class T, class Seed>
struct GradientRows : ProblemTask<T> {
  Seed seed;
  Reach reach;  // Of a loss.
  GradientStatistics at;
  LargeBlocks large_blocks = {};
  // These are empty in a step of training.
  RowsView<T> y0_bar = {};
  RowsView<T> context_bar = {};
  RowsView<double> row_times_bar = {};
  RowsView<T> samples_bar = {};
  RowsView<double> change_times_bar = {};
  RowsView<T> change_inputs_bar = {};
  RowsView<RowReport> reports = {};
};

/// What a loss may read beside y. Both are empty if it takes neither.
template <class T>
struct LossInputs {
  Setting<T> setting;
  int context;
  Reach reach;
  Tile<T> bars;  // The loss's own derivatives, by the context and then by the parameters.

  [[nodiscard]] COSTATE_HD int count() const { return context + reach.size; }
};

struct SeedRow {
  template <class T, class Seed>
  COSTATE_HD void operator()(int row, const Seed& seed, RowRange range, const Outputs<T>& outputs,
                             Tile<T> bars, const LossInputs<T>& inputs, Tile<double> losses) const {
    if (!inputs.setting.outcomes[row].live) return;
    losses(0, row) = seed(range.first + row, row, outputs, bars, inputs);
    inputs.setting.outcomes[row].accuracy.loss = losses(0, row);
  }
};

struct SeedEventTimes {
  template <class Seed>
  COSTATE_HD void operator()(int row, const Seed& seed, RowRange range, const Outcome* outcomes,
                             Tile<double> bars) const {
    for (int k = 0; k < outcomes[row].report.events; ++k)
      bars(k, row) = seed.event_time(range.first + row, k);
  }
};

struct SummariseGradient {
  template <class T>
  COSTATE_HD void operator()(int i, double* statistics, GradientStatistics at, const TileRows& rows,
                             Tile<double> losses, Tile<double> times, Tile<double> jumps,
                             Tile<T> reads) const {
    if (i >= at.reads) {
      statistics[i] = count_reads(reads, i - at.reads);
    } else if (i >= GradientStatistics::times) {
      statistics[i] = i >= at.jumps ? rows.sum(jumps, i - at.jumps)
                                    : rows.sum(times, i - GradientStatistics::times);
    } else {
      statistics[i] = i == GradientStatistics::loss ? rows.sum(losses) : rows.live_count();
    }
  }
};

/// Carries each tile forward and straight back, while its steps are still in the cache.
template <class T, class Dynamics, class Seed, bool Piecewise>
struct GradientTask : GradientRows<T, Seed> {
  Dynamics field;

  static constexpr bool differentiable = true;

  template <class Other>
  [[nodiscard]] GradientTask<T, Other, Seed, Piecewise> with_field(const Other& other) const {
    return {*this, other};
  }

  struct Work : WorkBase<T> {
    using Solve = std::conditional_t<Piecewise, PiecewiseAdjoint<T, Dynamics>,
                                     DifferentiableSolve<T, Dynamics>>;

    const GradientTask& task;
    Setting<T> setting;
    Tile<double> losses;
    Tile<T> live;
    LossInputs<T> inputs;
    Solve solve;
    SingleDerivatives<T> singles;

    COSTATE_HD Work(Arena& arena, const GradientTask& given)
        : WorkBase<T>(arena, given),
          task(given),
          setting(task.make_setting(arena, this->rows)),
          losses(arena.row_values<double>()),
          live(arena.row_values<T>()),
          inputs{setting,
                 Seed::reads_inputs ? task.context.columns : 0,
                 Seed::reads_inputs ? task.reach : Reach(),
                 {}},
          solve(arena, task.field, task.solver, task.adjoint, setting, task.times.count),
          singles(arena, solve.core().sizes().probed, task.large_blocks, task.context.columns) {
      inputs.bars = arena.tile<T>(inputs.count());
    }

    COSTATE_HD bool run(Team auto team, RowRange range) {
      if constexpr (LoadsRows<Seed>) {
        task.seed.template load<Piecewise>(team, range, task, setting, solve);
      } else {
        task.template load<Piecewise>(team, range, setting, solve);
      }
      if (!this->rows.differentiate(team, range, *this)) return false;
      const Cotangents<T>& bars = solve.cotangents();
      this->rows.store(team, range, task.y0_bar, bars.y0, T(0));
      this->rows.store(team, range, task.context_bar, bars.context, T(0));
      this->rows.store(team, range, task.row_times_bar, bars.times, 0.0);
      this->rows.store(team, range, task.reports);
      Tile<double> jumps;
      if constexpr (Piecewise) {
        const DiscontinuityCotangents<T>& found = solve.discontinuity_cotangents();
        this->rows.store(team, range, task.samples_bar, found.samples, T(0));
        this->rows.store(team, range, task.change_times_bar, found.change_times, 0.0);
        this->rows.store(team, range, task.change_inputs_bar, found.change_inputs, T(0));
        jumps = found.jumps;
      }
      team.for_each_index(this->counts.statistics, SummariseGradient{}, this->statistics, task.at,
                          this->rows, losses, bars.times, jumps, setting.reads);
      return true;
    }

    COSTATE_HD void forward(Team auto team, RowRange range) {
      solve.forward(team);
      const Tile<T> bars = solve.cotangents().outputs;
      fill(team, bars, solve.outputs().count * solve.outputs().size, 0);
      team.for_each_index(range.count, SeedRow{}, task.seed, range, solve.outputs(), bars, inputs,
                          losses);
      if constexpr (Piecewise) {
        team.for_each_index(range.count, SeedEventTimes{}, task.seed, range, setting.outcomes,
                            solve.discontinuity_cotangents().event_times);
      }
    }

    COSTATE_HD void backward(Team auto team) {
      this->clear_gradient(team);
      solve.backward(team, this->gradient);
      if constexpr (Seed::reads_inputs) {
        team.for_each_row(MarkLive{}, live, setting.outcomes);
        team.template for_each<T>(inputs.context, AddWhere{}, solve.cotangents().context,
                                  inputs.bars, live);
        team.template for_each<T>(inputs.count(), ZeroUnless{}, inputs.bars, live);
        inputs.reach.add_row_sums(team, this->gradient, inputs.bars.from(inputs.context), live);
        if constexpr (Dynamics::traits.user_code) {
          team.for_each_row(AddDirectTerms{}, solve.core().sizes().probed,
                            solve.cotangents().parameters, inputs.reach,
                            inputs.bars.from(inputs.context), live);
        }
      }
      if constexpr (Dynamics::traits.user_code) {
        if (task.refinement.refines && solve.core().actual().user_code)
          singles.judge(team, setting, solve.cotangents());
      }
    }
  };
};

}  // namespace costate::detail
