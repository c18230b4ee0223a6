#pragma once

// A field of any type, behind pointers to functions. Where the host drives the solve, a call
// through one costs nothing beside a tile's arithmetic, and the solver and the adjoints are
// compiled once for all of a program's dynamics.

#include <costate/dynamics/solve/forward_solve.hpp>
#include <costate/dynamics/systems/event_state.hpp>

namespace costate::detail {

template <class T, class SomeTeam>
class AnyField {
 public:
  static constexpr Traits traits{.user_code = true,
                                 .scans = true,
                                 .opaque = true,
                                 .events = true,
                                 .shifts = true,
                                 .erased = true,
                                 .lock_step = true,
                                 .fixed_size = true};

  /// `field` must outlive this. Dynamics that are only solved need no derivative.
  template <bool Differentiable, class Dynamics>
  static AnyField of(const Dynamics& field) {
    static_assert(!Dynamics::traits.compacts_rows, "AnyField does not forward discard_unless");
    AnyField any;
    any.field_ = &field;
    any.sizes_ = field.sizes();
    any.sizes_.erased = Dynamics::traits;
    any.evaluate_ = Calls<Dynamics>::evaluate;
    if constexpr (Differentiable) {
      any.pull_back_ = Calls<Dynamics>::pull_back;
      any.accumulate_ = Calls<Dynamics>::accumulate;
      any.probe_ = Calls<Dynamics>::probe;
    } else if constexpr (Dynamics::traits.fixed_size && SomeTeam::has_packs) {
      any.take_fixed_size_steps_ = Calls<Dynamics>::take_fixed_size_steps;
    }
    if constexpr (Dynamics::traits.scans) any.scan_ = Calls<Dynamics>::scan;
    if constexpr (Dynamics::traits.events) {
      any.find_event_ = Calls<Dynamics>::find_event;
      any.apply_event_ = Calls<Dynamics>::apply_event;
      if constexpr (Differentiable) any.pull_back_event_ = Calls<Dynamics>::pull_back_event;
    }
    return any;
  }

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const { return sizes_; }

  COSTATE_HD void evaluate(const auto&... all) const { evaluate_(field_, all...); }
  COSTATE_HD void pull_back(const auto&... all) const { pull_back_(field_, all...); }
  COSTATE_HD void accumulate(const auto&... all) const { accumulate_(field_, all...); }
  COSTATE_HD void probe(const auto&... all) const { probe_(field_, all...); }
  COSTATE_HD void take_fixed_size_steps(const auto&... all) const {
    take_fixed_size_steps_(field_, all...);
  }
  COSTATE_HD void scan(const auto&... all) const { scan_(field_, all...); }
  COSTATE_HD void find_event(const auto&... all) const { find_event_(field_, all...); }
  COSTATE_HD void apply_event(const auto&... all) const { apply_event_(field_, all...); }
  COSTATE_HD void pull_back_event(const auto&... all) const { pull_back_event_(field_, all...); }

 private:
  template <class... Rest>
  using Call = void (*)(const void*, const SomeTeam&, const Setting<T>&, const Rest&...);

  template <class Dynamics>
  struct Calls {
    static const Dynamics& as(const void* field) { return *static_cast<const Dynamics*>(field); }

    static void evaluate(const void* field, const auto&... all) { as(field).evaluate(all...); }
    static void pull_back(const void* field, const auto&... all) { as(field).pull_back(all...); }
    static void accumulate(const void* field, const auto&... all) { as(field).accumulate(all...); }
    static void probe(const void* field, const auto&... all) { as(field).probe(all...); }
    static void take_fixed_size_steps(const void* field, const auto&... all) {
      as(field).take_fixed_size_steps(all...);
    }
    static void scan(const void* field, const auto&... all) { as(field).scan(all...); }
    static void find_event(const void* field, const auto&... all) { as(field).find_event(all...); }
    static void apply_event(const void* field, const auto&... all) {
      as(field).apply_event(all...);
    }
    static void pull_back_event(const void* field, const auto&... all) {
      as(field).pull_back_event(all...);
    }
  };

  const void* field_ = nullptr;
  FieldSizes sizes_;
  Call<Stage<T>, Tile<T>> evaluate_ = nullptr;
  Call<Stage<T>, Pullback<T>> pull_back_ = nullptr;
  Call<Stage<T>, Tile<T>, Tile<T>, T*> accumulate_ = nullptr;
  Call<Stage<T>, Tile<T>, Tile<T>> probe_ = nullptr;
  Call<StepRange<T>> take_fixed_size_steps_ = nullptr;
  Call<Interval<T>> scan_ = nullptr;
  Call<Attempt<T>> find_event_ = nullptr;
  Call<EventState<T>> apply_event_ = nullptr;
  Call<EventState<T>, EventBars<T>, T*> pull_back_event_ = nullptr;
};

/// `field` with its type hidden. The result refers to it.
template <class T, class SomeTeam, bool Differentiable, class Dynamics>
auto erased(const Dynamics& field) {
  if constexpr (Dynamics::traits.stiff) {
    return field.template erased<SomeTeam, Differentiable>();
  } else {
    return AnyField<T, SomeTeam>::template of<Differentiable>(field);
  }
}

}  // namespace costate::detail
