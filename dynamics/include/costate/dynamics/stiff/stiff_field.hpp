#pragma once

// A field under a stiff method. Its trait makes the solve and the adjoints call on StiffStages.

#include <costate/dynamics/fields/any_field.hpp>
#include <costate/dynamics/stiff/stiff_stages.hpp>

namespace costate::detail {

/// An AnyField that may also have forward mode.
template <class T, class SomeTeam>
struct AnyFunctorField : AnyField<T, SomeTeam> {
  const void* field;
  void (*push_forward)(const void*, const SomeTeam&, const Setting<T>&, const Stage<T>&,
                       const JacobianProducts<T>&);
};

template <class T, class Inner>
class StiffField : public Inner {
  static constexpr bool is_erased = Inner::traits.erased;

 public:
  using Stages = StiffStages<T>;
  static constexpr Traits traits = Inner::traits | Traits{.stiff = true};
  // How its Jacobian is found. The plan knows which, if the type does not.
  static constexpr bool may_be_forward = is_erased || FunctorJacobian<Inner>::directions > 1;
  static constexpr bool may_be_reverse = is_erased || !may_be_forward;

  StiffField(const Inner& inner, const StiffPlan<T>& plan) : Inner(inner), plan_(plan) {}

  [[nodiscard]] COSTATE_HD const StiffPlan<T>& plan() const { return plan_; }

  COSTATE_HD void push_forward(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                               const JacobianProducts<T>& wanted) const {
    if constexpr (is_erased) {
      Inner::push_forward(Inner::field, team, setting, stage, wanted);
    } else {
      FunctorJacobian<Inner>::push_forward(*this, team, setting, stage, wanted);
    }
  }

  /// The same with the type of `Inner` hidden. It refers to this.
  template <class SomeTeam, bool Differentiable>
  [[nodiscard]] auto erased() const {
    constexpr bool pulls_back = Differentiable || may_be_reverse;
    const Inner& inner = *this;
    AnyFunctorField<T, SomeTeam> any{AnyField<T, SomeTeam>::template of<pulls_back>(inner), this,
                                     nullptr};
    if constexpr (may_be_forward) any.push_forward = call_push_forward;
    return StiffField<T, decltype(any)>(any, plan_);
  }

 private:
  static void call_push_forward(const void* field, const auto&... all) {
    static_cast<const StiffField*>(field)->push_forward(all...);
  }

  StiffPlan<T> plan_;
};

}  // namespace costate::detail
