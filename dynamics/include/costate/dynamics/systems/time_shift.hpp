#pragma once

// In a tangent solve, the time of a discontinuity has a tangent too, which is called its shift s.
// The tangent v of the state is taken at a fixed time. That of the state at the moving time is
//
//   v + s f(t, y),
//
// so a segment's end adds that term, and the start of the next takes off its own. Values lie in the
// even features, and their tangents in the odd ones.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/systems/event_state.hpp>

namespace costate::detail {

template <class T>
COSTATE_HD void add_shift(Tile<T> y, double shift, Tile<T> slope, int size, int row) {
  for (int i = 0; shift != 0 && i < size; i += 2)
    y(i + 1, row) += static_cast<T>(shift * slope(i, row));
}

/// The cotangent of the shift in `add_shift`.
template <class T>
COSTATE_HD double shift_bar(Tile<T> y_bar, Tile<T> slope, int size, int row) {
  double sum = 0;
  for (int i = 0; i < size; i += 2) sum += static_cast<double>(y_bar(i + 1, row)) * slope(i, row);
  return sum;
}

/// The parts of a shift that need the dynamics. It takes its memory from the front of the scratch.
template <class T>
class TimeShift {
 public:
  COSTATE_HD TimeShift(const Setting<T>& outer, const FieldSizes& sizes)
      : state_(sizes.state), context_(sizes.context), setting_(outer), slope_(outer.scratch) {
    pullback_.cotangent = slope_.from(state_);
    pullback_.y = pullback_.cotangent.from(state_);
    pullback_.context = pullback_.y.from(state_);
    pullback_.t = pullback_.context.only(context_);
    pullback_.saved = pullback_.context.from(context_ + 1);
    setting_.scratch = pullback_.saved.from(sizes.pullback);
  }

  COSTATE_HD static int scratch(const FieldSizes& sizes) {
    return 3 * sizes.state + sizes.context + 1 + sizes.pullback + sizes.scratch;
  }

  /// Takes the shift of a segment's start off `event_state.after`.
  COSTATE_HD void start(Team auto team, const auto& field, const EventState<T>& event_state) const {
    field.evaluate(team, setting_, event_state.near, slope_);
    team.for_each_row(Start{}, *this, event_state);
  }

  /// Adds to `bars` what flows back through f. At a segment's start, also through the shift.
  COSTATE_HD void pull_back(Team auto team, const auto& field, const EventState<T>& event_state,
                            const EventBars<T>& bars, T* gradient) const {
    const Stage<T>& near = event_state.near;
    field.evaluate(team, setting_, near, slope_);
    team.for_each_row(Seed{}, *this, event_state, bars);
    field.pull_back(team, setting_, near, pullback_);
    field.accumulate(team, setting_, near, pullback_.saved, near.active, gradient);
    team.for_each_row(Collect{}, *this, near.active, bars);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Start {
    COSTATE_HD void operator()(int row, const TimeShift& self,
                               const EventState<T>& event_state) const {
      if (event_state.near.active(0, row) == 0) return;
      add_shift(event_state.after, -self.setting_.segments[row].start_shift, self.slope_,
                self.state_, row);
    }
  };

  struct Seed {
    COSTATE_HD void operator()(int row, const TimeShift& self, const EventState<T>& event_state,
                               const EventBars<T>& bars) const {
      clear_row(self.pullback_.cotangent, self.state_, row);
      if (event_state.near.active(0, row) == 0) return;
      const Segment& segment = self.setting_.segments[row];
      const bool ends = event_state.moment == Moment::end;
      const double shift = ends ? segment.end_shift : -segment.start_shift;
      for (int i = 0; i < self.state_; i += 2)
        self.pullback_.cotangent(i, row) = static_cast<T>(shift * bars.y(i + 1, row));
      if (!ends) bars.shift(0, row) -= shift_bar(bars.y, self.slope_, self.state_, row);
    }
  };

  struct Collect {
    COSTATE_HD void operator()(int row, const TimeShift& self, Tile<T> active,
                               const EventBars<T>& bars) const {
      if (active(0, row) == 0) return;
      add_row(bars.y, self.pullback_.y, self.state_, row);
      add_row(bars.context, self.pullback_.context, self.context_, row);
      bars.t(0, row) += self.pullback_.t(0, row);
    }
  };

 private:
  int state_;
  int context_;
  Setting<T> setting_;
  Tile<T> slope_;
  Pullback<T> pullback_;
};

}  // namespace costate::detail
