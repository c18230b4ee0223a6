#pragma once

// Fixed explicit steps of a single row, and their discrete adjoint, with the field inlined and
// every point of the FixedGrid kept. explicit_stages.hpp has the formulas.
//
// These loops only say whether all went well. If not, the general solve runs, and finds the cause.

#include <costate/dynamics/field.hpp>
#include <costate/simd/pack.hpp>
#include <costate/solvers/steps/fixed_grid.hpp>
#include <costate/tile/host_unrolled.hpp>

namespace costate::detail {

/// The memory of OneRowSteps.
template <class T>
struct OneRowRecord {
  // For each point.
  T* states;
  T* slopes;
  T* tapes;
  // For each stage of one step, as in DiscreteAdjoint.
  T* state_bars;
  T* unit_slope_bars;
  // For one evaluation.
  T* spare;
  T* saved;

  OneRowRecord(Arena& arena, const FieldSizes& sizes, const Method<T>& method, int steps)
      : states(each_point(arena, method, steps, sizes.state)),
        slopes(each_point(arena, method, steps, sizes.state)),
        tapes(each_point(arena, method, steps, sizes.tape)),
        state_bars(arena.per_row<T>(method.stages * sizes.state)),
        unit_slope_bars(arena.per_row<T>(method.stages * sizes.state)),
        spare(arena.per_row<T>(3 * sizes.state + sizes.context + sizes.tape)),
        saved(arena.per_row<T>(sizes.pullback)) {}

 private:
  static T* each_point(Arena& arena, const Method<T>& method, int steps, int size) {
    return arena.array<T>(
        static_cast<std::size_t>((std::ptrdiff_t{steps} * method.last + 1) * size));
  }
};

/// `Size` is that of the state, or 0 if it is not known when compiling.
template <class T, class Dynamics, class SomeTeam, int Size>
class OneRowSteps {
 public:
  OneRowSteps(SomeTeam team, const Dynamics& field, const Setting<T>& setting, FixedGrid<T>& grid,
              const OneRowRecord<T>& record)
      : team_(team),
        field_(field),
        setting_(setting),
        grid_(grid),
        record_(record),
        sizes_(field.sizes()),
        last_(grid.method().last) {}

  /// Writes the states at all times, the first included.
  bool forward(const T* y0, T* outputs) const {
    each([&](int i) { outputs[i] = state(0)[i] = y0[i]; });

    if constexpr (Size > 0) {
      take_steps_in_registers(y0);
    } else {
      take_steps();
    }
    bool is_sound = repeats(0);
    for (const auto& output : grid_.outputs()) {
      outputs += size();
      interpolate(output, outputs);
      each([&](int i) { is_sound = is_sound && is_finite(outputs[i]); });
    }
    return is_sound && setting_.outcomes->live;
  }

  /// Follows `forward`. Writes the first two bars, and adds to `gradient` unless it is null.
  bool backward(const T* outputs_bar, T* y0_bar, T* context_bar, T* gradient) const {
    const auto outputs = grid_.outputs();
    each([&](int i) { y0_bar[i] = slope_bar()[i] = 0; });
    for (int i = 0; i < sizes_.context; ++i) context_bar[i] = 0;
    std::size_t j = outputs.size();
    for (int step = grid_.steps() - 1; step >= 0; --step) {
      for (int stage = 0; stage <= last_; ++stage) {
        each([&](int i) {
          state_bar(stage)[i] = stage == last_ ? y0_bar[i] : 0;
          unit_slope_bar(stage)[i] = 0;
        });
      }
      for (; j > 0 && outputs[j - 1].step == step; --j)
        seed(outputs[j - 1], outputs_bar + static_cast<int>(j) * size());
      reverse_stages(step, context_bar, gradient);
      each([&](int i) { y0_bar[i] = state_bar(0)[i]; });
      for (int stage = 1; stage <= last_; ++stage)
        each([&](int i) { y0_bar[i] += state_bar(stage)[i]; });
    }
    each([&](int i) { y0_bar[i] += outputs_bar[i]; });
    return setting_.outcomes->live && all_finite(y0_bar, size()) &&
           all_finite(context_bar, sizes_.context);
  }

 private:
  [[nodiscard]] int size() const { return Size > 0 ? Size : sizes_.state; }
  [[nodiscard]] T* state(std::ptrdiff_t point) const { return record_.states + point * size(); }
  [[nodiscard]] T* slope(std::ptrdiff_t point) const { return record_.slopes + point * size(); }
  [[nodiscard]] T* tape(std::ptrdiff_t point) const { return record_.tapes + point * sizes_.tape; }
  [[nodiscard]] T* slope_bar() const { return record_.spare; }
  [[nodiscard]] T* state_bar(int stage) const { return record_.state_bars + stage * size(); }
  [[nodiscard]] T* unit_slope_bar(int stage) const {
    return record_.unit_slope_bars + stage * size();
  }

  void each(const auto& body) const {
    if constexpr (Size > 0) {
      host_unrolled<Size>(body);
    } else {
      for (int i = 0; i < size(); ++i) body(i);
    }
  }

  void take_steps() const {
    const Combination<T>* const earlier = grid_.method().scheme->earlier;
    evaluate(0, state(0), slope(0), tape(0));
    for (int step = 0, first = 0; step < grid_.steps(); ++step, first += last_) {
      const T h = grid_.sizes()[step];
      for (int stage = 1, point = first + 1; stage <= last_; ++stage, ++point) {
        combine(earlier[stage], slope(first), [&](int i, T sum) {
          state(point)[i] = stage_state(state(first)[i], h, T(1), sum);
        });
        if (point < grid_.evaluations()) evaluate(point, state(point), slope(point), tape(point));
      }
    }
  }

  /// The same, unrolled. Each stage waits for the one before, so that one's slope stays out of
  /// memory, and is the last term to be added.
  void take_steps_in_registers(const T* y0) const {
    const auto& couplings = grid_.method().scheme->first_stages.couplings;
    const int evaluations = grid_.evaluations();
    T y[Size];
    T dy[Size];
    const auto evaluate_and_keep = [&](int point) {
      evaluate(point, y, dy, nullptr);
      each([&](int i) { keep(slope(point) + i, dy[i]); });
    };
    each([&](int i) { y[i] = y0[i]; });
    evaluate_and_keep(0);
    for (int step = 0, first = 0; step < grid_.steps(); ++step, first += last_) {
      const T h = grid_.sizes()[step];
      host_unrolled<Scheme<T>::few_stages - 1>([&](int before) {
        if (before >= last_) return;
        const T* const weights = couplings[before + 1];
        each([&](int i) {
          if (before > 0) y[i] = state(first)[i];
          T sum = weights[0] * slope(first)[i];
          host_unrolled<Scheme<T>::few_stages - 2>([&](int j) {
            if (j > 0 && j < before)
              sum = multiply_add(weights[j], slope(first)[j * Size + i], sum);
          });
          if (before > 0) y[i] = stage_state(y[i], h, T(1), sum);
          y[i] = stage_state(y[i], h * weights[before], T(1), dy[i]);
          keep(state(first) + (before + 1) * Size + i, y[i]);
        });
        if (first + before + 1 < evaluations) evaluate_and_keep(first + before + 1);
      });
    }
  }

  /// Compilers would join neighbouring stores into one vector, and then the arithmetic before them,
  /// so that every column would wait for the slowest.
  static void keep(volatile T* to, T value) { *to = value; }

  void reverse_stages(int step, T* context_bar, T* gradient) const {
    const Combination<T>* const later = grid_.method().scheme->later;
    const T h = grid_.sizes()[step];
    for (int stage = last_; stage >= 0; --stage) {
      // The last stage adds to what stage 0 of the next step has left, so each point is pulled back
      // once.
      combine(later[stage], state_bar(0), [&](int i, T sum) {
        slope_bar()[i] =
            h * (unit_slope_bar(stage)[i] + sum) + (stage == last_ ? slope_bar()[i] : 0);
      });
      const int point = step * last_ + stage;
      if ((stage > 0 || step == 0) && point < grid_.evaluations())
        pull_back(point, state_bar(stage), context_bar, gradient);
    }
  }

  /// take(i, the combination of column i of `stages`), for each column.
  void combine(const Combination<T>& combination, T* stages, const auto& take) const {
    if constexpr (Size > 0) {
      T sums[Size] = {};
      for (const auto& term :
           std::span(combination.terms, static_cast<std::size_t>(combination.count)))
        each([&](int i) {
          sums[i] = multiply_add(term.weight, stages[term.stage * Size + i], sums[i]);
        });
      each([&](int i) { take(i, sums[i]); });
    } else {
      each([&](int i) { take(i, combination(TileIndex<T>{i, 0}, {stages, 1}, size())); });
    }
  }

  [[nodiscard]] Stage<T> stage_at(int point, T* y, T& one, T* own_tape) const {
    return {{grid_.times() + point, 0}, {y, 1}, {&one, 0}, {own_tape, 1}};
  }

  /// Objects that are passed on through memory would stall this, so all below it is inlined.
  __attribute__((flatten)) void evaluate(int point, T* y, T* dy, T* own_tape) const {
    T one = 1;
    field_.evaluate(team_, setting_, stage_at(point, y, one, own_tape), {dy, 1});
  }

  /// Whether users' code gives the slope at a point again, as nearly as `check_repeats` asks.
  [[nodiscard]] bool repeats([[maybe_unused]] int point) const {
    bool agrees = true;
    if constexpr (Dynamics::traits.user_code) {
      T* const again = record_.spare + size();
      evaluate(point, state(point), again, again + size());
      each([&](int i) {
        const T first = slope(point)[i];
        agrees = agrees && is_finite(first + again[i]) &&
                 fabs(again[i] - first) <= 1000 * epsilon<T> * fabs(first);
      });
    }
    return agrees;
  }

  void interpolate(const typename FixedGrid<T>::Output& output, T* y) const {
    const int first = output.step * last_;
    if (output.is_end) return each([&](int i) { y[i] = state(first + last_)[i]; });
    each([&](int i) {
      T sum = 0;
      for (int stage = 0; stage <= last_; ++stage)
        sum += output.weights[stage] * slope(first + stage)[i];
      y[i] = stage_state(state(first)[i], grid_.sizes()[output.step], T(1), sum);
    });
  }

  /// The reverse of `interpolate`.
  void seed(const typename FixedGrid<T>::Output& output, const T* bar) const {
    each([&](int i) { state_bar(output.is_end ? last_ : 0)[i] += bar[i]; });
    for (int stage = 0; !output.is_end && stage <= last_; ++stage)
      each([&](int i) { unit_slope_bar(stage)[i] += output.weights[stage] * bar[i]; });
  }

  /// Adds what flows back from the slope at a point, whose cotangent is `slope_bar()`.
  __attribute__((flatten)) void pull_back(int point, T* y_bar, T* context_bar, T* gradient) const {
    // The caller may have changed something that the dynamics read.
    if (!repeats(point)) setting_.outcomes->live = false;
    T one = 1;
    const Stage<T> stage = stage_at(point, state(point), one, tape(point));
    const Tile<T> spare{record_.spare, 1};
    const Pullback<T> bars{
        spare, spare.from(size()), spare.from(2 * size()), {}, {record_.saved, 1}};
    field_.pull_back(team_, setting_, stage, bars);
    if (gradient != nullptr)
      field_.accumulate(team_, setting_, stage, bars.saved, stage.active, gradient);
    each([&](int i) { y_bar[i] += bars.y(i, 0); });
    add_row(Tile<T>{context_bar, 1}, bars.context, sizes_.context, 0);
  }

  SomeTeam team_;
  const Dynamics& field_;
  const Setting<T>& setting_;
  FixedGrid<T>& grid_;
  OneRowRecord<T> record_;
  FieldSizes sizes_;
  int last_;
};

}  // namespace costate::detail
