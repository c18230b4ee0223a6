#pragma once

// Dynamics f with an integrand g, as one system for y followed by the integrals q:
//
//   y' = f(t, y),   q' = g(t, y, y').
//
// A row functor f joins g in one functor, which keeps the forward mode and the sparse Jacobian of
// stiff methods. Any other f is the inner field of a ComposedField, whose outer functor passes y'
// on and adds q'.

#include <costate/dynamics/fields/composed_field.hpp>

namespace costate::detail {

/// Writes the rates of the integrals to `dy`, after the `slope` of y.
template <class Integrand, class Time, class State, class Context, class Slope, class P, class N>
COSTATE_HD void write_rates(const Integrand& integrand, Time& t, const State& state,
                            Context& context, Slope& slope, P& p, const RowResults<N>& dy) {
  const int columns = slope.size();
  State y = state.slice(0, columns);
  int written = 0;
  RowResults<N> rates = dy;
  rates.values += columns * dy.stride;
  rates.count -= columns;
  rates.extent = &written;
  if constexpr (TakesExtra<Integrand>) {
    call_user(integrand, t, y, context, slope, p, rates);
  } else {
    call_in_context(integrand, t, y, context, p, rates);
  }
  // The rates must not hide that the slope was left short.
  if (*dy.extent == columns) *dy.extent += written;
}

/// What a functor has written to `dy`, for reading only.
template <class N>
struct WrittenValues {
  RowResults<N> dy;

  [[nodiscard]] COSTATE_HD int size() const { return dy.count; }
  COSTATE_HD N operator[](std::ptrdiff_t index) const {
    return check_index(index, dy.count, dy.fault) ? dy.values[index * dy.stride] : *dy.spare;
  }
};

template <class F, class Integrand>
struct WithIntegrand {
  static constexpr bool branch_free = BranchFree<F> && BranchFree<Integrand>;

  F dynamics;
  Integrand integrand;
  int count;

  template <class N>
  COSTATE_HD void operator()(auto t, auto state, auto context, auto p, RowResults<N> dy) const {
    auto y = state.slice(0, state.size() - count);
    RowResults<N> own = dy;
    own.count -= count;
    call_in_context(dynamics, t, y, context, p, own);
    WrittenValues<N> slope{own};
    write_rates(integrand, t, state, context, slope, p, dy);
  }
};

template <class Integrand>
struct AfterSlope {
  static constexpr bool branch_free = BranchFree<Integrand>;

  Integrand integrand;

  COSTATE_HD void operator()(auto t, auto state, auto context, auto slope, auto p, auto dy) const {
    for (int i = 0; i < slope.size(); ++i) dy[i] = slope[i];
    write_rates(integrand, t, state, context, slope, p, dy);
  }
};

/// The ComposedField of dynamics and an AfterSlope. Both may have a probe for the same parameter,
/// and only the outer field's would be judged one by one. So this makes one probe of the two.
template <class T, class Composed>
class IntegralsField : public Composed {
 public:
  IntegralsField(const Composed& composed, const FieldSizes& dynamics)
      : Composed(composed),
        of_dynamics_(dynamics.probed),
        reach_(composed.sizes().probed.reach),
        mixed_(dynamics.probes - dynamics.probed.size) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    FieldSizes sizes = Composed::sizes();
    sizes.probes -= of_dynamics_.size;
    sizes.scratch += all_probes();
    return sizes;
  }

  COSTATE_HD void probe(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                        Tile<T> saved, Tile<T> probes) const {
    const Tile<T> all = setting.scratch;
    Setting<T> inside = setting;
    inside.scratch = all.from(all_probes());
    Composed::probe(team, inside, stage, saved, all);
    copy(team, probes, all, mixed_);
    copy(team, probes.from(mixed_), all.from(mixed_ + of_dynamics_.size), reach_.size);
    if (of_dynamics_.size > 0)
      team.for_each_row(AddProbes{}, reach_, probes.from(mixed_), of_dynamics_, all.from(mixed_));
  }

  // The operations of a team, which nvcc needs to be public.

  struct AddProbes {
    COSTATE_HD void operator()(int row, const Reach& reach, Tile<T> sums,
                               const ProbedValues& probed, Tile<T> terms) const {
      COSTATE_ROLLED
      for (int i = 0; i < probed.size; ++i) {
        const int index = reach.index_of(probed.offset_of(i));
        if (index != Reach::beyond) sums(index, row) += terms(i, row);
      }
    }
  };

 private:
  [[nodiscard]] COSTATE_HD int all_probes() const {
    return mixed_ + of_dynamics_.size + reach_.size;
  }

  ProbedValues of_dynamics_;
  Reach reach_;  // The integrand has a probe for each of these values.
  int mixed_;    // The probes of the dynamics that stand for many values each. They come first.
};

}  // namespace costate::detail
