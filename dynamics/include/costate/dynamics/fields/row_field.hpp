#pragma once

// Makes a field of a functor that describes one row. Its pull-back runs the functor on dual
// numbers, a few directions at a time, along y, t, the context and the trained parameters. If those
// are many, the CPU runs it once on recorded numbers instead.
//
// A functor runs row by row in double, so it may branch and sees t unrounded. One that declares
// `static constexpr bool branch_free = true` runs across vector lanes in the solve's precision.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/fields/first_error.hpp>
#include <costate/dynamics/fields/row_arguments.hpp>
#include <costate/solvers/steps/fixed_size_path.hpp>

#include <type_traits>

namespace costate::detail {

/// The features of a field's arguments and results, tangents included.
struct FieldShape {
  int state;
  int context;
  int outputs;
  Reach reach;
};

template <class T, class F, bool Tangent = false>
class RowField {
 public:
  /// A functor that names the types of its arguments takes no enclosures.
  static constexpr Traits traits{.user_code = true,
                                 .scans = TakesDuals<F>,
                                 .opaque = !TakesDuals<F>,
                                 .lacks_derivative = !TakesDuals<F>,
                                 .rounds_time = BranchFree<F>,
                                 .fixed_size = BranchFree<F> && FixedSize<F> && !Tangent};

  RowField(const F& functor, const FieldShape& shape) : functor_(functor), shape_(shape) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    return {.state = shape_.state,
            .context = shape_.context,
            .pullback = shape_.reach.size,
            .scratch = results_size(),
            .probes = shape_.reach.size,
            .probed = {shape_.reach.size, shape_.reach},
            .time_epsilon = BranchFree<F> ? epsilon<T> : 0};
  }

  COSTATE_OUTLINED COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting,
                                            const Stage<T>& stage, Tile<T> dy) const {
    if constexpr (BranchFree<F> && !Tangent && decltype(team)::has_packs) {
      fill(team, dy, shape_.outputs, not_a_number<T>());
      visit_rows(team, EvaluateInPlace{}, setting, stage, dy);
    } else {
      visit_rows(team, Evaluate{}, setting, stage, dy);
    }
  }

  COSTATE_OUTLINED COSTATE_HD void scan(Team auto team, const Setting<T>& setting,
                                        const Interval<T>& interval) const {
    if constexpr (!Tangent) keep_to_first_error<T, F>();
    visit_rows(team, Scan{}, setting, interval.first, interval);
  }

  static constexpr int register_columns() {
    return F::state_size <= most_columns_in_registers<T> ? F::state_size : 0;
  }

  /// The first evaluation has found any fault, since the functor does not branch. So the row must
  /// be live.
  COSTATE_HD void evaluate_row(int row, const Setting<T>& setting, T t, T* y, T* dy) const {
    call_trusted(row, setting, t, y, dy, 0);
  }

  COSTATE_HD void pull_back_row(int row, const Setting<T>& setting, T t, T* y, const T* u, T* y_bar,
                                const Pullback<T>& pullback) const {
    constexpr int size = F::state_size;
    const auto weigh = [&](auto number, int first) {
      decltype(number) results[size];
      call_trusted(row, setting, t, y, results, first);
      number = 0;
      unrolled<size>([&](int i) { number += weighed(u[i], results[i]); });
      return number;
    };
    // Which columns these directions belong to is known when compiling.
    using OfState = Dual<T, (size < Dual<T>::directions ? size : Dual<T>::directions)>;
    unrolled<(size - 1) / OfState::directions + 1>([&](int group) {
      const int first = group * OfState::directions;
      const OfState sum = weigh(OfState(0), first);
      unrolled<OfState::directions>([&](int k) {
        if (first + k < size) y_bar[first + k] = sum.slope[k];
      });
    });
    using OfInputs = Dual<T, 16 / sizeof(T)>;  // More directions would spill registers.
    store_cotangents(pullback.t.data != nullptr ? size : size + 1, TileIndex<T>{0, row}, setting,
                     pullback, [&](int first) { return weigh(OfInputs(0), first); });
  }

  template <Team SomeTeam>
    requires(!SomeTeam::has_packs)
  COSTATE_HD void take_fixed_size_steps([[maybe_unused]] SomeTeam team,
                                        [[maybe_unused]] const Setting<T>& setting,
                                        [[maybe_unused]] const StepRange<T>& range) const {
    if constexpr (columns_in_registers<RowField> > 0) {
      if (range.suits_fixed_size()) team.for_each_row(StepInRegisters{}, *this, setting, range);
    }
  }

  template <Team SomeTeam>
    requires(SomeTeam::has_packs)
  void take_fixed_size_steps([[maybe_unused]] SomeTeam team,
                             [[maybe_unused]] const Setting<T>& setting,
                             [[maybe_unused]] const StepRange<T>& range) const {
#ifndef __CUDA_ARCH__
    using V = Pack<T>;
    if (team.in_lock_step() || !range.suits_fixed_size()) return;
    const auto slope = [self = *this, setting](int row, TileIndex<V> at, Tile<T> t, Tile<T> y,
                                               Tile<T> dy) {
      V spare;
      static_cast<void>(self.template call_functor<V, TileIndex<V>, V>(
          t[at], {y, at, F::state_size}, {&dy[at], dy.stride / V::width, F::state_size, &spare},
          {0, row + at.row}, setting, 0));
    };
    FixedSizePath<T, F::state_size>(range).run(team.lanes(), slope);
#endif
  }

  COSTATE_OUTLINED COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting,
                                             const Stage<T>& stage,
                                             const Pullback<T>& pullback) const {
    fill(team, pullback.saved, shape_.reach.size, 0);
    if constexpr (decltype(team)::has_packs || OneRowTeam<decltype(team)>) {
      if (directions() - first_wanted(pullback) > most_inputs_for_duals)
        return visit_rows(team, PullBackOnTape{}, setting, stage, pullback);
    }
    visit_rows(team, PullBack{}, setting, stage, pullback);
  }

  COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                             Tile<T> saved, Tile<T> weights, T* gradient) const {
    team.for_each_row(CheckSaved{}, setting.outcomes, stage.t, saved, shape_.reach.size);
    shape_.reach.add_row_sums(team, gradient, saved, weights);
  }

  COSTATE_HD void probe(Team auto team, const Setting<T>& /*setting*/, const Stage<T>& /*stage*/,
                        Tile<T> saved, Tile<T> probes) const {
    copy(team, probes, saved, shape_.reach.size);
  }

  // The operations of a team, which nvcc needs to be public.

  struct StepInRegisters {
    COSTATE_HD void operator()(int row, const RowField& shared, const Setting<T>& given,
                               const StepRange<T>& range) const {
      if (!given.outcomes[row].live) return;
      // These copies are known not to change.
      const RowField self = shared;
      const Setting<T> setting = given;
      take_steps_in_registers<T, F::state_size>(range, row, [&](int /*row*/, T t, T* y, T* dy) {
        self.evaluate_row(row, setting, t, y, dy);
      });
    }
  };

  struct IfActive {
    template <class Op, class Result>
    COSTATE_HD void operator()(int row, Op op, const RowField& self, const Setting<T>& setting,
                               const Stage<T>& stage, const Result& result) const {
      if (stage.active(0, row) != 0) op(TileIndex<T>{0, row}, self, setting, stage, result);
    }
  };

  struct Evaluate {
    template <class At>
    COSTATE_HD void operator()(At at, const RowField& self, const Setting<T>& setting,
                               const Stage<T>& stage, Tile<T> dy) const {
      const auto* results = self.call<Compute<At>>(at, setting, stage, 0);
      for (int i = 0; i < self.shape_.outputs; ++i) {
        dy[at.with_feature(i)] = static_cast<ValueAt<At>>(feature_of(results, i));
      }
    }
  };

  /// Where the functor computes in the tile's own type, it can write to the tile.
  struct EvaluateInPlace {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const RowField& self, const Setting<T>& setting,
                               const Stage<T>& stage, Tile<T> dy) const {
      self.call_into<V>(&dy[at], dy.stride / V::width, &setting.scratch[at], at, setting, stage, 0);
    }
  };

  /// Faults are left to the evaluations, which are on the solution.
  struct Scan {
    template <class At>
    COSTATE_HD void operator()(At at, const RowField& self, const Setting<T>& setting,
                               const Stage<T>& first, const Interval<T>& interval) const {
      using V = Compute<At>;
      using N = Enclosure<V>;
      Findings<V> findings;
      for (V& finding : findings.of) finding = V(0);
      findings.follows_state = interval.follows_state;
      Status fault = Status::ok;
      int written = 0;
      const FieldShape& shape = self.shape_;
      N t = N::between(time_of(first, at), time_of(interval.last, at), Source::time, &findings);
      const EnclosedValues<V, T, At> y{
          first.y, interval.last.y, interval.low, interval.high, at, parts, shape.state / parts,
          0,       &findings,       &fault};
      const EnclosedValues<V, T, At> context{setting.context,
                                             interval.last_context,
                                             setting.context,
                                             setting.context,
                                             at,
                                             parts,
                                             shape.context / parts,
                                             interval.steady_context / parts,
                                             &findings,
                                             &fault};
      const RowParameters<N, T, At> p{
          setting.parameters, shape.reach, setting.reads, at, 0, &fault, Tangent};
      N* const results = self.results_at<N>(at, setting);
      RowResults<N> dy{results, 1,       shape.outputs / parts, results + shape.outputs / parts,
                       &fault,  &written};
      call_in_context(self.functor_, t, y, context, p, dy);

      findings.note_comparisons();
      for (int i = 0; i < dy.count; ++i) {
        if ((results[i].sources & Source::time) != 0) findings.of[Found::reads_time] = V(1);
      }
      for (int i = 0; i < Found::count; ++i) {
        auto& found = interval.findings[at.with_feature(i)];
        found = larger(found, static_cast<ValueAt<At>>(findings.of[i]));
      }
    }
  };

  struct PullBack {
    template <class At>
    COSTATE_HD void operator()(At at, const RowField& self, const Setting<T>& setting,
                               const Stage<T>& stage, const Pullback<T>& pullback) const {
      using V = Compute<At>;
      self.store_cotangents(self.first_wanted(pullback), at, setting, pullback, [&](int first) {
        const auto* results = self.call<Dual<V>>(at, setting, stage, first);
        Dual<V> sum = 0;
        for (int i = 0; i < self.shape_.outputs; ++i) {
          sum += weighed(static_cast<V>(pullback.cotangent[at.with_feature(i)]),
                         feature_of(results, i));
        }
        return sum;
      });
    }
  };

  struct PullBackOnTape {
    template <class At>
    COSTATE_HD void operator()([[maybe_unused]] At at, [[maybe_unused]] const RowField& self,
                               [[maybe_unused]] const Setting<T>& setting,
                               [[maybe_unused]] const Stage<T>& stage,
                               [[maybe_unused]] const Pullback<T>& pullback) const {
#ifndef __CUDA_ARCH__
      using V = Compute<At>;
      Tape<V> tape(self.directions());
      const auto* results = self.call<Recorded<V>>(at, setting, stage, 0);
      for (int i = 0; i < self.shape_.outputs; ++i) {
        const Recorded<V>& result = feature_of(results, i);
        tape.add(result.node, static_cast<V>(pullback.cotangent[at.with_feature(i)]), result.slope);
      }
      tape.sweep();
      for (int i = self.first_wanted(pullback); i < self.directions(); ++i) {
        const Tile<T> target = self.destination(i, setting, pullback);
        if (target.data != nullptr) target[at] = static_cast<ValueAt<At>>(tape.bar_of_input(i));
      }
#endif
    }
  };

 private:
  template <class>
  friend struct FunctorJacobian;

  static constexpr int parts = Tangent ? 2 : 1;

  template <class At>
  using Compute = std::conditional_t<BranchFree<F>, ValueAt<At>, double>;

  // The directions are y, t, the context and the parameters, in that order.
  [[nodiscard]] COSTATE_HD int context_direction() const { return shape_.state + 1; }
  [[nodiscard]] COSTATE_HD int parameter_direction() const {
    return context_direction() + shape_.context;
  }

  [[nodiscard]] COSTATE_HD int directions() const {
    return parameter_direction() + shape_.reach.size;
  }

  [[nodiscard]] COSTATE_HD int first_wanted(const Pullback<T>& pullback) const {
    return pullback.y.data != nullptr ? 0 : shape_.state;
  }

  /// The room for one row's `dy`, in values of T.
  [[nodiscard]] COSTATE_HD int results_size() const {
    return (shape_.outputs + parts) *
           static_cast<int>(larger(sizeof(Dual<double>), sizeof(Enclosure<double>)) / sizeof(T));
  }

  /// An element that the functor forgets to write is NaN, which fails the row.
  template <class Result, class At>
  [[nodiscard]] COSTATE_HD Result* results_at(At at, const Setting<T>& setting) const {
    auto* const results = reinterpret_cast<Result*>(setting.scratch.data + at.row * results_size());
    for (int i = 0; i <= shape_.outputs / parts; ++i) results[i] = Result(not_a_number<T>());
    return results;
  }

  template <class At>
  COSTATE_HD static Compute<At> time_of(const Stage<T>& stage, At at) {
    return stage.t.read(TileIndex<Compute<At>>{0, at.row});
  }

  template <class Result>
  COSTATE_HD static const auto& feature_of(const Result* results, int i) {
    if constexpr (Tangent) {
      return i % 2 == 0 ? results[i / 2].value : results[i / 2].slope[0];
    } else {
      return results[i];
    }
  }

  template <Team SomeTeam, class Op, class Result>
  COSTATE_HD void visit_rows(SomeTeam team, Op op, const Setting<T>& setting, const Stage<T>& stage,
                             const Result& result) const {
    if constexpr (BranchFree<F> && SomeTeam::has_packs) {
      team.template for_each<T>(1, op, *this, setting, stage, result);
    } else {
      team.for_each_row(IfActive{}, op, *this, setting, stage, result);
    }
  }

  /// Runs the functor on numbers of type N, whose directions start at `first`.
  template <class N, class At>
  [[nodiscard]] COSTATE_HD const Number<N, Tangent>* call(At at, const Setting<T>& setting,
                                                          const Stage<T>& stage, int first) const {
    auto* const results = results_at<Number<N, Tangent>>(at, setting);
    call_into<N>(results, 1, results + shape_.outputs / parts, at, setting, stage, first);
    return results;
  }

  struct Verdict {
    Status fault;
    int written;
  };

  template <class N, class At, class Result>
  [[nodiscard]] COSTATE_HD COSTATE_INLINE Verdict call_functor(Result t,
                                                               RowValues<N, T, At, Tangent> state,
                                                               RowResults<Result> dy, At at,
                                                               const Setting<T>& setting,
                                                               int first) const {
    Status fault = Status::ok;
    int written = 0;
    state.first_direction = -first;
    state.fault = dy.fault = &fault;
    dy.extent = &written;
    const RowValues<N, T, At, Tangent> y = state;
    const RowValues<N, T, At, Tangent> context{setting.context, at, shape_.context,
                                               context_direction() - first, &fault};
    const RowParameters<N, T, At, Tangent> p{
        setting.parameters_for_user(), shape_.reach, setting.reads, at,
        parameter_direction() - first, &fault};
    call_in_context(functor_, t, y, context, p, dy);
    return {fault == Status::ok && written < dy.count ? Status::wrong_shape : fault, written};
  }

  template <class N, class At, class Result>
  COSTATE_HD COSTATE_INLINE void call_into(Result* results, int stride, Result* spare, At at,
                                           const Setting<T>& setting, const Stage<T>& stage,
                                           int first) const {
    const int count = shape_.outputs / parts;
    const Result t = Numbers<N>::variable(time_of(stage, at), shape_.state - first);
    const auto [fault, written] = call_functor<N, At, Result>(
        t, {stage.y, at, shape_.state}, {results, stride, count, spare}, at, setting, first);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an index of one row is as wide as T
    constexpr int width = static_cast<int>(sizeof(ValueAt<At>) / sizeof(T));
    for (int row = at.row; fault != Status::ok && row < at.row + width; ++row) {
      setting.outcomes[row].fail(fault, stage.t(0, row));
      setting.outcomes[row].wanted = count;
      setting.outcomes[row].written = written;
    }
  }

  /// The same for one row of a fixed size, on arrays and without any check.
  template <class N>
  COSTATE_HD COSTATE_INLINE void call_trusted(int row, const Setting<T>& setting, T t, T* y, N* dy,
                                              int first) const {
    using At = TrustedIndex<T>;
    N spare;
    static_cast<void>(call_functor<N, At, N>(
        Numbers<N>::variable(t, F::state_size - first), {{y, 1}, At{{0, 0}}, F::state_size},
        {dy, 1, F::state_size, &spare}, At{{0, row}}, setting, first));
  }

  /// A result that does not count may have derivatives that are not finite.
  template <class V, class N>
  COSTATE_HD static N weighed(const V& bar, const N& result) {
    return where(bar != V(0), bar * result, N(0));
  }

  /// Writes the cotangents from direction `begin` on. `weigh(first)` is the cotangent times the
  /// functor's results, with the directions from `first` on.
  template <class At>
  COSTATE_HD COSTATE_INLINE void store_cotangents(int begin, At at, const Setting<T>& setting,
                                                  const Pullback<T>& pullback,
                                                  const auto& weigh) const {
    constexpr int count = decltype(weigh(0))::directions;
    COSTATE_ROLLED
    for (int first = begin; first < directions(); first += count) {
      Tile<T> targets[count];
      bool is_wanted = false;
      COSTATE_UNROLLED
      for (int k = 0; k < count; ++k) {
        targets[k] = destination(first + k, setting, pullback);
        is_wanted = is_wanted || targets[k].data != nullptr;
      }
      if (!is_wanted) continue;
      const auto sum = weigh(first);
      COSTATE_UNROLLED
      for (int k = 0; k < count; ++k) {
        if (targets[k].data != nullptr) targets[k][at] = static_cast<ValueAt<At>>(sum.slope[k]);
      }
    }
  }

  /// Where the cotangent along `direction` goes; null if nobody wants it.
  [[nodiscard]] COSTATE_HD Tile<T> destination(int direction, const Setting<T>& setting,
                                               const Pullback<T>& pullback) const {
    if (direction < shape_.state) return pullback.y.only(direction);
    if (direction == shape_.state) return pullback.t;
    const int i = direction - parameter_direction();
    if (i < 0) return pullback.context.only(direction - context_direction());
    const bool trained =
        i < shape_.reach.size && setting.parameters.trainable[shape_.reach.offset_of(i)] != 0;
    return trained ? pullback.saved.only(i) : Tile<T>{};
  }

  F functor_;
  FieldShape shape_;
};

}  // namespace costate::detail
