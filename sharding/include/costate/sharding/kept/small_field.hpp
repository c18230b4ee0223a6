#pragma once

// A row functor as a field of one row, whose `Size` is known when compiling. The checks of its
// indices then fold away, and its results stay in registers. It serves only OneRowSteps, so it
// notes that there was a fault, and leaves it to the RowField of the general solve to say which.

#include <costate/dynamics/fields/row_field.hpp>
#include <costate/tile/host_unrolled.hpp>

namespace costate::detail {

template <class T, class F, int Size>
class SmallField {
  using V = std::conditional_t<BranchFree<F>, T, double>;

 public:
  static constexpr Traits traits{.user_code = true};

  /// It is differentiated by y, the context and the first `by_parameters` values.
  SmallField(const F& functor, const ParameterView<T>& parameters, int context, int by_parameters)
      : functor_(functor),
        parameters_{parameters.values, parameters.trainable, parameters.registry,
                    parameters.size,   parameters.blocks,    parameters.stored},
        context_(context),
        by_parameters_(by_parameters) {}

  [[nodiscard]] FieldSizes sizes() const { return {.state = Size, .context = context_}; }

  __attribute__((flatten)) void evaluate(auto /*team*/, const Setting<T>& setting,
                                         const Stage<T>& stage, Tile<T> dy) const {
    V results[Size];
    call(setting, stage, 0, results);
    host_unrolled<Size>([&](int i) { dy.data[i] = static_cast<T>(results[i]); });
  }

  __attribute__((flatten)) void pull_back(auto /*team*/, const Setting<T>& setting,
                                          const Stage<T>& stage,
                                          const Pullback<T>& pullback) const {
    using N = Dual<V>;
    static_assert(Size <= N::directions);
    const auto pass = [&](int first) {
      N results[Size];
      call(setting, stage, first, results);
      N sum = 0;
      host_unrolled<Size>([&](int i) {
        // A result that does not count may have derivatives that are not finite.
        const auto bar = static_cast<V>(pullback.cotangent.data[i]);
        if (bar != 0) sum += bar * results[i];
      });
      host_unrolled<N::directions>(
          [&](int k) { store(pullback, first + k, static_cast<T>(sum.slope[k])); });
    };
    // Which of the first directions belong to y is known when compiling.
    pass(0);
    for (int first = N::directions; first < Size + context_ + by_parameters_;
         first += N::directions)
      pass(first);
  }

  void accumulate(auto /*team*/, const Setting<T>& /*setting*/, const Stage<T>& /*stage*/,
                  Tile<T> saved, Tile<T> /*weights*/, T* gradient) const {
    for (int i = 0; i < by_parameters_; ++i) gradient[i] += saved.data[i];
  }

 private:
  /// Runs the functor on numbers of type N, whose directions start at `first`.
  template <class N>
  __attribute__((flatten)) void call(const Setting<T>& setting, const Stage<T>& stage, int first,
                                     N (&results)[Size]) const {
    using Values = RowValues<N, T, TileIndex<T>>;
    Status fault = Status::ok;
    int written = 0;
    N spare = 0;
    host_unrolled<Size>([&](int i) { results[i] = N(not_a_number<T>()); });
    const N t = static_cast<V>(*stage.t.data);
    const Values y{{stage.y.data, 1}, {0, 0}, Size, -first, &fault};
    const Values context{{setting.context.data, 1}, {0, 0}, context_, Size - first, &fault};
    // GCC would copy the view as a whole through the stack, for every evaluation.
    const auto& [values, trainable, registry, size, blocks, stored] = parameters_;
    const RowParameters<N, T, TileIndex<T>> p{{values, trainable, registry, size, blocks, stored},
                                              Reach(),
                                              {setting.reads.data, 1},
                                              {0, 0},
                                              Size + context_ - first,
                                              &fault};
    RowResults<N> dy{results, 1, Size, &spare, &fault, &written};
    if constexpr (TakesContext<F, RowResults<double>>) {
      functor_(t, y, context, p, dy);
    } else {
      functor_(t, y, p, dy);
    }
    if (fault != Status::ok || written < Size) [[unlikely]]
      setting.outcomes->live = false;
  }

  void store(const Pullback<T>& pullback, int direction, T bar) const {
    if (direction < Size) {
      pullback.y.data[direction] = bar;
    } else if (direction < Size + context_) {
      pullback.context.data[direction - Size] = bar;
    } else if (direction < Size + context_ + by_parameters_) {
      pullback.saved.data[direction - Size - context_] = bar;
    }
  }

  // Nothing can change these copies, so they are read only once. A larger one might allocate.
  std::conditional_t<std::is_trivially_copyable_v<F> && sizeof(F) <= 128, F, const F&> functor_;
  ParameterView<T> parameters_;
  int context_;

  int by_parameters_;
};

}  // namespace costate::detail
