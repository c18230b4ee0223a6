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
template <class F, class Functors = detail::SystemFunctors<>>
class System {
  using Events = typename Functors::Events;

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
    return with_event(condition, detail::NoChange(), crossing, detail::Effect::stops);
  }

  /// Calls `change(t, y, p, after)` or `change(t, y, context, p, after)`, and goes on from `after`,
  /// which starts as a copy of y.
  template <class Condition, class Change>
  [[nodiscard]] auto change_when(Condition condition, Change change,
                                 Crossing crossing = Crossing::either) const {
    require_change<Change>();
    return with_event(condition, change, crossing, detail::Effect::changes);
  }

  /// Changes each row at its `times`, which ascend and may repeat. A row of `inputs` holds `count`
  /// for each of its times side by side, for `change(t, y, inputs, p, after)` or `change(t, y,
  /// context, inputs, p, after)`. An output at such a time is the state after it.
  template <class Change>
  [[nodiscard]] auto change_at(Times times, Matrix<double> inputs, Change change,
                               int count = 1) const {
    detail::require(count >= 1, "System::change_at: count is ", count, "; it must be at least 1.");
    static_assert(
        detail::TakesExtra<Change> || detail::TakesContext<Change, detail::RowResults<double>>,
        "With inputs, a change must be a const functor (t, y, inputs, p, after) or "
        "(t, y, context, inputs, p, after)");
    const detail::ScheduledChanges changes(std::move(detail::Access::inner(times)),
                                           std::move(inputs), count);
    return with_schedule(changes, detail::WithExtra<Change>{change, changes.count},
                         detail::TakesExtra<Change>);
  }

  /// The same for a change without inputs, which is written as for `change_when`.
  template <class Change>
  [[nodiscard]] auto change_at(Times times, Change change) const {
    require_change<Change>();
    return with_schedule({std::move(detail::Access::inner(times)), {}, 0}, change,
                         takes_context<Change>);
  }

  /// Changes y0 before anything else happens, so that the initial state can depend on parameters.
  template <class Change>
  [[nodiscard]] auto change_at_start(Change change) const {
    require_change<Change>();
    detail::require(!declared_.changes_at_start,
                    "System::change_at_start: it has such a change already. Join the two.");
    detail::Declared declared = declared_;
    declared.changes_at_start = true;
    return with(functors_.events, functors_.scheduled, change, declared, takes_context<Change>);
  }

  /// Declares that the dynamics branch on the sign of `condition`.
  template <class Condition>
  [[nodiscard]] auto switch_when(Condition condition) const {
    return with_event(condition, detail::NoChange(), Crossing::either, detail::Effect::switches);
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

  template <class Change>
  static constexpr bool takes_context = detail::TakesContext<Change, detail::RowResults<double>>;

  template <class Change>
  static constexpr auto require_change() {
    static_assert(detail::RowFunctor<Change>,
                  "A change must be a const functor (t, y, p, after) or (t, y, context, p, after)");
  }

  System(F dynamics, Functors functors, detail::Declared declared, bool reads_context)
      : dynamics_(std::move(dynamics)),
        functors_(functors),
        declared_(std::move(declared)),
        reads_context_(reads_context) {}

  [[nodiscard]] const F& wrapped() const { return dynamics_; }
  [[nodiscard]] detail::Parts parts() const {
    detail::Parts parts = detail::parts_of(dynamics_);
    for (int event = 0; event < Events::count; ++event)
      parts.can_stop = parts.can_stop || functors_.events.effect(event) == detail::Effect::stops;
    return parts;
  }
  [[nodiscard]] const detail::Declared& declared() const { return declared_; }
  detail::Declared& declared() { return declared_; }

  /// The most events that a row can have.
  [[nodiscard]] int most_events(int limit) const {
    for (int event = 0; event < Events::count; ++event) {
      if (functors_.events.effect(event) != detail::Effect::stops) return limit;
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
    if (reads_context_) inside.unread = {};
    if (signal.channels > 0) inside.context_is_for_loss = false;
    if (signal.channels > 0)
      inside.unread = {"System::driven_by",
                       "the dynamics take no context, in which they would find the signal"};
    auto inner = detail::make_field<T, Tangent>(dynamics_, inside);
    using Inner = decltype(inner);
    detail::SegmentField<T, Inner> field(inner, request.shape.context, signal);
    // A tangent may move the time of a jump.
    if constexpr (Functors::is_empty && !Tangent) {
      return field;
    } else {
      return detail::EventField<T, Inner, Functors, Tangent>(field, functors_, request.shape,
                                                             declared_.inputs());
    }
  }

  template <class List, class Scheduled, class Start>
  [[nodiscard]] auto with(const List& events, const Scheduled& scheduled, const Start& start,
                          const detail::Declared& declared, bool reads_context) const {
    using More = detail::SystemFunctors<List, Scheduled, Start>;
    return detail::Access::make<System<F, More>>(dynamics_, More{events, scheduled, start},
                                                 declared, reads_context_ || reads_context);
  }

  template <class Change>
  [[nodiscard]] auto with_schedule(const detail::ScheduledChanges& changes, const Change& change,
                                   bool reads_context) const {
    detail::require(!declared_.changes,
                    "System::change_at: it has scheduled changes already. Join the lists, and tell "
                    "the kinds of change apart by an input.");
    detail::Declared declared = declared_;
    declared.changes = changes;
    return with(functors_.events, change, functors_.start, declared, reads_context);
  }

  template <class Condition, class Change>
  [[nodiscard]] auto with_event(Condition condition, Change change, Crossing crossing,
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
    return with(More{functors_.events, event}, functors_.scheduled, functors_.start, declared_,
                detail::TakesContext<Condition> || takes_context<Change>);
  }

  F dynamics_;
  Functors functors_ = {};
  detail::Declared declared_;
  bool reads_context_ = false;  // One of `functors_` takes it.
};

}  // namespace costate
