#pragma once

// A field with events. An event happens at the time s where g(s, y) = 0, and leaves r(s, y). With
// the cotangents a of r and sbar of s, and the slope f just before it,
//
//   ybar = a dr/dy,    lambda = -(sbar + a dr/dt + ybar . f) / (dg/dt + dg/dy . f),
//
// and lambda is pulled back through g, since moving g moves s (Chen, Amos and Nickel, "Learning
// neural event functions for ordinary differential equations", 2021). An event whose condition
// leaves zero as its segment starts may have no rate to divide by; there s moves with the start
// instead.

#include <costate/dynamics/fields/row_field.hpp>
#include <costate/dynamics/systems/event_list.hpp>
#include <costate/dynamics/systems/event_search.hpp>
#include <costate/dynamics/systems/event_state.hpp>
#include <costate/dynamics/systems/segment_field.hpp>

namespace costate::detail {

/// Reads the conditions along the solution, for EventSearch.
template <class T, class Events>
struct EventGauges {
  static constexpr int count = Events::count;

  Events events;
  FieldShape shape;

  [[nodiscard]] COSTATE_HD Crossing crossing(int event) const { return events.crossing(event); }
  [[nodiscard]] COSTATE_HD Effect effect(int event) const { return events.effect(event); }

  // The slope is the tangent of the state, so their features alternate.
  COSTATE_HD static Tile<T> state_in(const Setting<T>& setting) {
    return {setting.scratch.data, 2 * setting.scratch.stride};
  }
  COSTATE_HD static Tile<T> slope_in(const Setting<T>& setting) {
    return {setting.scratch.from(1).data, 2 * setting.scratch.stride};
  }

  [[nodiscard]] COSTATE_OUTLINED COSTATE_HD Reading read(int event, int row, double time,
                                                         const Setting<T>& setting) const {
    using N = Dual<double, 1>;
    const TileIndex<T> at{0, row};
    Status fault = Status::ok;
    N t = N::variable(time, 0);
    RowValues<double, T, TileIndex<T>, true> y{setting.scratch, at, 2 * shape.state, 0, &fault};
    RowValues<N, T, TileIndex<T>> context{setting.context, at, shape.context, no_direction, &fault};
    RowParameters<N, T, TileIndex<T>> p{setting.parameters, shape.reach, setting.reads, at,
                                        no_direction,       &fault};
    const N g = events.visit(event, CallCondition{}, t, y, context, p);
    if (fault != Status::ok) setting.outcomes[row].fail(fault, time);
    return {g.value, g.slope[0]};
  }

  [[nodiscard]] COSTATE_HD Reading read(int event, int row, double time, const Setting<T>& setting,
                                        Tile<T> y, Tile<T> slope) const {
    copy_row(state_in(setting), y, shape.state, row);
    copy_row(slope_in(setting), slope, shape.state, row);
    return read(event, row, time, setting);
  }
};

template <class T, class Inner, class Events>
class EventField : public SegmentField<T, Inner> {
 public:
  using Gauges = EventGauges<T, Events>;
  static constexpr Traits traits = Inner::traits | Traits{.events = true};

  /// `shape` has the row's own context.
  EventField(const SegmentField<T, Inner>& field, const Events& events, const FieldShape& shape)
      : SegmentField<T, Inner>(field),
        gauges_{events, shape},
        probed_(field.sizes().probed),
        conditions_(Conditions<Events>{events},
                    FieldShape{shape.state, shape.context + 1, 1, shape.reach}),
        changes_(Changes<Events>{events},
                 FieldShape{shape.state, shape.context + 1, shape.state, shape.reach}) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    FieldSizes sizes = SegmentField<T, Inner>::sizes();
    sizes.scratch = larger(sizes.scratch, Room::size(gauges_.shape) + changes_.sizes().scratch);
    sizes.events = Events::count;
    return sizes;
  }

  COSTATE_OUTLINED COSTATE_HD void find_event(Team auto team, const Setting<T>& setting,
                                              const Attempt<T>& attempt) const {
    team.for_each_row(FindEvent{}, gauges_, setting, attempt);
  }

  /// Writes `event_state.after`, and the sides that the next segment starts on.
  COSTATE_HD void apply_event(Team auto team, const Setting<T>& setting,
                              const EventState<T>& event_state) const {
    const Room room(setting, gauges_.shape);
    team.for_each_row(NameEvent{}, gauges_.shape, setting, room);
    changes_.evaluate(team, room.setting, event_state.stage, event_state.after);
    team.for_each_row(ChooseSides{}, gauges_, setting, event_state);
  }

  COSTATE_HD void pull_back_event(Team auto team, const Setting<T>& setting,
                                  const EventState<T>& event_state, const EventBars<T>& bars,
                                  T* gradient) const {
    const Room room(setting, gauges_.shape);
    const Stage<T>& stage = event_state.stage;
    team.for_each_row(NameEvent{}, gauges_.shape, setting, room);
    copy(team, room.pullback.cotangent, bars.y, gauges_.shape.state);
    changes_.pull_back(team, room.setting, stage, room.pullback);
    changes_.accumulate(team, room.setting, stage, room.pullback.saved, stage.active, gradient);
    add_direct_terms(team, stage, bars, room.pullback.saved);
    team.for_each_row(MoveTime{}, gauges_, setting, event_state, bars, room.pullback);
    conditions_.pull_back(team, room.setting, stage, room.pullback);
    conditions_.accumulate(team, room.setting, stage, room.pullback.saved, stage.active, gradient);
    add_direct_terms(team, stage, bars, room.pullback.saved);
    team.for_each_row(AddCondition{}, gauges_.shape, setting.outcomes, stage, bars, room.pullback);
  }

  // The operations of a team, which nvcc needs to be public.

  /// The scratch of the conditions and changes, after that of the gauges.
  struct Room {
    Setting<T> setting;
    Pullback<T> pullback;

    COSTATE_HD Room(const Setting<T>& outer, const FieldShape& shape) : setting(outer) {
      setting.context = outer.scratch.from(2 * shape.state);
      pullback.context = setting.context.from(shape.context + 1);
      pullback.cotangent = pullback.context.from(shape.context + 1);
      pullback.y = pullback.cotangent.from(shape.state);
      pullback.t = pullback.y.only(shape.state);
      pullback.saved = pullback.y.from(shape.state + 1);
      setting.scratch = outer.scratch.from(size(shape));
    }
    COSTATE_HD static int size(const FieldShape& shape) {
      return 4 * shape.state + 2 * (shape.context + 1) + 1 + shape.reach.size;
    }
  };

  struct FindEvent {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const Attempt<T>& attempt) const {
      EventSearch<T, Gauges>(gauges, setting, attempt, row).run();
    }
  };

  struct NameEvent {
    COSTATE_HD void operator()(int row, const FieldShape& shape, const Setting<T>& setting,
                               const Room& room) const {
      copy_row(room.setting.context, setting.context, shape.context, row);
      room.setting.context(shape.context, row) = static_cast<T>(setting.segments[row].event);
    }
  };

  /// A change that carries a condition across zero makes no event.
  struct ChooseSides {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const EventState<T>& event_state) const {
      if (event_state.stage.active(0, row) == 0) return;
      Segment& segment = setting.segments[row];
      const double t = event_state.stage.t(0, row);
      if (!row_is_finite(event_state.after, gauges.shape.state, row))
        return setting.outcomes[row].fail(Status::non_finite_event, t);
      COSTATE_ROLLED
      for (int event = 0; event < Events::count; ++event) {
        const double before =
            gauges.read(event, row, t, setting, event_state.stage.y, event_state.slope).value;
        const double after =
            gauges.read(event, row, t, setting, event_state.after, event_state.slope).value;
        Side& side = segment.sides.of[event];
        const int old = sign_of(side.sign);
        if (event == segment.event) {
          side = fabs(after) <= 2 * segment.residual ? Side::with(old, Side::Phase::just_fired)
                                                     : Side();
        } else if (sign_of(after) != sign_of(before)) {
          side = Side();
        } else if (old * after < 0 && after == before && segment.before != segment.start) {
          side = Side::with(old, Side::Phase::due);
        }
      }
    }
  };

  struct MoveTime {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const EventState<T>& event_state, const EventBars<T>& bars,
                               const Pullback<T>& change) const {
      if (event_state.stage.active(0, row) == 0) return;
      const FieldShape& shape = gauges.shape;
      copy_row(bars.y, change.y, shape.state, row);
      add_row(bars.context, change.context, shape.context, row);
      if (setting.segments[row].timing != Timing::condition) {
        change.cotangent(0, row) = 0;
        bars.t(0, row) += change.t(0, row);
        return;
      }
      const double time_bar = bars.t(0, row) + change.t(0, row) +
                              row_dot(change.y, event_state.slope, shape.state, row);
      const Reading g = gauges.read(setting.segments[row].event, row, event_state.stage.t(0, row),
                                    setting, event_state.stage.y, event_state.slope);
      change.cotangent(0, row) = static_cast<T>(time_bar == 0 ? 0 : -time_bar / g.rate);
      bars.t(0, row) = 0;
    }
  };

  struct AddCondition {
    COSTATE_HD void operator()(int row, const FieldShape& shape, Outcome* outcomes,
                               const Stage<T>& stage, const EventBars<T>& bars,
                               const Pullback<T>& condition) const {
      if (stage.active(0, row) == 0) return;
      add_row(bars.y, condition.y, shape.state, row);
      add_row(bars.context, condition.context, shape.context, row);
      if (!row_is_finite(bars.y, shape.state, row) ||
          !row_is_finite(bars.context, shape.context, row))
        outcomes[row].fail(Status::non_finite_gradient, stage.t(0, row));
    }
  };

 private:
  /// The event's own term may cancel the integral of the probes, or be all of a small derivative.
  COSTATE_HD void add_direct_terms([[maybe_unused]] Team auto team,
                                   [[maybe_unused]] const Stage<T>& stage,
                                   [[maybe_unused]] const EventBars<T>& bars,
                                   [[maybe_unused]] Tile<T> saved) const {
    if constexpr (traits.user_code) {
      team.for_each_row(AddDirectTerms{}, probed_, bars.parameters, gauges_.shape.reach, saved,
                        stage.active);
    }
  }

  Gauges gauges_;
  ProbedValues probed_;
  RowField<T, Conditions<Events>> conditions_;
  RowField<T, Changes<Events>> changes_;
};

}  // namespace costate::detail
