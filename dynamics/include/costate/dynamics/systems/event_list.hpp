#pragma once

// The functors of a system, as plain data, and two row functors that stand for all of them. The
// context of those two is the row's own, the inputs of a scheduled change, a zero whose tangent is
// that of t, and a number that says which functor is meant.

#include <costate/dynamics/fields/row_arguments.hpp>
#include <costate/dynamics/systems/crossing.hpp>
#include <costate/dynamics/systems/segment.hpp>

#include <concepts>
#include <utility>

namespace costate::detail {

template <class Condition, class Change>
struct DeclaredEvent {
  Condition condition;
  Change change;
  Crossing crossing;
  Effect effect;
};

struct NoChange {
  COSTATE_HD void operator()(auto /*t*/, auto /*y*/, auto /*p*/, auto /*after*/) const {}
};

struct NoEvents {
  static constexpr int count = 0;

  [[nodiscard]] COSTATE_HD static Effect effect(int /*event*/) { return Effect::none; }
};

/// The events of `Earlier`, and then one more.
template <class Earlier, class Condition, class Change>
struct EventList {
  static constexpr int count = Earlier::count + 1;

  Earlier earlier;
  DeclaredEvent<Condition, Change> last;

  /// Returns `op(event, arguments...)`. The number may be a dual.
  template <class Op, class... Arguments>
  // NOLINTNEXTLINE(modernize-use-nodiscard): some ops return nothing
  COSTATE_HD auto visit([[maybe_unused]] const auto& number, Op op, Arguments&... arguments) const {
    if constexpr (count > 1) {
      if (number < count - 1) return earlier.visit(number, op, arguments...);
    }
    return op(last, arguments...);
  }

  [[nodiscard]] COSTATE_HD Effect effect(int event) const { return visit(event, EffectOf{}); }
  [[nodiscard]] COSTATE_HD Crossing crossing(int event) const { return visit(event, Direction{}); }

 private:
  struct EffectOf {
    COSTATE_HD Effect operator()(const auto& event) const { return event.effect; }
  };
  struct Direction {
    COSTATE_HD Crossing operator()(const auto& event) const { return event.crossing; }
  };
};

/// All the functors of a System but its dynamics.
template <class List = NoEvents, class Scheduled = NoChange, class Start = NoChange>
struct SystemFunctors {
  using Events = List;
  // The numbers of the two changes that are no events.
  static constexpr int on_schedule = -2;
  static constexpr int at_start = -3;
  static constexpr bool is_empty = std::is_same_v<SystemFunctors, SystemFunctors<>>;

  Events events;
  Scheduled scheduled;
  Start start;
};

/// What a condition returns when it is called in double.
template <class Condition>
using ConditionResult = decltype(call_in_context(
    std::declval<const Condition&>(), std::declval<double&>(), std::declval<AnyValues&>(),
    std::declval<AnyValues&>(), std::declval<AnyParameters&>()));

/// A truth value or a whole number has no root to find, and no derivative to move it by.
template <class Condition>
concept ReturnsReal = std::floating_point<ConditionResult<Condition>>;

struct CallCondition {
  template <class N>
  COSTATE_HD N operator()(const auto& event, N& t, auto& y, auto& context, auto& p) const {
    return N(call_in_context(event.condition, t, y, context, p));
  }
};

struct CallChange {
  COSTATE_HD void operator()(const auto& event, auto& t, auto& y, auto& context, auto& p,
                             auto& after) const {
    call_in_context(event.change, t, y, context, p, after);
  }
};

template <class Events>
struct Conditions {
  Events events;
  int inputs;

  COSTATE_HD void operator()(auto t, auto y, auto context, auto p, auto value) const {
    auto own = context.slice(0, context.size() - inputs - 2);
    const auto number = context[context.size() - 1];
    t += context[context.size() - 2];
    value[0] = 0;
    if (number >= 0) value[0] = events.visit(number, CallCondition{}, t, y, own, p);
  }
};

template <class Functors>
struct Changes {
  Functors functors;
  int inputs;

  COSTATE_HD void operator()(auto t, auto y, auto context, auto p, auto after) const {
    auto with_inputs = context.slice(0, context.size() - 2);
    auto own = context.slice(0, with_inputs.size() - inputs);
    const auto number = context[context.size() - 1];
    t += context[context.size() - 2];
    for (int i = 0; i < y.size(); ++i) after[i] = y[i];
    if (number == +Functors::at_start) call_in_context(functors.start, t, y, own, p, after);
    if (number == +Functors::on_schedule)
      call_in_context(functors.scheduled, t, y, with_inputs, p, after);
    if constexpr (Functors::Events::count > 0) {
      if (number >= 0) functors.events.visit(number, CallChange{}, t, y, own, p, after);
    }
  }
};

}  // namespace costate::detail
