#pragma once

// A dense layer for the rows of a tile. dense_unit.hpp has its formulas.

#include <costate/nn/dense/dense_unit.hpp>
#include <costate/nn/dense/row_units.hpp>
#include <costate/nn/probes.hpp>
#include <costate/sharding/calls/time_weights.hpp>

#include <vector>

namespace costate::detail {

/// Where a layer's values lie in the flat buffer of parameters, and of gradients.
struct DenseShape {
  static constexpr int absent = -1;

  int inputs = 0;
  int outputs = 0;
  Activation activation = Activation::identity;
  int weight = 0;
  int weight_stride = 0;
  int bias = 0;
  int shift = absent;  // w. A concat layer keeps it as a column of its weight.
  int shift_stride = 1;
  int gate_weight = absent;
  int gate_bias = absent;
  int mask = absent;  // With dropout, where the masks of its inputs lie among a row's.

  [[nodiscard]] COSTATE_HD bool gated() const { return gate_weight != absent; }
  [[nodiscard]] COSTATE_HD bool shifted() const { return shift != absent; }
  [[nodiscard]] bool is_timed() const { return gated() || shifted(); }

  /// u and w.
  [[nodiscard]] std::vector<TimeWeights> time_weights() const {
    std::vector<TimeWeights> all;
    if (gated()) all.push_back({gate_weight, outputs});
    if (shifted()) all.push_back({shift, outputs, shift_stride});
    return all;
  }
};

/// One layer in one evaluation.
template <class T>
class DenseLayer {
 public:
  using Values = const T*;
  static constexpr int probes = 2;

  COSTATE_HD static Values values_in(const auto& setting) { return setting.parameters.values; }

  /// Without the output.
  COSTATE_HD static int tape_size(const DenseShape& shape, int parts) {
    const bool has_memo = visit(shape.activation, HasMemo{});
    return shape.outputs * (parts + (shape.gated() ? 1 : 0) + (has_memo ? 1 : 0));
  }
  COSTATE_HD static int pullback_size(const DenseShape& shape, int parts) {
    return shape.outputs * (parts + (shape.gated() ? 2 : 0));
  }

  COSTATE_HD DenseLayer(const DenseShape& shape, const T* values, Tile<T> t, WithTangents<T> x,
                        Tile<T> y, Tile<T> tape)
      : shape_(shape),
        values_(values),
        t_(t),
        x_(x),
        y_{y.data, x.count, x.lanes},
        z_{tape.data, x.count, x.lanes},
        gate_(tape.from(shape.outputs * x.count)),
        memo_(gate_.from(shape.gated() ? shape.outputs : 0)) {}

  COSTATE_HD void forward(Team auto team) const {
    if constexpr (OneRowTeam<decltype(team)>) {
#ifndef __CUDA_ARCH__
      const T* const product = team.product(weights(values_), x_.data);
      visit(shape_.activation, typename RowUnits<T>::Activate{}, team, row_units(), product);
#endif
    } else {
      team.multiply(z_, weights(values_), x_);
      // Two short loops suit a CPU, and one pass over memory suits a GPU.
      if constexpr (decltype(team)::has_packs) {
        if (shape_.gated()) team.template for_each<T>(shape_.outputs, Gate{}, *this);
        visit(shape_.activation, ForEachUnit<Activate>{}, team, *this);
      } else {
        visit(shape_.activation, ForEachUnit<GateAndActivate>{}, team, *this);
      }
    }
  }

  /// The two bars may overlap.
  COSTATE_HD void pull_back(Team auto team, WithTangents<T> x_bar, WithTangents<T> y_bar,
                            Tile<T> saved, Tile<T> active) const {
    const Saved pieces = split(saved);
    if constexpr (OneRowTeam<decltype(team)>) {
#ifndef __CUDA_ARCH__
      visit(shape_.activation, typename RowUnits<T>::Deactivate{}, team, row_units(), y_bar.data,
            UnitCotangents<T*>{pieces.z.data, pieces.p.data, pieces.logit.data}, active(0, 0) != 0);
#endif
    } else {
      visit(shape_.activation, ForEachUnit<Deactivate>{}, team, *this, y_bar, pieces, active);
    }
    team.multiply(x_bar, weights(values_).transposed(), pieces.z);
  }

  COSTATE_HD void time_cotangent(Team auto team, Tile<T> saved, Tile<T> t_bar) const {
    if constexpr (OneRowTeam<decltype(team)>) {
      if (!shape_.gated() && !shape_.shifted()) return fill(team, t_bar, 1, 0);
    }
    team.sum_features(t_bar, shape_.outputs, TimeTerm{}, *this, split(saved));
  }

  /// `timed_weight` is `weight` times t.
  COSTATE_HD void accumulate(Team auto team, Tile<T> saved, Tile<T> weight, Tile<T> timed_weight,
                             T* gradient) const {
    const Saved pieces = split(saved);

    team.add_row_sums(column(gradient + shape_.bias), pieces.z[0], weight);
    if (shape_.shifted()) {
      team.add_row_sums(column(gradient + shape_.shift, shape_.shift_stride), pieces.p,
                        timed_weight);
    }
    if (shape_.gated()) {
      team.add_row_sums(column(gradient + shape_.gate_weight), pieces.logit, timed_weight);
      team.add_row_sums(column(gradient + shape_.gate_bias), pieces.logit, weight);
    }
    team.add_outer_products(weights(gradient), pieces.z, x_, weight);
  }

  /// One probe is for W, and one for the other blocks. `spare` has room for two features.
  COSTATE_HD void probe(Team auto team, Tile<T> saved, Tile<T> out, Tile<T> spare) const {
    const Saved pieces = split(saved);
    fill(team, out, 1, 0);
    add_matrix_probe<T>(team, out, {pieces.z, shape_.outputs, shape_.bias},
                        {x_, shape_.inputs, shape_.weight}, spare);
    team.sum_features(out.only(1), shape_.outputs, VectorProbe{}, *this, pieces,
                      probe_scale<T>(shape_.outputs));
  }

  // The operations of a team, which nvcc needs to be public.

  /// The cotangents of z, of p, and of the gate's argument.
  struct Saved {
    WithTangents<T> z;
    Tile<T> p;
    Tile<T> logit;
  };

  struct Gate {
    static constexpr int packs = 2;

    COSTATE_HD void operator()(auto at, const DenseLayer& self) const {
      using V = ValueAt<decltype(at)>;
      self.gate_[at] = unit_gate(V(self.values_[self.shape_.gate_weight + at.feature]),
                                 V(self.values_[self.shape_.gate_bias + at.feature]), self.t_[at]);
    }
  };

  struct Activate {
    static constexpr int packs = 2;

    template <class V, class Phi>
    COSTATE_HD void operator()(TileIndex<V> at, Phi /*phi*/, const DenseLayer& self) const {
      const UnitArgument<V> in = self.argument(at);
      const Activated<V> y = Phi::apply(in.p);
      self.y_[0][at] = y.value;
      if constexpr (Phi::has_memo) self.memo_[at] = y.memo;
      const V gain = Phi::derive(in.p, y).first * in.gate;
      COSTATE_ROLLED
      for (int c = 1; c < self.x_.count; ++c) self.y_[c][at] = gain * self.z_[c][at];
    }
  };

  struct GateAndActivate {
    COSTATE_HD void operator()(auto at, auto phi, const DenseLayer& self) const {
      if (self.shape_.gated()) Gate{}(at, self);
      Activate{}(at, phi, self);
    }
  };

  struct Deactivate {
    static constexpr int packs = 2;

    template <class V, class Phi>
    COSTATE_HD void operator()(TileIndex<V> at, Phi /*phi*/, const DenseLayer& self,
                               WithTangents<T> bar, const Saved& saved, Tile<T> active) const {
      const auto live = active[at] != 0;
      const UnitArgument<V> in = self.argument(at);
      const Derivatives<V> phi =
          Phi::derive(in.p, Activated<V>{self.y_[0][at], Phi::has_memo ? self.memo_[at] : in.p});

      const V gain = phi.first * in.gate;
      V tangents(0);  // The sum of ybar_c z_c.
      COSTATE_ROLLED
      for (int c = 1; c < self.x_.count; ++c) {
        const V y_bar = bar[c][at];
        tangents = multiply_add(y_bar, self.z_[c][at], tangents);
        saved.z[c][at] = where(live, gain * y_bar, 0);
      }
      const UnitCotangents<V> bars = unit_cotangents(in, phi, bar[0][at], tangents);
      saved.z[0][at] = where(live, bars.z, 0);
      if (!self.shape_.gated()) return;
      saved.p[at] = where(live, bars.p, 0);
      saved.logit[at] = where(live, bars.logit, 0);
    }
  };

  struct TimeTerm {
    COSTATE_HD auto operator()(auto at, const DenseLayer& self, const Saved& saved) const {
      auto term = self.shift(at.feature) * saved.p[at];
      if (self.shape_.gated()) {
        term += self.values_[self.shape_.gate_weight + at.feature] * saved.logit[at];
      }
      return term;
    }
  };

  struct VectorProbe {
    static constexpr int packs = 4;

    COSTATE_HD auto operator()(auto at, const DenseLayer& self, const Saved& saved, T scale) const {
      const DenseShape& shape = self.shape_;
      auto term = mix(shape.bias + at.feature) * saved.z[0][at];
      if (shape.shifted()) term += mix(shape.shift + at.feature) * self.t_[at] * saved.p[at];
      if (shape.gated()) {
        term += (mix(shape.gate_weight + at.feature) * self.t_[at] +
                 mix(shape.gate_bias + at.feature)) *
                saved.logit[at];
      }
      return scale * term;
    }
  };

 protected:
  [[nodiscard]] COSTATE_HD Saved split(Tile<T> saved) const {
    const WithTangents<T> z{saved.data, x_.count, x_.lanes};
    if (!shape_.gated()) return {z, z[0], {}};
    const Tile<T> p = saved.from(shape_.outputs * x_.count);
    return {z, p, p.from(shape_.outputs)};
  }

  template <class U>
  COSTATE_HD MatrixView<U> weights(U* base) const {
    return {base + shape_.weight, shape_.outputs, shape_.inputs, shape_.weight_stride, 1};
  }
  [[nodiscard]] COSTATE_HD MatrixView<T> column(T* data, int stride = 1) const {
    return {data, shape_.outputs, 1, stride, 1};
  }
  [[nodiscard]] COSTATE_HD T shift(int unit) const {
    return shape_.shifted() ? values_[shape_.shift + unit * shape_.shift_stride] : T(0);
  }

  template <class V>
  [[nodiscard]] COSTATE_HD UnitArgument<V> argument(TileIndex<V> at) const {
    return unit_argument(z_[0][at], shape_.gated() ? gate_[at] : V(1),
                         V(values_[shape_.bias + at.feature]), V(shift(at.feature)), t_[at]);
  }

  [[nodiscard]] RowUnits<T> row_units() const {
    const auto at = [&](int offset) {
      return offset != DenseShape::absent ? values_ + offset : nullptr;
    };
    return {shape_.outputs,
            {values_ + shape_.bias, at(shape_.shift), at(shape_.gate_weight), at(shape_.gate_bias)},
            shape_.shift_stride,
            t_(0, 0),
            y_.data,
            z_.data,
            gate_.data,
            memo_.data};
  }

  template <class Op>
  struct ForEachUnit {
    template <class Phi, class Layer, class... Arguments>
    COSTATE_HD void operator()(Phi phi, Team auto team, const Layer& self,
                               const Arguments&... arguments) const {
      const DenseLayer& layer = self;
      team.template for_each<T>(layer.shape_.outputs, Op{}, phi, self, arguments...);
    }
  };

  COSTATE_HD static T mix(int index) { return static_cast<T>(hashed_weight(index)); }

  // NOLINTBEGIN(readability-identifier-naming): they are private but to the layers built on this
  // one
  DenseShape shape_;
  const T* values_;
  Tile<T> t_;
  WithTangents<T> x_;
  WithTangents<T> y_;
  WithTangents<T> z_;
  Tile<T> gate_;
  Tile<T> memo_;
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace costate::detail
