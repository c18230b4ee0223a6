#pragma once

// The units of a dense layer for a single row without tangents, a pack of units at a time. They
// leave the same tape as those of dense_layer.hpp.

#include <costate/nn/dense/dense_unit.hpp>

#include <type_traits>

namespace costate::detail {

template <class T>
struct RowUnits {
  int count;
  UnitValues<const T*> values;  // Null where the layer has none.
  int shift_stride;
  T t;
  T* y;
  T* z;
  T* gate;
  T* memo;

  struct Activate {
    template <class Phi>
    void operator()(Phi /*phi*/, auto team, const RowUnits& units, const T* product) const {
      units.template visit_units<Phi>(team, [product](auto at, const RowUnits& own) {
        using V = decltype(at.read(product));
        V gate = 1;
        if (own.is_gated()) {
          gate =
              unit_gate(at.read(own.values.gate_weight), at.read(own.values.gate_bias), V(own.t));
          at.write(own.gate, gate);
        }
        const V z = at.read(product);
        const Activated<V> y = Phi::apply(own.argument(at, z, gate).p);
        at.write(own.y, y.value);
        at.write(own.z, z);
        if constexpr (Phi::has_memo) at.write(own.memo, y.memo);
      });
    }
  };

  struct Deactivate {
    template <class Phi>
    void operator()(Phi /*phi*/, auto team, const RowUnits& units, const T* y_bar,
                    UnitCotangents<T*> saved, bool active) const {
      units.template visit_units<Phi>(team, [=](auto at, const RowUnits& own) {
        using V = decltype(at.read(y_bar));
        const UnitArgument<V> in =
            own.argument(at, at.read(own.z), own.is_gated() ? at.read(own.gate) : V(1));
        const Activated<V> y{at.read(own.y), Phi::has_memo ? at.read(own.memo) : in.p};
        UnitCotangents<V> bars = unit_cotangents(in, Phi::derive(in.p, y), at.read(y_bar), V(0));
        if (!active) bars = {V(0), V(0), V(0)};
        at.write(saved.z, bars.z);
        if (!own.is_gated()) return;
        at.write(saved.p, bars.p);
        at.write(saved.logit, bars.logit);
      });
    }
  };

 private:
  [[nodiscard]] bool is_gated() const { return values.gate_weight != nullptr; }

  template <class V>
  [[nodiscard]] UnitArgument<V> argument(auto at, const V& product, const V& by_gate) const {
    const V shift = values.shift != nullptr ? at.read(values.shift, shift_stride) : V(0);
    return unit_argument(product, by_gate, at.read(values.bias), shift, V(t));
  }

  /// Most layers ignore t. They get a loop of their own, in which that is known when compiling.
  template <class Phi>
  __attribute__((flatten)) void visit_units(auto team, const auto& op) const {
    constexpr bool is_cheap = std::is_same_v<Phi, Identity>;
    if (is_gated() || values.shift != nullptr)
      return team.template across_features<is_cheap>(count, op, *this);
    const RowUnits plain{count, {values.bias, nullptr, nullptr, nullptr}, 0, 0, y, z, gate, memo};
    team.template across_features<is_cheap>(count, op, plain);
  }
};

}  // namespace costate::detail
