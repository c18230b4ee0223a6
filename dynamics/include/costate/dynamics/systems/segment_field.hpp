#pragma once

// A field on one segment of a solve. It keeps the time on the segment's side of a jump, and
// evaluates the signal, which is a polynomial there. Its context is the row's own, followed by the
// coefficients of each channel; that of the field inside has the channels' values in their place.

#include <costate/dynamics/field.hpp>

#include <utility>

namespace costate::detail {

struct SignalShape {
  int channels = 0;
  int terms = 0;  // Of each polynomial.
};

template <class T, class Inner>
class SegmentField {
 public:
  static constexpr Traits traits = Inner::traits | Traits{.piecewise = true};

  SegmentField(Inner inner, int own_context, SignalShape signal)
      : inner_(std::move(inner)), own_(own_context), signal_(signal) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    FieldSizes sizes = inner_.sizes();
    sizes.context = own_ + signal_.channels * signal_.terms;
    sizes.scratch += 2 * time_features + 2 * inner_context();
    return sizes;
  }

  COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                           Tile<T> dy) const {
    const Inside inside = enter(team, setting, stage);
    inner_.evaluate(team, inside.setting, inside.stage, dy);
  }

  COSTATE_HD void scan(Team auto team, const Setting<T>& setting, Interval<T> interval) const {
    const Inside inside = enter(team, setting, interval.first);
    const Tile<double> last_t = as_doubles(setting.scratch.from(time_features));
    if (signal_.channels > 0) interval.last_context = inside.setting.context.from(inner_context());
    team.for_each_row(Enter{}, own_, signal_, setting, interval.last.t, last_t,
                      interval.last_context);
    interval.first = inside.stage;
    interval.last.t = last_t;
    interval.steady_context = own_;
    inner_.scan(team, inside.setting, interval);
  }

  COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                            const Pullback<T>& pullback) const {
    const Inside inside = enter(team, setting, stage);
    Pullback<T> inner = pullback;
    if (signal_.channels > 0) inner.context = inside.setting.context.from(inner_context());
    inner_.pull_back(team, inside.setting, inside.stage, inner);
    if (signal_.channels == 0) return;
    team.for_each_row(Leave{}, own_, signal_, setting, inside.stage, inner.context, pullback);
  }

  COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                             Tile<T> saved, Tile<T> weights, T* gradient) const {
    const Inside inside = enter(team, setting, stage);
    inner_.accumulate(team, inside.setting, inside.stage, saved, weights, gradient);
  }

  COSTATE_HD void probe(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                        Tile<T> saved, Tile<T> probes) const {
    const Inside inside = enter(team, setting, stage);
    inner_.probe(team, inside.setting, inside.stage, saved, probes);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Enter {
    COSTATE_HD void operator()(int row, int own, SignalShape signal, const Setting<T>& setting,
                               Tile<double> t, Tile<double> inner_t, Tile<T> context) const {
      const Segment& segment = setting.segments[row];
      inner_t(0, row) = segment.inside(t(0, row));
      if (signal.channels == 0) return;
      const double s = (inner_t(0, row) - segment.knot) / segment.width;
      copy_row(context, setting.context, own, row);
      for (int channel = 0; channel < signal.channels; ++channel) {
        const Tile<T> coefficients = setting.context.from(own + channel * signal.terms);
        double value = 0;
        for (int m = signal.terms - 1; m >= 0; --m) value = value * s + coefficients(m, row);
        context(own + channel, row) = static_cast<T>(value);
      }
    }
  };

  struct Leave {
    COSTATE_HD void operator()(int row, int own, SignalShape signal, const Setting<T>& setting,
                               const Stage<T>& stage, Tile<T> inner_bar,
                               const Pullback<T>& pullback) const {
      if (stage.active(0, row) == 0) return;
      const Segment& segment = setting.segments[row];
      const double s = (stage.t(0, row) - segment.knot) / segment.width;
      copy_row(pullback.context, inner_bar, own, row);
      double s_bar = 0;
      for (int channel = 0; channel < signal.channels; ++channel) {
        double bar = inner_bar(own + channel, row);  // Times s^m.
        for (int m = 0, i = own + channel * signal.terms; m < signal.terms; ++m, ++i) {
          pullback.context(i, row) = static_cast<T>(bar);
          if (m + 1 < signal.terms) s_bar += (m + 1) * bar * setting.context(i + 1, row);
          bar *= s;
        }
      }
      if (pullback.t.data != nullptr) pullback.t(0, row) += static_cast<T>(s_bar / segment.width);
    }
  };

 private:
  template <class>
  friend struct FunctorJacobian;

  struct Inside {
    Setting<T> setting;
    Stage<T> stage;
  };

  static constexpr int time_features = features_of_double<T>;

  [[nodiscard]] COSTATE_HD int inner_context() const { return own_ + signal_.channels; }

  [[nodiscard]] COSTATE_HD Inside enter(Team auto team, const Setting<T>& setting,
                                        const Stage<T>& stage) const {
    Inside inside{setting, stage};
    inside.stage.t = as_doubles(setting.scratch);
    const Tile<T> context = setting.scratch.from(2 * time_features);
    if (signal_.channels > 0) inside.setting.context = context;
    inside.setting.scratch = context.from(2 * inner_context());
    team.for_each_row(Enter{}, own_, signal_, setting, stage.t, inside.stage.t, context);
    return inside;
  }

  Inner inner_;
  int own_;
  SignalShape signal_;
};

}  // namespace costate::detail
