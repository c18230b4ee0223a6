#pragma once

// A problem as its tiles see it, on whichever device they run.

#include <costate/dynamics/fields/any_field.hpp>
#include <costate/dynamics/systems/segment_schedule.hpp>
#include <costate/sharding/arguments/dynamics.hpp>
#include <costate/sharding/calls/task.hpp>

namespace costate::detail {

struct TimesView {
  RowsView<const double> values;
  RowsView<const int> lasts;  // Null if all rows share one list.
  int count = 0;

  COSTATE_HD void load(Team auto team, RowRange range, Tile<double> times, int* last) const {
    load_rows(team, times, count, range, values);
    const Tile<int> tile{last, 0};
    if (lasts.data != nullptr) return load_rows(team, tile, 1, range, lasts);
    team.for_each_row(SetLast{}, last, count - 1);
  }

  [[nodiscard]] COSTATE_HD int last_of(Index row) const {
    return lasts.data != nullptr ? *lasts.row(row) : count - 1;
  }

  struct SetLast {
    COSTATE_HD void operator()(int row, int* last, int value) const { last[row] = value; }
  };
};

struct BoundLastTime {
  COSTATE_HD void operator()(int row, Tile<double> times, const int* last) const {
    double& t = times(last[row], row);
    if (is_infinite(t)) t = copysign(endless_time, t);
  }
};

struct DropoutMasks {
  Dropout dropout;
  Index index = 0;

  [[nodiscard]] COSTATE_HD DropoutMasks row(Index at) const { return {dropout, at}; }
  COSTATE_HD double operator[](int unit) const { return dropout.mask(index, unit); }
};

/// The rows that have read a block. One that failed later counts too.
template <class T>
COSTATE_HD double count_reads(Tile<T> reads, int block) {
  double count = 0;
  for (int row = 0; row < reads.stride; ++row) count += reads(block, row);
  return count;
}

/// The values that the rows of a tangent solve perturb in turn.
struct OwnDirections {
  const int* offsets = nullptr;
  int count = 0;

  [[nodiscard]] COSTATE_HD const int* row(Index at) const { return offsets + at % count; }
};

template <class T>
struct ProblemTask : TaskBase<T> {
  static constexpr bool has_field = true;

  RowsView<const T> y0;
  RowsView<const T> context;
  TimesView times;
  Dropout dropout;
  Discontinuities discontinuities;
  TimesView knots = {};
  RowsView<const double> samples = {};
  TimesView change_times = {};
  RowsView<const double> change_inputs = {};
  OwnDirections directions = {};

  COSTATE_HD Setting<T> make_setting(Arena& arena, const TileRows& rows) const {
    Setting<T> setting;
    setting.parameters = this->parameters;
    setting.context = arena.tile<T>(context.columns);
    setting.outcomes = rows.outcomes();
    setting.reads = arena.tile<T>(this->parameters.blocks + (directions.count > 0 ? 1 : 0));
    setting.masks = arena.tile<T>(dropout.units);
    setting.discontinuities = &discontinuities;
    return setting;
  }

  /// The part of `load` that reads no input.
  COSTATE_HD void start(Team auto team, RowRange range, const Setting<T>& setting) const {
    const DropoutMasks masks{dropout, 0};
    load_rows(team, setting.masks, dropout.units, range, masks);
    fill(team, setting.reads, this->parameters.blocks, 0);
    if (directions.count > 0)
      load_rows(team, setting.reads.from(this->parameters.blocks), 1, range, directions);
  }

  template <bool Piecewise>
  COSTATE_HD void load(Team auto team, RowRange range, const Setting<T>& setting,
                       const auto& solve) const {
    const Outputs<T>& outputs = solve.outputs();
    load_rows(team, outputs.state(0), y0.columns, range, y0);
    load_rows(team, setting.context, context.columns, range, context);
    start(team, range, setting);
    times.load(team, range, outputs.times, outputs.last);
    if constexpr (Piecewise) {
      team.for_each_row(BoundLastTime{}, outputs.times, outputs.last);
      const SegmentSchedule& schedule = solve.schedule();
      copy(team, solve.initial(), outputs.state(0), y0.columns);
      knots.load(team, range, schedule.knots, schedule.last_knot);
      load_rows(team, schedule.samples, samples.columns, range, samples);
      change_times.load(team, range, schedule.change_times, schedule.last_change);
      load_rows(team, schedule.change_inputs, change_inputs.columns, range, change_inputs);
    }
  }
};

}  // namespace costate::detail
