#pragma once

// A field whose state can change at the ends of segments. An event happens at the time s where
// g(s, y) = 0, and leaves r(s, y). With the cotangents a of r and sbar of s, and the slope f just
// before it,
//
//   ybar = a dr/dy,    lambda = -(sbar + a dr/dt + ybar . f) / (dg/dt + dg/dy . f),
//
// and lambda is pulled back through g, since moving g moves s (Chen, Amos and Nickel, "Learning
// neural event functions for ordinary differential equations", 2021). An event whose condition
// leaves zero as its segment starts may have no rate to divide by; there s moves with the start
// instead. A scheduled change has no condition.
//
// In a tangent solve, g and r are given the state as time_shift.hpp moves it. The shift is that
// which makes the tangent of g zero, so its cotangent is pulled back through that tangent as
// lambda is through g.

#include <costate/dynamics/systems/event_gauges.hpp>
#include <costate/dynamics/systems/event_search.hpp>
#include <costate/dynamics/systems/segment_field.hpp>
#include <costate/dynamics/systems/segment_schedule.hpp>
#include <costate/dynamics/systems/time_shift.hpp>

namespace costate::detail {

template <class T, class Inner, class Functors, bool Tangent>
class EventField : public SegmentField<T, Inner> {
  using Base = SegmentField<T, Inner>;
  using Events = typename Functors::Events;
  static constexpr int parts = Tangent ? 2 : 1;
  static constexpr bool has_conditions = Events::count > 0;

 public:
  using Gauges = EventGauges<T, Events, parts>;
  static constexpr Traits traits = Inner::traits | Traits{.events = true, .shifts = Tangent};

  /// `shape` has the row's own context. A scheduled change has so many `inputs`.
  EventField(const Base& field, const Functors& functors, const FieldShape& shape, int inputs)
      : Base(field),
        gauges_{functors.events, shape},
        inputs_(parts * inputs),
        probed_(field.sizes().probed),
        conditions_(Conditions<Events>{functors.events, inputs},
                    FieldShape{shape.state, call_context(), parts, shape.reach}),
        changes_(Changes<Functors>{functors, inputs},
                 FieldShape{shape.state, call_context(), shape.state, shape.reach}) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    FieldSizes sizes = Base::sizes();
    sizes.scratch = larger(Tangent ? TimeShift<T>::scratch(sizes) : sizes.scratch,
                           Room::size(*this) + changes_.sizes().scratch);
    sizes.events = Events::count;
    return sizes;
  }

  COSTATE_OUTLINED COSTATE_HD void find_event([[maybe_unused]] Team auto team,
                                              [[maybe_unused]] const Setting<T>& setting,
                                              [[maybe_unused]] const Attempt<T>& attempt) const {
    if constexpr (has_conditions) team.for_each_row(FindEvent{}, gauges_, setting, attempt);
  }

  /// Writes `event_state.after`, and the sides that the next segment starts on.
  COSTATE_OUTLINED COSTATE_HD void apply_event(Team auto team, const Setting<T>& setting,
                                               const EventState<T>& event_state) const {
    if constexpr (Tangent) {
      if (event_state.moment == Moment::start)
        return TimeShift<T>(setting, Base::sizes()).start(team, base(), event_state);
    }
    const Room room(*this, setting, event_state);
    prepare(team, setting, event_state, room);
    changes_.evaluate(team, room.setting, room.stage, event_state.after);
    team.for_each_row(ChooseSides{}, gauges_, setting, event_state);
  }

  COSTATE_OUTLINED COSTATE_HD void pull_back_event(Team auto team, const Setting<T>& setting,
                                                   const EventState<T>& event_state,
                                                   const EventBars<T>& bars, T* gradient) const {
    const Room room(*this, setting, event_state);
    const bool ends = event_state.moment == Moment::end;
    if (event_state.moment != Moment::start) {
      prepare(team, setting, event_state, room);
      team.for_each_row(SeedChange{}, room, bars);
      pull_back_through(team, changes_, room, bars, gradient);
    }
    if constexpr (Tangent) {
      if (ends) pull_back_condition(team, setting, event_state, room, bars, gradient, 1);
      if (event_state.moment != Moment::first) {
        TimeShift<T>(setting, Base::sizes()).pull_back(team, base(), event_state, bars, gradient);
        if (ends) prepare(team, setting, event_state, room);
      }
    }
    if (ends) pull_back_condition(team, setting, event_state, room, bars, gradient, 0);
    team.for_each_row(CheckBars{}, room, bars);
  }

  // The operations of a team, which nvcc needs to be public.

  /// The arguments of the conditions and changes, and their scratch.
  struct Room {
    int state;
    int own;  // The features of the row's own context.
    int inputs;
    Setting<T> setting;
    Stage<T> stage;
    Pullback<T> pullback;

    COSTATE_HD Room(const EventField& field, const Setting<T>& outer,
                    const EventState<T>& event_state)
        : state(field.gauges_.shape.state),
          own(field.gauges_.shape.context),
          inputs(field.inputs_),
          setting(outer),
          stage(event_state.stage) {
      stage.y = outer.scratch;
      setting.context = stage.y.from(state);
      pullback.context = setting.context.from(field.call_context());
      pullback.cotangent = pullback.context.from(field.call_context());
      pullback.y = pullback.cotangent.from(state);
      pullback.t = pullback.y.only(state);
      pullback.saved = pullback.y.from(state + 1);
      setting.scratch = outer.scratch.from(size(field));
    }

    COSTATE_HD static int size(const EventField& field) {
      const FieldShape& shape = field.gauges_.shape;
      return 3 * shape.state + 2 * field.call_context() + 1 + shape.reach.size;
    }

    /// The feature of the context that holds the shift.
    [[nodiscard]] COSTATE_HD int shift() const { return own + inputs + 1; }
  };

  struct FindEvent {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const Attempt<T>& attempt) const {
      EventSearch<T, Gauges>(gauges, setting, attempt, row).run();
    }
  };

  struct PlaceArguments {
    COSTATE_HD void operator()(int row, const Setting<T>& setting, const EventState<T>& event_state,
                               const Room& room) const {
      const Segment& segment = setting.segments[row];
      int number = segment.event;
      if (number == Segment::none && segment.change != Segment::none)
        number = Functors::on_schedule;
      if (event_state.moment == Moment::first) number = Functors::at_start;
      const Tile<T> context = room.setting.context;
      copy_row(room.stage.y, event_state.stage.y, room.state, row);
      copy_row(context, setting.context, room.own, row);
      clear_row(context.from(room.own), room.inputs + 2 * parts, row);
      if (number == Functors::on_schedule)
        copy_row(context.from(room.own), event_state.inputs, room.inputs, row);
      context(room.own + room.inputs + parts, row) = static_cast<T>(number);
    }
  };

  /// `room.pullback.y` holds the condition and its tangent at a fixed time.
  struct FindShift {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const EventState<T>& event_state, const Room& room) const {
      if (room.stage.active(0, row) == 0) return;
      Segment& segment = setting.segments[row];
      if (segment.follows_condition()) {
        const double tangent = room.pullback.y(1, row);
        segment.end_shift = tangent == 0 ? 0 : -tangent / rate(row, gauges, setting, event_state);
      } else if (segment.event != Segment::none) {
        segment.end_shift = segment.start_shift;
      } else if (segment.jump != Segment::none) {
        const int offset = setting.discontinuities->jump_offsets[segment.jump];
        if (offset >= 0)
          segment.end_shift =
              direction_of(setting.parameters, setting.reads, TileIndex<T>{0, row}, offset);
        if (segment.end_shift != 0 && segment.discontinuities_at_stop() > 1)
          setting.outcomes[row].fail(Status::coincident, segment.stop);
      }
      room.setting.context(room.shift(), row) = static_cast<T>(segment.end_shift);
      add_shift(room.stage.y, segment.end_shift, event_state.slope, room.state, row);
    }
  };

  /// A change that carries a condition across zero makes no event.
  struct ChooseSides {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const EventState<T>& event_state) const {
      if (event_state.stage.active(0, row) == 0) return;
      const double t = event_state.stage.t(0, row);
      if (!row_is_finite(event_state.after, gauges.shape.state, row))
        return setting.outcomes[row].fail(Status::non_finite_event, t);

      if constexpr (has_conditions) {
        Segment& segment = setting.segments[row];
        COSTATE_ROLLED
        for (int event = 0; event_state.moment == Moment::end && event < Events::count; ++event) {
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
          } else if (old * after < 0 && after == before && segment.event != Segment::none &&
                     segment.before != segment.start) {
            side = Side::with(old, Side::Phase::due);
          }
        }
      }
    }
  };

  struct SeedChange {
    COSTATE_HD void operator()(int row, const Room& room, const EventBars<T>& bars) const {
      if (room.stage.active(0, row) == 0) return;
      copy_row(room.pullback.cotangent, bars.y, room.state, row);
      clear_row(bars.y, room.state, row);
      clear_row(bars.inputs, room.inputs, row);
    }
  };

  /// Turns the cotangent of the time (part 0) or of its shift (part 1) into one of the condition.
  struct SeedCondition {
    COSTATE_HD void operator()(int row, const Gauges& gauges, const Setting<T>& setting,
                               const EventState<T>& event_state, const Room& room,
                               const EventBars<T>& bars, int part) const {
      if (room.stage.active(0, row) == 0) return;
      clear_row(room.pullback.cotangent, parts, row);
      if (part == 1) bars.shift(0, row) += shift_bar(bars.y, event_state.slope, room.state, row);
      if (!setting.segments[row].follows_condition()) return;

      const double bar = part == 1
                             ? bars.shift(0, row)
                             : bars.t(0, row) + row_dot(bars.y, event_state.slope, room.state, row);
      room.pullback.cotangent(part, row) =
          static_cast<T>(bar == 0 ? 0 : -bar / rate(row, gauges, setting, event_state));
    }
  };

  struct AddBars {
    COSTATE_HD void operator()(int row, const Room& room, const EventBars<T>& bars) const {
      if (room.stage.active(0, row) == 0) return;
      const Pullback<T>& found = room.pullback;
      add_row(bars.y, found.y, room.state, row);
      add_row(bars.context, found.context, room.own, row);
      add_row(bars.inputs, found.context.from(room.own), room.inputs, row);
      bars.t(0, row) += found.t(0, row);
      if constexpr (Tangent) bars.shift(0, row) += found.context(room.shift(), row);
    }
  };

  struct CheckBars {
    COSTATE_HD void operator()(int row, const Room& room, const EventBars<T>& bars) const {
      if (room.stage.active(0, row) == 0) return;
      if (!row_is_finite(bars.y, room.state, row) || !row_is_finite(bars.context, room.own, row) ||
          !row_is_finite(bars.inputs, room.inputs, row))
        room.setting.outcomes[row].fail(Status::non_finite_gradient, room.stage.t(0, row));
    }
  };

 private:
  [[nodiscard]] COSTATE_HD const Base& base() const { return *this; }

  /// The features of the context that event_list.hpp describes.
  [[nodiscard]] COSTATE_HD int call_context() const {
    return gauges_.shape.context + inputs_ + 2 * parts;
  }

  /// That of the condition whose event has ended the row's segment.
  COSTATE_HD static double rate([[maybe_unused]] int row, [[maybe_unused]] const Gauges& gauges,
                                [[maybe_unused]] const Setting<T>& setting,
                                [[maybe_unused]] const EventState<T>& event_state) {
    if constexpr (has_conditions) {
      return gauges
          .read(setting.segments[row].event, row, event_state.stage.t(0, row), setting,
                event_state.stage.y, event_state.slope)
          .rate;
    } else {
      return 1;
    }
  }

  COSTATE_OUTLINED COSTATE_HD void prepare(Team auto team, const Setting<T>& setting,
                                           const EventState<T>& event_state,
                                           const Room& room) const {
    team.for_each_row(PlaceArguments{}, setting, event_state, room);
    if constexpr (Tangent) {
      if (event_state.moment != Moment::end) return;
      if constexpr (has_conditions)
        conditions_.evaluate(team, room.setting, room.stage, room.pullback.y);
      team.for_each_row(FindShift{}, gauges_, setting, event_state, room);
    }
  }

  COSTATE_HD void pull_back_condition(Team auto team, const Setting<T>& setting,
                                      const EventState<T>& event_state, const Room& room,
                                      const EventBars<T>& bars, [[maybe_unused]] T* gradient,
                                      int part) const {
    if constexpr (has_conditions) {
      team.for_each_row(SeedCondition{}, gauges_, setting, event_state, room, bars, part);
      pull_back_through(team, conditions_, room, bars, gradient);
    }
  }

  /// Adds to `bars` and `gradient` what flows back from the cotangent in `room`.
  COSTATE_OUTLINED COSTATE_HD void pull_back_through(Team auto team, const auto& functor,
                                                     const Room& room, const EventBars<T>& bars,
                                                     T* gradient) const {
    const Stage<T>& stage = room.stage;
    functor.pull_back(team, room.setting, stage, room.pullback);
    functor.accumulate(team, room.setting, stage, room.pullback.saved, stage.active, gradient);
    team.for_each_row(AddBars{}, room, bars);
    // The event's own term may cancel the integral of the probes, or be all of a small derivative.
    if constexpr (traits.user_code) {
      team.for_each_row(AddDirectTerms{}, probed_, bars.parameters, gauges_.shape.reach,
                        room.pullback.saved, stage.active);
    }
  }

  Gauges gauges_;
  int inputs_;
  ProbedValues probed_;
  RowField<T, Conditions<Events>, Tangent> conditions_;
  RowField<T, Changes<Functors>, Tangent> changes_;
};

}  // namespace costate::detail
