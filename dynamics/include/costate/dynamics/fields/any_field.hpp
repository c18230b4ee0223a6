#pragma once

// A field of any type, behind pointers to functions. Where the host drives the solve, a call
// through one costs nothing beside a tile's arithmetic, and the solver and the adjoints are
// compiled once for all of a program's dynamics.

#include <costate/dynamics/systems/event_state.hpp>
#include <costate/dynamics/pullback.hpp>

namespace costate::detail {

template <class T, class SomeTeam>
class AnyField {
 public:
  static constexpr FieldTraits traits{
      .user_code = true, .events = true, .lock_step = true, .opaque = true};
  static constexpr bool scans = true;
  static constexpr bool sprints = true;

  /// `field` must outlive this. Dynamics that are only solved need no derivative.
  template <bool Differentiable, class Dynamics>
  static AnyField of(const Dynamics& field) {
    AnyField any;
    any.field_ = &field;
    any.sizes_ = field.sizes();
    any.evaluate_ = Calls<Dynamics>::evaluate;
    if constexpr (Differentiable) {
      any.pull_back_ = Calls<Dynamics>::pull_back;
      any.accumulate_ = Calls<Dynamics>::accumulate;
      any.probe_ = Calls<Dynamics>::probe;
    } else if constexpr (Sprinter<Dynamics, SomeTeam>) {
      any.sprint_ = Calls<Dynamics>::sprint;
    }
    if constexpr (Scanner<Dynamics>) any.scan_ = Calls<Dynamics>::scan;
    if constexpr (Dynamics::traits.events) {
      any.seek_ = Calls<Dynamics>::seek;
      any.land_ = Calls<Dynamics>::land;
      if constexpr (Differentiable) any.pull_back_landing_ = Calls<Dynamics>::pull_back_landing;
    }
    return any;
  }

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const { return sizes_; }

  COSTATE_HD void evaluate(const auto&... all) const { evaluate_(field_, all...); }
  COSTATE_HD void pull_back(const auto&... all) const { pull_back_(field_, all...); }
  COSTATE_HD void accumulate(const auto&... all) const { accumulate_(field_, all...); }
  COSTATE_HD void probe(const auto&... all) const { probe_(field_, all...); }
  COSTATE_HD void sprint(const auto&... all) const {
    if (sprint_ != nullptr) sprint_(field_, all...);
  }
  COSTATE_HD void scan(const auto&... all) const { scan_(field_, all...); }
  COSTATE_HD void seek(const auto&... all) const { seek_(field_, all...); }
  COSTATE_HD void land(const auto&... all) const { land_(field_, all...); }
  COSTATE_HD void pull_back_landing(const auto&... all) const {
    pull_back_landing_(field_, all...);
  }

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
    static void sprint(const void* field, const auto&... all) { as(field).sprint(all...); }
    static void scan(const void* field, const auto&... all) { as(field).scan(all...); }
    static void seek(const void* field, const auto&... all) { as(field).seek(all...); }
    static void land(const void* field, const auto&... all) { as(field).land(all...); }
    static void pull_back_landing(const void* field, const auto&... all) {
      as(field).pull_back_landing(all...);
    }
  };

  const void* field_ = nullptr;
  FieldSizes sizes_;
  Call<Point<T>, Tile<T>> evaluate_ = nullptr;
  Call<Point<T>, Pullback<T>> pull_back_ = nullptr;
  Call<Point<T>, Tile<T>, Tile<T>, T*> accumulate_ = nullptr;
  Call<Point<T>, Tile<T>, Tile<T>> probe_ = nullptr;
  Call<Track<T>> sprint_ = nullptr;
  Call<Interval<T>> scan_ = nullptr;
  Call<Attempt<T>> seek_ = nullptr;
  Call<Landing<T>> land_ = nullptr;
  Call<Landing<T>, LandingBars<T>, T*> pull_back_landing_ = nullptr;
};

}  // namespace costate::detail
