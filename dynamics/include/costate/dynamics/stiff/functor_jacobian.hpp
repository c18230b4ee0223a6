#pragma once

// Forward mode for fields that are a row functor, alone or in a System. FunctorJacobian<Field> has
//
//   directions     the vectors that one call takes; 1 for other fields, which use their pull-back;
//   push_forward(field, team, setting, stage, tangents);
//   functor(field) the RowField inside.

#include <costate/dynamics/systems/event_field.hpp>
#include <costate/solvers/linear/colouring.hpp>

#include <vector>

namespace costate::detail {

/// One group of a Colouring, and what is to become of its products.
template <class T>
struct JacobianProducts {
  const T* seeds;      // For each column, a value for each direction.
  int time_direction;  // It moves t, and the context at any `context_rates`. Negative for none.
  const JacobianEntry* entries;
  int count;
  Tile<T> matrix;
  /// The forward solve does without a derivative that is not finite, such as that of sqrt(y) at 0,
  /// since error control sees what that costs. A gradient must fail.
  bool drops_infinite;
  Tile<T> slope;  // With a direction for t, these two receive f and df/dt.
  Tile<T> time_slope;
  Tile<T> checked;  // If it is set, it receives the first product.
  Tile<T> room;     // For the functor's results.
  Tile<T> context_rates = {};

  template <class V>
  [[nodiscard]] COSTATE_HD V kept(const V& derivative) const {
    return drops_infinite ? where(is_finite(derivative), derivative, V(0)) : derivative;
  }

  /// In values of T. A functor may compute in double.
  COSTATE_HD static int room_for(int state, int directions) {
    return (state + 2) * (1 + directions) * features_of_double<T>;
  }
};

/// `y` or the context, as dual numbers N along the directions of a JacobianProducts.
template <class N, class T, class At, bool Tangent>
struct SeededValues {
  static constexpr int parts = Tangent ? 2 : 1;

  Tile<T> tile;
  At at;
  int features;
  const T* seeds;
  Tile<T> rates;
  int time_direction;
  Status* fault;

  [[nodiscard]] COSTATE_HD int size() const { return features / parts; }
  COSTATE_HD COSTATE_INLINE Number<N, Tangent> operator[](std::ptrdiff_t index) const {
    if (!check_index(index, size(), fault)) return Number<N, Tangent>(not_a_number<T>());
    const int i = at.feature + parts * static_cast<int>(index);
    if constexpr (Tangent) {
      return with_tangent(read(i), read(i + 1));
    } else {
      return read(i);
    }
  }

  [[nodiscard]] COSTATE_HD SeededValues slice(int first, int count) const {
    return {tile,          at.with_feature(at.feature + parts * first),
            parts * count, seeds,
            rates,         time_direction,
            fault};
  }

 private:
  [[nodiscard]] COSTATE_HD COSTATE_INLINE N read(int i) const {
    using V = decltype(N::value);
    N x(static_cast<V>(tile[at.with_feature(i)]));
    if (seeds != nullptr) {
      COSTATE_UNROLLED
      for (int k = 0; k < N::directions; ++k) x.slope[k] = V(seeds[i * N::directions + k]);
    } else if (rates.data != nullptr) {
      x += N::variable(V(0), time_direction) * static_cast<V>(rates[at.with_feature(i)]);
    }
    return x;
  }
};

template <class Field>
struct FunctorJacobian {
  static constexpr int directions = 1;
};

template <class T, class F, bool Tangent>
struct FunctorJacobian<RowField<T, F, Tangent>> {
  using Field = RowField<T, F, Tangent>;
  static constexpr int directions = Dual<double>::directions;
  static constexpr bool branch_free = BranchFree<F>;

  static Field functor(const Field& field) { return field; }

  COSTATE_OUTLINED COSTATE_HD static void push_forward(const Field& field, Team auto team,
                                                       const Setting<T>& setting,
                                                       const Stage<T>& stage,
                                                       const JacobianProducts<T>& wanted) {
    field.visit_rows(team, PushForward{}, setting, stage, wanted);
  }

  /// Runs the functor on recorded numbers, whose inputs begin with y. Then calls
  /// `note(tape, inputs, nodes)`, with the node of each feature of the result.
  template <class At>
  static void record(const Field& field, At at, const Setting<T>& setting, const Stage<T>& stage,
                     const auto& note) {
    using V = typename Field::template Compute<At>;
    const Tape<V> tape(field.directions());
    const auto* results = field.template call<Recorded<V>>(at, setting, stage, 0);
    std::vector<int> nodes;
    nodes.reserve(static_cast<std::size_t>(field.shape_.outputs));
    for (int i = 0; i < field.shape_.outputs; ++i)
      nodes.push_back(Field::feature_of(results, i).node);
    note(tape, field.directions(), nodes);
  }

  /// Faults are left to the evaluations.
  struct PushForward {
    template <class At>
    COSTATE_HD void operator()(At at, const Field& field, const Setting<T>& setting,
                               const Stage<T>& stage, JacobianProducts<T> wanted) const {
      using N = Dual<typename Field::template Compute<At>, directions>;
      using Result = Number<N, Tangent>;
      const FieldShape& shape = field.shape_;
      const int count = shape.outputs / Field::parts;
      auto* const results = reinterpret_cast<Result*>(
          wanted.room.data + at.row * JacobianProducts<T>::room_for(shape.state, directions));

      Status fault = Status::ok;
      int written = 0;
      Result t = N::variable(Field::time_of(stage, at), wanted.time_direction);
      const SeededValues<N, T, At, Tangent> y{stage.y, at, shape.state, wanted.seeds,
                                              {},      0,  &fault};
      const SeededValues<N, T, At, Tangent> context{
          setting.context,       at,    shape.context, nullptr, wanted.context_rates,
          wanted.time_direction, &fault};
      const RowParameters<N, T, At, Tangent> p{setting.parameters, {},    setting.reads, at,
                                               no_direction,       &fault};
      RowResults<Result> dy{results, 1, count, results + count, &fault, &written};
      call_in_context(field.functor_, t, y, context, p, dy);

      using V = ValueAt<At>;
      for (int e = 0; e < wanted.count; ++e) {
        const JacobianEntry entry = wanted.entries[e];
        wanted.matrix[at.with_feature(entry.place)] = wanted.kept(
            static_cast<V>(Field::feature_of(results, entry.feature).slope[entry.vector]));
      }
      for (int i = 0; wanted.time_direction >= 0 && i < shape.outputs; ++i) {
        const N& result = Field::feature_of(results, i);
        wanted.slope[at.with_feature(i)] = static_cast<V>(result.value);
        wanted.time_slope[at.with_feature(i)] =
            wanted.kept(static_cast<V>(result.slope[wanted.time_direction]));
      }
      for (int i = 0; wanted.checked.data != nullptr && i < shape.outputs; ++i)
        wanted.checked[at.with_feature(i)] = static_cast<V>(Field::feature_of(results, i).slope[0]);
    }
  };
};

/// The rates at which the channels of a signal change.
struct SignalRates {
  template <class T>
  COSTATE_HD void operator()(int row, int own, SignalShape signal, const Setting<T>& setting,
                             Tile<double> t, Tile<T> rates) const {
    const Segment& segment = setting.segments[row];
    const double s = (t(0, row) - segment.knot) / segment.width;
    clear_row(rates, own, row);
    for (int channel = 0; channel < signal.channels; ++channel) {
      const Tile<T> coefficients = setting.context.from(own + channel * signal.terms);
      double rate = 0;
      for (int m = signal.terms - 1; m > 0; --m) rate = rate * s + m * coefficients(m, row);
      rates(own + channel, row) = static_cast<T>(rate / segment.width);
    }
  }
};

template <class T, class Inner>
struct FunctorJacobian<SegmentField<T, Inner>> {
  using Field = SegmentField<T, Inner>;
  static constexpr int directions = FunctorJacobian<Inner>::directions;

  static auto functor(const Field& field) { return FunctorJacobian<Inner>::functor(field.inner_); }

  COSTATE_HD static void push_forward(const Field& field, Team auto team, const Setting<T>& setting,
                                      const Stage<T>& stage, JacobianProducts<T> wanted) {
    const auto inside = field.enter(team, setting, stage);
    if (wanted.time_direction >= 0 && field.signal_.channels > 0) {
      wanted.context_rates = inside.setting.context.from(field.inner_context());
      team.for_each_row(SignalRates{}, field.own_, field.signal_, setting, inside.stage.t,
                        wanted.context_rates);
    }
    FunctorJacobian<Inner>::push_forward(field.inner_, team, inside.setting, inside.stage, wanted);
  }
};

template <class T, class Inner, class Functors, bool Tangent>
struct FunctorJacobian<EventField<T, Inner, Functors, Tangent>>
    : FunctorJacobian<SegmentField<T, Inner>> {};

}  // namespace costate::detail
