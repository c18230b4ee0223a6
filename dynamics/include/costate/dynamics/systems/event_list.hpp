#pragma once

// The events of a system, as plain data, and two row functors that stand for all of them. Those
// take the number of the event as a last value of the context.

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
  static constexpr bool takes_context = false;

  [[nodiscard]] COSTATE_HD static Effect effect(int /*event*/) { return Effect::none; }
};

/// The events of `Earlier`, and then one more.
template <class Earlier, class Condition, class Change>
struct EventList {
  static constexpr int count = Earlier::count + 1;
  static constexpr bool takes_context =
      Earlier::takes_context || TakesContext<Condition> || TakesContext<Change, RowResults<double>>;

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

  COSTATE_HD void operator()(auto t, auto y, auto context, auto p, auto value) const {
    auto own = context.slice(0, context.size() - 1);
    value[0] = events.visit(context[own.size()], CallCondition{}, t, y, own, p);
  }
};

template <class Events>
struct Changes {
  Events events;

  COSTATE_HD void operator()(auto t, auto y, auto context, auto p, auto after) const {
    auto own = context.slice(0, context.size() - 1);
    for (int i = 0; i < y.size(); ++i) after[i] = y[i];
    events.visit(context[own.size()], CallChange{}, t, y, own, p, after);
  }
};

}  // namespace costate::detail
