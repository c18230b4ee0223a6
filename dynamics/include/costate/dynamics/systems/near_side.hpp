#pragma once

// A derivative through an event needs the slope just before it. At the event itself, the dynamics
// may already take their other branch.

#include <costate/dynamics/solve/outputs.hpp>
#include <costate/dynamics/systems/event_state.hpp>

namespace costate::detail {

template <class T>
struct NearSide {
  Setting<T> setting;
  Outputs<T> outputs;  // Of the segment.
  EventState<T> event_state;
  Tile<T> evaluated;

  /// Writes `near` and `slope` of the rows whose segment an event has ended. It may leave a
  /// segment's margin negative, which puts `near` on the segment before.
  template <class Forward>
  COSTATE_HD void find(Team auto team, const Forward& forward, Tile<SegmentStart> starts) const {
    const bool adaptive = forward.error_control().controller().adaptive();
    team.for_each_row(StepBack{}, *this, starts, adaptive);
    forward.field().evaluate(team, forward.setting(), event_state.near, evaluated);
    team.for_each_row(ChooseSlope{}, *this, adaptive, bool{Forward::traits.stiff});
  }

  [[nodiscard]] COSTATE_HD bool has_event(int row) const {
    return event_state.near.active(0, row) != 0 && setting.segments[row].event != Segment::none;
  }

  struct StepBack {
    COSTATE_HD void operator()(int row, const NearSide& self, Tile<SegmentStart> starts,
                               bool adaptive) const {
      if (!self.has_event(row)) return;
      const Stage<T>& near = self.event_state.near;
      Segment& segment = self.setting.segments[row];
      Outcome& outcome = self.setting.outcomes[row];
      segment.margin = fabs(segment.margin);
      near.t(0, row) = segment.before - copysign(segment.margin, segment.stop - segment.start);
      copy_row(near.y, self.setting.before_event, self.outputs.size, row);
      if (segment.timing == Timing::undeclared)
        outcome.fail(Status::resting_condition, segment.before);

      // A switch at the very start of a segment has its near side on the segment before.
      if (segment.effect != Effect::switches || segment.timing != Timing::condition ||
          !segment.follows_discontinuity ||
          fabs(segment.before - segment.start) > 3 * segment.margin)
        return;
      const Effect cause = starts(0, row).cause;
      if (cause == Effect::switches ||
          (cause == Effect::changes && (!adaptive || segment.start_shift != 0)))
        outcome.fail(Status::coincident, segment.start);
      segment.margin = -segment.margin;
    }
  };

  /// With fixed steps, the dense output's slope is that of the solution which was computed, unless
  /// a jump within the step has spoilt it. Stiff dynamics multiply the error of the state, so there
  /// it is the more accurate one.
  struct ChooseSlope {
    COSTATE_HD void operator()(int row, const NearSide& self, bool adaptive, bool stiff) const {
      if (!self.has_event(row)) return;
      const Outputs<T>& outputs = self.outputs;
      const Tile<T> slope = self.event_state.slope;
      const bool switches = self.setting.segments[row].effect == Effect::switches;
      const double size = row_dot(self.evaluated, self.evaluated, outputs.size, row);
      const double misfit = size - 2 * row_dot(self.evaluated, slope, outputs.size, row) +
                            row_dot(slope, slope, outputs.size, row);
      if (!adaptive && !switches && misfit <= 0.01 * size) return;

      const int last = outputs.last[row];
      if (!stiff || switches) {
        copy_row(slope, self.evaluated, outputs.size, row);
        copy_row(outputs.slope(last), self.evaluated, outputs.size, row);
      }
      // The segment ended as it began, so the time of its start moves along this slope too.
      if (self.setting.segments[row].margin < 0)
        copy_row(outputs.slope(0), self.evaluated, outputs.size, row);
      copy_row(outputs.state(last), self.setting.before_event, outputs.size, row);
    }
  };
};

}  // namespace costate::detail
