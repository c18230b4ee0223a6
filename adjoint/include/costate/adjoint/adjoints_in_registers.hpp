#pragma once

// The stages of both adjoints for a small functor, with one row in a GPU thread's registers. Step
// control, outputs and failures stay with the strategies. Each row sums its cotangents of the
// parameters over the stages, so that a step adds to the gradient only once.

#include <costate/adjoint/interpolated_state.hpp>
#include <costate/solvers/steps/explicit_stages.hpp>
#include <costate/solvers/steps/stages_in_registers.hpp>

namespace costate::detail {

/// The tiles of DiscreteAdjoint that the reverse of a step reads and writes.
template <class T>
struct ReverseTiles {
  Tile<T> state_bars;       // Each stage's Ybar, which starts as the share of the outputs.
  Tile<T> unit_slope_bars;  // The same for u.
  Tile<T> time_bars;        // Null if nobody wants them.
  Tile<T> carried;
  Tile<T> stepped;
  Tile<T> needs_end_slope;
  Tile<T> y_bar;           // Receives the cotangent of the step's start.
  Tile<T> context_sum;     // Gains that of the context.
  Tile<T> parameter_sums;  // Receives that of the parameters.
  Pullback<T> room;
};

struct ReverseInRegisters {
  template <class T, class Forward>
  COSTATE_OUTLINED COSTATE_HD void operator()(int row, const Forward& forward, const Step<T> step,
                                              const ReverseTiles<T> tiles) const {
    const auto field = forward.field();
    const Setting<T>& setting = forward.setting();
    constexpr int size = columns_in_registers<std::remove_const_t<decltype(field)>>;
    const int parameters = forward.sizes().pullback;
    clear_row(tiles.parameter_sums, parameters, row);
    if (tiles.stepped(0, row) == 0) return;
    clear_row(tiles.room.saved, parameters, row);

    const T h = step.h(0, row);
    PendingSums<T, size> pending;
    T total[size] = {};
    COSTATE_ROLLED
    for (int stage = step.last; stage >= 0; --stage) {
      const Tile<T> state_bar = tiles.state_bars.from(stage * size);
      T slope_bar[size];
      T bar[size] = {};
      unrolled<size>([&](int i) {
        slope_bar[i] = h * (tiles.unit_slope_bars(stage * size + i, row) += pending[i]);
        if (stage == step.last) slope_bar[i] += tiles.carried(i, row);
        if (stage == 0) tiles.carried(i, row) = slope_bar[i];
      });
      if (stage > 0 && (stage < step.last || tiles.needs_end_slope(0, row) != 0)) {
        T y[size];
        unrolled<size>([&](int i) { y[i] = step.state(stage)(i, row); });
        Pullback<T> pullback = tiles.room;
        if (tiles.time_bars.data != nullptr) pullback.t = tiles.time_bars.only(stage);
        field.pull_back_row(row, setting, static_cast<T>(step.times(stage, row)), y, slope_bar, bar,
                            pullback);
        add_row(tiles.context_sum, pullback.context, forward.sizes().context, row);
        add_row(tiles.parameter_sums, pullback.saved, parameters, row);
      }
      unrolled<size>([&](int i) { total[i] += bar[i] = state_bar(i, row) += bar[i]; });
      pending.advance(forward.method().scheme->behind[stage], bar);
    }
    unrolled<size>([&](int i) { tiles.y_bar(i, row) = total[i]; });
  }
};

/// The stages of a backward step of `checkpointed`, whose state is a, the context's cotangent and
/// any probes. The tape of stage 0 receives the sum over stages of b x the parameters' slopes.
struct SolveAdjointInRegisters {
  template <class T, class Forward>
  COSTATE_OUTLINED COSTATE_HD void operator()(int row, const Forward& forward, const Step<T>& step,
                                              const Step<T>& crossed,
                                              const InterpolatedState<T>& interpolated,
                                              Tile<T> errors) const {
    const auto field = forward.field();
    const Setting<T>& setting = forward.setting();
    constexpr int size = columns_in_registers<std::remove_const_t<decltype(field)>>;
    const Method<T>& method = forward.method();
    const Scheme<T>& scheme = *method.scheme;
    const int probes_at = size + forward.sizes().context;
    const Tile<T> sums = step.tape(0);
    const Tile<T> saved = step.tape(1);
    clear_row(sums, 2 * step.tape_size, row);

    typename InterpolatedState<T>::template Column<T> columns[size];
    unrolled<size>([&](int i) {
      columns[i] = interpolated.column(TileIndex<T>{i, row}, scheme, crossed, errors);
    });
    solve_stages_in_registers<size>(scheme, step, 0, row, [&](int stage, T* a, T* slope) {
      const double t = step.times(stage, row);
      const auto fraction =
          static_cast<T>(interpolated.fraction(TileIndex<double>{0, row}, crossed, t));
      T y[size];
      T negated[size];
      unrolled<size>([&](int i) {
        interpolated.state(stage)(i, row) = y[i] = columns[i].at(fraction);
        negated[i] = -a[i];
      });
      field.pull_back_row(row, setting, static_cast<T>(t), y, negated, slope,
                          {{}, {}, step.slope(stage).from(size), {}, saved});
      const auto b = static_cast<T>(scheme.b[stage]);
      COSTATE_ROLLED
      for (int i = 0; i < step.tape_size; ++i) {
        if (b != 0) sums(i, row) += b * saved(i, row);
        if (probes_at < step.size) step.slope(stage)(probes_at + i, row) = saved(i, row);
      }
    });

    // The other columns feed nothing back, and error control reads only two of their states.
    COSTATE_ROLLED
    for (int k = 0; k < 2 * (step.size - size); ++k) {
      const int stage = k % 2 == 0 ? method.near_end : step.last;
      StageState{}(TileIndex<T>{size + k / 2, row}, step.state(stage), step.states, step.h,
                   step.active, step.slopes, step.size, scheme.earlier + stage);
    }
  }
};

}  // namespace costate::detail
