#pragma once

// Two fields in one: what `Inner` computes from a row follows the row's context in that of `Outer`.
// With a network inside, that is physics with a learned term. With a MeanField inside, it is
// dynamics that couple the rows of the batch.
//
// `Inner` may have the smaller state, and then reads the first features of y.

#include <costate/dynamics/fields/row_field.hpp>

namespace costate::detail {

/// It takes `(t, y, context, extra, p, dy)`.
template <class F>
concept TakesExtra = std::is_invocable_v<const F&, double&, AnyValues&, AnyValues&, AnyValues&,
                                         AnyParameters&, RowResults<double>&>;

/// Gives a row functor the last `count` values of its context as an argument of their own.
template <class F>
struct WithExtra {
  static constexpr bool branch_free = BranchFree<F>;

  F functor;
  int count;

  COSTATE_HD void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    auto own = context.slice(0, context.size() - count);
    auto extra = context.slice(own.size(), count);
    call_in_context(functor, t, y, own, extra, p, dy);
  }
};

template <class T, class Inner, class Outer>
class ComposedField {
 public:
  static constexpr Traits traits = Inner::traits | Outer::traits;

  ComposedField(const Inner& inner, const Outer& outer, int context)
      : inner_(inner),
        outer_(outer),
        inner_sizes_(inner.sizes()),
        outer_sizes_(outer.sizes()),
        context_(context) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    return {.state = outer_sizes_.state,
            .context = context_,
            .tape = outer_sizes_.context + inner_sizes_.tape + outer_sizes_.tape,
            .pullback = inner_sizes_.pullback + outer_sizes_.pullback,
            .scratch = own_scratch() + larger(inner_sizes_.scratch, outer_sizes_.scratch),
            .probes = inner_probes() + outer_sizes_.probes,
            .probed = outer_sizes_.probed,
            .time_epsilon = larger(inner_sizes_.time_epsilon, outer_sizes_.time_epsilon),
            .time_weight = larger(inner_sizes_.time_weight, outer_sizes_.time_weight)};
  }

  COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                           Tile<T> dy) const {
    copy(team, stage.tape, setting.context, context_);
    inner_.evaluate(team, inside(setting), inside(stage), stage.tape.from(context_));
    outer_.evaluate(team, outside(setting, stage), outside(stage), dy);
  }

  /// The inner results are taken to stay between their values at the two ends.
  COSTATE_HD void scan(Team auto team, const Setting<T>& setting, Interval<T> interval) const {
    const Stage<T> first = interval.first;
    interval.first = inside(first);
    interval.last = inside(interval.last);
    if constexpr (Inner::traits.scans) inner_.scan(team, inside(setting), interval);
    if constexpr (Outer::traits.scans) {
      copy(team, first.tape, setting.context, context_);
      inner_.evaluate(team, inside(setting), interval.first, first.tape.from(context_));
      Setting<T> at_last = inside(setting);
      at_last.context = interval.last_context;
      interval.last_context = interval.follows_state ? setting.scratch : first.tape;
      if (interval.follows_state) {
        copy(team, interval.last_context, at_last.context, context_);
        inner_.evaluate(team, at_last, interval.last, interval.last_context.from(context_));
      }
      interval.first = outside(first);
      interval.last.tape = interval.first.tape;
      outer_.scan(team, outside(setting, first), interval);
    }
  }

  COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                            const Pullback<T>& pullback) const {
    Pullback<T> outer = pullback;
    outer.context = setting.scratch;
    outer.saved = pullback.saved.from(inner_sizes_.pullback);
    outer_.pull_back(team, outside(setting, stage), outside(stage), outer);
    team.template for_each<T>(outer_sizes_.context, ZeroUnless{}, outer.context, stage.active);

    Pullback<T> inner = pullback;
    inner.cotangent = outer.context.from(context_);
    inner.y = outer.context.from(outer_sizes_.context);
    inner.context = inner.y.from(outer_sizes_.state);
    if (pullback.t.data != nullptr) inner.t = inner.context.only(context_);
    inner_.pull_back(team, inside(setting), inside(stage), inner);

    copy(team, pullback.context, outer.context, context_);
    team.template for_each<T>(inner_sizes_.context, AddWhere{}, pullback.context, inner.context,
                              stage.active);
    team.template for_each<T>(inner_sizes_.state, AddWhere{}, pullback.y, inner.y, stage.active);
    if (pullback.t.data != nullptr)
      team.template for_each<T>(1, AddWhere{}, pullback.t, inner.t, stage.active);
  }

  COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                             Tile<T> saved, Tile<T> weights, T* gradient) const {
    inner_.accumulate(team, inside(setting), inside(stage), saved, weights, gradient);
    outer_.accumulate(team, outside(setting, stage), outside(stage),
                      saved.from(inner_sizes_.pullback), weights, gradient);
  }

  COSTATE_HD void probe(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                        Tile<T> saved, Tile<T> probes) const {
    const Tile<T> of_outer = probes.from(inner_probes());
    const Tile<T> of_inner = merged() > 0 ? setting.scratch : probes;
    inner_.probe(team, inside(setting), inside(stage), saved, of_inner);
    outer_.probe(team, outside(setting, stage), outside(stage), saved.from(inner_sizes_.pullback),
                 of_outer);
    if (merged() == 0) return;
    copy(team, probes, of_inner, inner_probes());
    team.for_each_row(AddProbes{}, outer_sizes_.probed.reach, of_outer, inner_sizes_.probed,
                      of_inner.from(inner_probes()));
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
  /// Only the outer field's probed values are judged one by one. A functor has one for every
  /// parameter, so the inner field's are added to those.
  [[nodiscard]] COSTATE_HD int merged() const {
    const ProbedValues& outer = outer_sizes_.probed;
    return outer.size > 0 && outer.offsets == nullptr ? inner_sizes_.probed.size : 0;
  }
  [[nodiscard]] COSTATE_HD int inner_probes() const { return inner_sizes_.probes - merged(); }

  /// The cotangents of the outer context, and the inner ones of y, the context and t. Or else the
  /// inner probes.
  [[nodiscard]] COSTATE_HD int own_scratch() const {
    return larger(outer_sizes_.context + outer_sizes_.state + context_ + 1,
                  merged() > 0 ? inner_sizes_.probes : 0);
  }

  // The tape holds the outer context, the inner tape and the outer tape.

  [[nodiscard]] COSTATE_HD Setting<T> inside(Setting<T> setting) const {
    setting.scratch = setting.scratch.from(own_scratch());
    return setting;
  }
  [[nodiscard]] COSTATE_HD Setting<T> outside(const Setting<T>& setting,
                                              const Stage<T>& stage) const {
    Setting<T> result = inside(setting);
    result.context = stage.tape;
    return result;
  }
  [[nodiscard]] COSTATE_HD Stage<T> inside(Stage<T> stage) const {
    stage.tape = stage.tape.from(outer_sizes_.context);
    return stage;
  }
  [[nodiscard]] COSTATE_HD Stage<T> outside(Stage<T> stage) const {
    stage.tape = stage.tape.from(outer_sizes_.context + inner_sizes_.tape);
    return stage;
  }

  Inner inner_;
  Outer outer_;
  FieldSizes inner_sizes_;
  FieldSizes outer_sizes_;
  int context_;
};

}  // namespace costate::detail
