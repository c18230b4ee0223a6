#pragma once

// Keeps adaptive steps from passing over a short input in code that cannot be scanned. Before a
// step longer than a hundredth of the span, the dynamics are sampled along its tangent. The step
// ends short of where their fourth difference is large beside the second, and steps there are as
// short as the samples are apart.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/outputs.hpp>
#include <costate/solvers/steps/stepper.hpp>

namespace costate::detail {

template <class T>
class InputSamples {
 public:
  COSTATE_HD InputSamples(Arena& arena, const FieldSizes& sizes, bool opaque,
                          const ParameterView<T>& parameters, bool enabled) {
    if (!enabled) return;
    enabled_ = true;
    least_span_ = opaque ? 0 : gentle_change / sizes.time_weight;
    counts_ = arena.per_row<int>();
    times_ = arena.per_row<double>();
    values_ = arena.per_row<T>(3 + (2 + window) * sizes.state);
    parameters_ = arena.array<T>(static_cast<std::size_t>(parameters.stored));
  }

  COSTATE_HD void begin(Team auto team, const ParameterView<T>& parameters) const {
    if (enabled_) team.for_each_index(parameters.stored, LiftParameter{}, parameters_, parameters);
  }

  COSTATE_HD void shorten(Team auto team, const auto& forward, const Step<T>& step) const {
    if (!enabled_) return;
    COSTATE_ROLLED
    for (int k = 0; behind_barrier(*this).advance(team, behind_barrier(forward), step, k); ++k)
      behind_barrier(*this).sample(team, behind_barrier(forward), k);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Samples {
    Tile<double> t;
    Tile<T> values;
    int size;

    [[nodiscard]] COSTATE_HD Tile<T> sampled() const { return values.only(0); }
    [[nodiscard]] COSTATE_HD Tile<T> bends() const { return values.only(1); }
    [[nodiscard]] COSTATE_HD Tile<T> elapsed() const { return values.only(2); }
    [[nodiscard]] COSTATE_HD Tile<T> first_y() const { return values.from(3); }
    [[nodiscard]] COSTATE_HD Tile<T> y() const { return values.from(3 + size); }
    /// Of sample k, while it is in the window.
    [[nodiscard]] COSTATE_HD Tile<T> slope(int k) const {
      return values.from(3 + (2 + k % window) * size);
    }
  };

  struct View : Samples {
    Step<T> step;
    Outputs<T> outputs;
    const Segment* segments;
    int* counts;  // Of the intervals in each row's step.

    [[nodiscard]] COSTATE_HD double span(int row) const {
      return span_of(outputs, segments, row, step.end(row));
    }
    [[nodiscard]] COSTATE_HD double time(int row, int k) const {
      return time_at(static_cast<double>(k) / counts[row], step.start(row), step.end(row));
    }

    // In lock-step, all rows end their step together.

    [[nodiscard]] COSTATE_HD double read(int row, int /*index*/) const {
      return this->sampled()(0, row) != 0 ? this->bends()(0, row) : T(0);
    }
    COSTATE_HD void write(int row, const double* largest) const {
      this->bends()(0, row) = static_cast<T>(*largest);
    }
  };

  // An input would not show while a factor on it is zero, so the samples are a little off the
  // solution, and trained parameters are not zero in them.

  struct LiftParameter {
    COSTATE_HD void operator()(int i, T* values, ParameterView<T> parameters) const {
      const bool lifted = parameters.values[i] == 0 && parameters.moves(i);
      values[i] = lifted ? T(1e-3) : parameters.values[i];
    }
  };

  struct Open {
    COSTATE_HD void operator()(int row, const View& view, Tile<T> y, double least_span) const {
      const double span = view.span(row);
      const double size = fabs(view.step.end(row) - view.step.start(row));
      const bool samples = view.step.active(0, row) != 0 && span > least_span && size > span / 100;
      view.sampled()(0, row) = samples ? 1 : 0;
      view.bends()(0, row) = view.elapsed()(0, row) = 0;
      if (!samples) return;
      view.counts[row] = larger(window - 1, static_cast<int>(ceil(intervals * size / span)));
      view.t(0, row) = view.step.start(row);
      T largest = 0;
      for (int i = 0; i < view.step.size; ++i) largest = larger(largest, fabs(y(i, row)));
      if (largest == 0) largest = 1;
      for (int i = 0; i < view.step.size; ++i) {
        const T scale = y(i, row) != 0 ? y(i, row) : largest;
        view.first_y()(i, row) = y(i, row) + T(1e-3) * static_cast<T>(2 + hashed_sign(i)) * scale;
      }
    }
  };

  struct Extrapolate {
    COSTATE_HD void operator()(auto at, Tile<T> y, Tile<T> first, Tile<T> elapsed,
                               Tile<T> slope) const {
      y[at] = first[at] + elapsed[at] * slope[at];
    }
  };

  struct BendsSharply {
    template <class V>
    COSTATE_HD V operator()(TileIndex<V> at, Tile<T> a, Tile<T> b, Tile<T> c, Tile<T> d,
                            Tile<T> e) const {
      const V early = (c[at] - b[at]) - (b[at] - a[at]);
      const V middle = (d[at] - c[at]) - (c[at] - b[at]);
      const V late = (e[at] - d[at]) - (d[at] - c[at]);
      const V noise =
          100 * epsilon<T> * (fabs(a[at]) + fabs(e[at])) + T(1e-3) * fabs(e[at] - a[at]);
      const V least = T(0.25) * larger(fabs(middle), larger(fabs(early), fabs(late))) + noise;
      return where(fabs((late - middle) - (middle - early)) > least, V(1), V(0));
    }
  };

  struct Advance {
    COSTATE_HD void operator()(int row, const View& view, const ErrorControl<T>& error_control,
                               const ControllerStates& controls, int k) const {
      if (view.sampled()(0, row) == 0) return;
      const bool bends = view.bends()(0, row) != 0;
      const ControllerState control = controls[row];
      if (bends) {
        const double shortest =
            control.t + copysign(view.span(row) / intervals, view.step.end(row) - control.t);
        error_control.template aim<double>({0, row}, view.step, control,
                                           k >= window ? view.time(row, k - 3) : shortest);
      }
      if (bends || k == view.counts[row]) {
        view.sampled()(0, row) = 0;
        return;
      }
      view.t(0, row) = view.time(row, k + 1);
      view.elapsed()(0, row) = static_cast<T>(view.t(0, row) - control.t);
    }
  };

 private:
  /// Tests the samples before number k, and places that one. False if no row needs it.
  template <class Forward>
  [[nodiscard]] COSTATE_RARE COSTATE_HD bool advance(Team auto team, const Forward& forward,
                                                     const Step<T>& step, int k) const {
    const View view{samples(team, step.size), step, forward.outputs(), forward.setting().segments,
                    counts_};
    if (k == 0) team.for_each_row(Open{}, view, forward.progress().y, least_span_);
    if (k >= window) {
      team.sum_features(view.bends(), step.size, BendsSharply{}, view.slope(k - 5),
                        view.slope(k - 4), view.slope(k - 3), view.slope(k - 2), view.slope(k - 1));
      if constexpr (Forward::traits.lock_step) share_largest(team, 1, view);
    }
    if (k > 0)
      team.for_each_row(Advance{}, view, forward.error_control(), forward.progress().controls,
                        k - 1);
    if (!team.any_row(IsSet{}, view.sampled())) return false;
    team.template for_each<T>(step.size, Extrapolate{}, view.y(), view.first_y(), view.elapsed(),
                              forward.progress().slope);
    return true;
  }

  /// It holds nothing across the evaluation, which needs nearly all of a GPU thread's registers.
  COSTATE_HD void sample(Team auto team, const auto& forward, int k) const {
    const Samples own = samples(team, forward.sizes().state);
    Setting<T> setting = forward.setting();
    setting.nudged = parameters_;
    const Stage<T> stage{own.t, own.y(), own.sampled(), forward.shared_tape()};
    forward.field().evaluate(team, setting, stage, own.slope(k));
  }

  [[nodiscard]] COSTATE_HD Samples samples(Team auto team, int size) const {
    return {{times_, 0}, {values_, team.lanes()}, size};
  }

  /// Over the whole span, so that an input which lasts a hundredth of it holds a sample.
  static constexpr int intervals = 128;
  static constexpr int window = 5;
  /// A unit of a network whose input changes less than this over the span bends too slowly to hide.
  static constexpr double gentle_change = 50;

  bool enabled_ = false;
  double least_span_ = 0;
  int* counts_ = nullptr;
  double* times_ = nullptr;
  T* values_ = nullptr;
  T* parameters_ = nullptr;
};

}  // namespace costate::detail
