#pragma once

// Keeps adaptive steps from passing over a short input in code that cannot be scanned. Before the
// solve, the dynamics are sampled along time with the state held still. A sample at which they bend
// sharply is marked, and steps end at every mark.

#include <costate/solvers/detail/field.hpp>
#include <costate/solvers/detail/outputs.hpp>
#include <costate/solvers/detail/stepper.hpp>

namespace costate::detail {

template <class T>
class InputSamples {
 public:
  /// Over the whole span, so that an input which lasts a hundredth of it holds a sample.
  static constexpr int intervals = 128;

  COSTATE_HD InputSamples(Arena& arena, const FieldSizes& sizes, const ParameterView<T>& parameters,
                          bool enabled) {
    if (!enabled) return;
    enabled_ = true;
    rows_ = arena.per_row<Row>();
    times_ = arena.per_row<double>();
    values_ = arena.per_row<T>(2 + 4 * sizes.state);
    parameters_ = arena.array<T>(static_cast<std::size_t>(parameters.stored));
  }

  template <class Forward>
  COSTATE_OUTLINED COSTATE_HD void take(Team auto team, const Forward& forward) const {
    if (!enabled_) return;
    const Probe probe{rows_, {times_, 0}, {values_, team.lanes()}, forward.sizes().state};
    Setting<T> setting = forward.setting();
    setting.nudged = parameters_;
    team.for_each_index(setting.parameters.stored, LiftParameter{}, parameters_,
                        setting.parameters);
    team.for_each_row(Open{}, probe, forward.progress(), forward.outputs(), setting.legs,
                      forward.sizes().opaque ? 0 : gentle_change / forward.sizes().time_weight);
    COSTATE_ROLLED
    for (int k = 0; team.any_row(IsSet{}, probe.sampled()); ++k) {
      const Point<T> point{probe.t, probe.y(), probe.sampled(), forward.shared_tape()};
      forward.field().evaluate(team, setting, point, probe.slope(k));
      if (k >= 2)
        team.sum_features(probe.bends(), probe.size, BendsSharply{}, probe.slope(k - 2),
                          probe.slope(k - 1), probe.slope(k));
      if constexpr (Forward::traits.lock_step) share_largest(team, 1, probe);
      team.for_each_row(Mark{}, probe, k);
    }
  }

  COSTATE_HD void shorten(Team auto team, const auto& forward, const Step<T>& step) const {
    if (enabled_)
      team.for_each_row(Shorten{}, rows_, forward.stepper(), forward.progress().clocks, step,
                        forward.setting().legs);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Row {
    double start;
    double stop;
    double spacing;  // Negative when time runs backward.
    std::uint64_t marks[intervals / 64];

    [[nodiscard]] COSTATE_HD double time(int k) const {
      return fabs(k * spacing) < fabs(stop - start) ? start + k * spacing : stop;
    }
    [[nodiscard]] COSTATE_HD bool is_marked(int k) const {
      return (marks[k / 64] >> (k % 64) & 1U) != 0;
    }
  };

  struct Probe {
    Row* rows;
    Tile<double> t;
    Tile<T> values;
    int size;

    [[nodiscard]] COSTATE_HD Tile<T> sampled() const { return values.only(0); }
    [[nodiscard]] COSTATE_HD Tile<T> bends() const { return values.only(1); }
    [[nodiscard]] COSTATE_HD Tile<T> y() const { return values.from(2); }
    /// Of sample k, while it is among the last three.
    [[nodiscard]] COSTATE_HD Tile<T> slope(int k) const {
      return values.from(2 + (1 + k % 3) * size);
    }

    // In lock-step, all rows have the same marks.

    [[nodiscard]] COSTATE_HD double read(int row, int /*index*/) const {
      return sampled()(0, row) != 0 ? bends()(0, row) : T(0);
    }
    COSTATE_HD void write(int row, const double* largest) const {
      bends()(0, row) = static_cast<T>(*largest);
    }
  };

  // An input would not show while a state or a trained parameter that multiplies it is zero.

  struct LiftParameter {
    COSTATE_HD void operator()(int i, T* values, ParameterView<T> parameters) const {
      const bool lifted = parameters.values[i] == 0 && parameters.moves(i);
      values[i] = lifted ? T(1e-3) : parameters.values[i];
    }
  };

  struct Open {
    COSTATE_HD void operator()(int row, const Probe& probe, const Progress<T>& progress,
                               const Outputs<T>& outputs, const Leg* legs,
                               double least_span) const {
      const Clock clock = progress.clocks[row];
      const double spacing = span_of(outputs, legs, row, clock.t) / intervals;
      probe.rows[row] = {clock.t, clock.stop, copysign(spacing, clock.stop - clock.t), {}};
      probe.sampled()(0, row) =
          clock.moving() && spacing * intervals > least_span && fabs(clock.stop - clock.t) > spacing
              ? 1
              : 0;
      probe.bends()(0, row) = 0;
      probe.t(0, row) = clock.t;
      T largest = 0;
      for (int i = 0; i < probe.size; ++i) largest = larger(largest, fabs(progress.y(i, row)));
      for (int i = 0; i < probe.size; ++i)
        probe.y()(i, row) =
            progress.y(i, row) != 0 ? progress.y(i, row) : T(1e-3) * (largest > 0 ? largest : 1);
    }
  };

  struct BendsSharply {
    template <class V>
    COSTATE_HD V operator()(Site<V> at, Tile<T> before, Tile<T> middle, Tile<T> after) const {
      const V early = middle[at] - before[at];
      const V late = after[at] - middle[at];
      const V least =
          T(0.5) * larger(fabs(early), fabs(late)) + 100 * epsilon<T> * fabs(middle[at]);
      return where(fabs(late - early) > least, V(1), V(0));
    }
  };

  struct Mark {
    COSTATE_HD void operator()(int row, const Probe& probe, int k) const {
      if (probe.sampled()(0, row) == 0) return;
      Row& own = probe.rows[row];
      if (probe.bends()(0, row) != 0) own.marks[(k - 1) / 64] |= std::uint64_t{1} << ((k - 1) % 64);
      if (k == intervals || probe.t(0, row) == own.stop) probe.sampled()(0, row) = 0;
      probe.t(0, row) = own.time(k + 1);
    }
  };

  struct Shorten {
    COSTATE_HD void operator()(int row, const Row* rows, const Stepper<T>& stepper,
                               const Clocks& clocks, const Step<T>& step, const Leg* legs) const {
      const Row& own = rows[row];
      if (step.active(0, row) == 0) return;
      if (legs != nullptr && is_endless(legs[row].end)) {
        // There is no span to sample, but the stages of such steps leave no gap of a hundredth.
        const double start = step.start(row);
        const double end = start + copysign(legs[row].span(start) / 64, own.spacing);
        if (end != start && reaches(start, step.end(row), end))
          stepper.template aim<double>({0, row}, step, clocks[row], end);
        return;
      }
      if (own.spacing == 0) return;
      const double from = (step.start(row) - own.start) / own.spacing;
      const double to = smaller((step.end(row) - own.start) / own.spacing, double{intervals});
      // A mark next to either end is as good as sampled.
      for (int k = static_cast<int>(smaller(from + 1.01, to + 1)); k < to - 0.01; ++k) {
        if (own.is_marked(k))
          return stepper.template aim<double>({0, row}, step, clocks[row], own.time(k));
      }
    }
  };

 private:
  /// A unit of a network whose input changes less than this over the span bends too slowly to hide.
  static constexpr double gentle_change = 50;

  bool enabled_ = false;
  Row* rows_ = nullptr;
  double* times_ = nullptr;
  T* values_ = nullptr;
  T* parameters_ = nullptr;
};

}  // namespace costate::detail
