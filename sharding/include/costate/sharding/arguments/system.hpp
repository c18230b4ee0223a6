#pragma once

// Dynamics together with all that interrupts them. docs/events.md introduces it.

#include <costate/dynamics/systems/event_field.hpp>
#include <costate/sharding/arguments/dynamics.hpp>
#include <costate/sharding/arguments/schedule.hpp>

#include <utility>
#include <vector>

namespace costate {

/// Pass it wherever dynamics are passed. Each member returns a copy with one thing added.
///
/// A condition is a functor `(t, y, p)` or `(t, y, context, p)` that returns a real number, and
/// its event happens where that passes through zero. Events are numbered from 0 as they are added.
template <class F, class Events = detail::NoEvents>
class System {
  static_assert(!detail::traits_of<F>().piecewise, "A System cannot hold another");
  static_assert(
      !detail::traits_of<F>().lock_step,
      "Rows in lock-step share their steps, so they cannot have events, jumps or a signal");
  static_assert(Events::count <= detail::Sides::capacity, "A System has at most 8 events");

 public:
  explicit System(F dynamics) : dynamics_(std::move(dynamics)) {}

  /// Ends the row's solve. Its later outputs are the state at the event.
  template <class Condition>
  [[nodiscard]] auto stop_when(Condition condition, Crossing crossing = Crossing::either) const {
    return with(condition, detail::NoChange(), crossing, detail::Effect::stops);
  }

  /// Calls `change(t, y, p, after)` or `change(t, y, context, p, after)`, and goes on from `after`,
  /// which starts as a copy of y.
  template <class Condition, class Change>
  [[nodiscard]] auto change_when(Condition condition, Change change,
                                 Crossing crossing = Crossing::either) const {
    static_assert(detail::RowFunctor<Change>,
                  "A change must be a const functor (t, y, p, after) or (t, y, context, p, after)");
    return with(condition, change, crossing, detail::Effect::changes);
  }

  /// Declares that the dynamics branch on the sign of `condition`.
  template <class Condition>
  [[nodiscard]] auto switch_when(Condition condition) const {
    return with(condition, detail::NoChange(), Crossing::either, detail::Effect::switches);
  }

  /// Declares that the dynamics jump at these times. `Gradient::jumps` has their derivatives.
  [[nodiscard]] System jump_at(const std::vector<double>& times) const {
    System result = *this;
    result.declared_.jumps.insert(result.declared_.jumps.end(), times.begin(), times.end());
    return result;
  }
  [[nodiscard]] System jump_at(std::initializer_list<double> times) const {
    return jump_at(std::vector<double>(times));
  }

  /// Declares that they jump at each value of a block. Its gradient includes the jumps' moving.
  [[nodiscard]] System jump_at(Param times) const {
    System result = *this;
    result.declared_.jump_blocks.push_back(times);
    return result;
  }

  /// The dynamics find the signal's channels in their context, after the row's own values.
  [[nodiscard]] System driven_by(Signal signal) const {
    detail::require(
        !declared_.signal,
        "System::driven_by: it has a signal already. Give one signal all the channels.");
    System result = *this;
    result.declared_.signal = std::move(signal);
    return result;
  }

 private:
  friend detail::Access;

  static constexpr detail::Traits traits =
      detail::traits_of<F>() | detail::Traits{.piecewise = true};

  System(F dynamics, Events events, detail::Declared declared)
      : dynamics_(std::move(dynamics)), events_(events), declared_(std::move(declared)) {}

  [[nodiscard]] const F& wrapped() const { return dynamics_; }
  [[nodiscard]] detail::Parts parts() const {
    detail::Parts parts = detail::parts_of(dynamics_);
    for (int event = 0; event < Events::count; ++event)
      parts.can_stop = parts.can_stop || events_.effect(event) == detail::Effect::stops;
    return parts;
  }
  [[nodiscard]] const detail::Declared& declared() const { return declared_; }
  detail::Declared& declared() { return declared_; }

  /// The most events that a row can have.
  [[nodiscard]] int most_events(int limit) const {
    for (int event = 0; event < Events::count; ++event) {
      if (events_.effect(event) != detail::Effect::stops) return limit;
    }
    return Events::count > 0 ? 1 : 0;
  }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    detail::SignalShape signal;
    signal.channels = (Tangent ? 2 : 1) * declared_.channels();
    signal.terms = declared_.signal ? detail::terms_of(declared_.signal->interpolation) : 0;
    detail::FieldRequest inside = request;
    inside.shape.context += signal.channels;
    if (Events::takes_context) inside.unread = {};
    if (signal.channels > 0) inside.context_is_for_loss = false;
    if (signal.channels > 0)
      inside.unread = {"System::driven_by",
                       "the dynamics take no context, in which they would find the signal"};
    auto inner = detail::make_field<T, Tangent>(dynamics_, inside);
    using Inner = decltype(inner);
    const detail::SegmentField<T, Inner> field(inner, request.shape.context, signal);
    if constexpr (Events::count == 0) {
      return field;
    } else {
      static_assert(!Tangent, "jvp and hvp do not pass through events");
      return detail::EventField<T, Inner, Events>(field, events_, request.shape);
    }
  }

  template <class Condition, class Change>
  [[nodiscard]] auto with(Condition condition, Change change, Crossing crossing,
                          detail::Effect effect) const {
    static_assert(detail::TakesRow<Condition>,
                  "A condition must be a const functor (t, y, p) or (t, y, context, p)");
    if constexpr (detail::TakesRow<Condition>) {
      static_assert(detail::ReturnsReal<Condition>,
                    "A condition must return a real number that passes through zero at the event, "
                    "not a comparison or an integer: for y[0] < level, write y[0] - level");
    }
    using More = detail::EventList<Events, Condition, Change>;
    const detail::DeclaredEvent<Condition, Change> event{condition, change, crossing, effect};
    const More more{events_, event};
    return detail::Access::make<System<F, More>>(dynamics_, more, declared_);
  }

  F dynamics_;
  Events events_;
  detail::Declared declared_;
};

}  // namespace costate
