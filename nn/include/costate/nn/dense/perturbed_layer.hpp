#pragma once

// A dense layer whose parameters have tangents too. It has two parts, and writing ' for a
// tangent,
//
//   z' = W x' + W' x + b',   g' = g (1 - g) (u' t + v'),   p' = z' g + (z + b) g' + w' t.
//
// The parameters' tangents are constants, so their gradient is gathered as in any dense layer.

#include <costate/nn/dense/dense_layer.hpp>

namespace costate::detail {

template <class T>
class PerturbedLayer : public DenseLayer<T> {
  using Base = DenseLayer<T>;

 public:
  struct Values {
    const T* values;
    const T* tangents;
  };

  COSTATE_HD static Values values_in(const auto& setting) {
    return {setting.parameters.values, setting.parameters.values + setting.parameters.size};
  }

  // Both end in room for a product by W'. The pull-back also keeps a term of t's cotangent.
  COSTATE_HD static int tape_size(const DenseShape& shape, int parts) {
    return Base::tape_size(shape, parts) + parts * shape.outputs;
  }
  COSTATE_HD static int pullback_size(const DenseShape& shape, int parts) {
    return Base::pullback_size(shape, parts) + shape.outputs + parts * shape.inputs;
  }

  COSTATE_HD PerturbedLayer(const DenseShape& shape, Values values, Tile<T> t, WithTangents<T> x,
                            Tile<T> y, Tile<T> tape)
      : Base(shape, values.values, t, x, y, tape),
        tangents_(values.tangents),
        product_{tape.from(Base::tape_size(shape, x.count)).data, x.count, x.lanes} {}

  COSTATE_HD void forward(Team auto team) const {
    team.multiply(product_, this->weights(tangents_), this->x_);
    Base::forward(team);
    visit(this->shape_.activation, ForEachUnit<Activate>{}, team, *this);
  }

  COSTATE_HD void pull_back(Team auto team, WithTangents<T> x_bar, WithTangents<T> y_bar,
                            Tile<T> saved, Tile<T> active) const {
    const typename Base::Saved pieces = this->split(saved);
    const WithTangents<T> through{timed(saved).from(this->shape_.outputs).data, y_bar.count,
                                  y_bar.lanes};
    visit(this->shape_.activation, ForEachUnit<Deactivate>{}, team, *this, y_bar, pieces,
          timed(saved), active);
    team.multiply(x_bar, this->weights(this->values_).transposed(), pieces.z);
    team.multiply(through, this->weights(tangents_).transposed(), pieces.z);
    team.template for_each<T>(this->shape_.inputs, Add{}, x_bar[0], through[1]);
  }

  COSTATE_HD void time_cotangent(Team auto team, Tile<T> saved, Tile<T> t_bar) const {
    team.sum_features(t_bar, this->shape_.outputs, TimeTerm{}, *this, this->split(saved),
                      timed(saved));
  }

  // The operations of a team, which nvcc needs to be public.

  struct Activate {
    template <class V, class Phi>
    COSTATE_HD void operator()(TileIndex<V> at, Phi phi, const PerturbedLayer& self) const {
      const Unit<V> unit = self.unit(at, phi);
      self.y_[1][at] = unit.phi.first * unit.p;
    }
  };

  struct Deactivate {
    template <class V, class Phi>
    COSTATE_HD void operator()(TileIndex<V> at, Phi phi, const PerturbedLayer& self,
                               WithTangents<T> bar, const typename Base::Saved& saved,
                               Tile<T> timed, Tile<T> active) const {
      const auto live = active[at] != 0;
      const Unit<V> unit = self.unit(at, phi);
      const V tangent_bar = unit.phi.first * bar[1][at];
      const V p_bar = unit.phi.first * bar[0][at] + unit.phi.second * unit.p * bar[1][at];
      saved.z[0][at] = where(live, unit.gate * p_bar + unit.spread * unit.logit * tangent_bar, 0);
      saved.z[1][at] = where(live, unit.gate * tangent_bar, 0);
      timed[at] = tangent_bar * (unit.shift + unit.biased * unit.spread * unit.gate_weight);
      if (!self.shape_.gated()) return;
      const V by_gate = unit.z + unit.biased * (V(1) - V(2) * unit.gate) * unit.logit;
      saved.p[at] = where(live, p_bar, 0);
      saved.logit[at] = where(live, unit.spread * (p_bar * unit.biased + tangent_bar * by_gate), 0);
    }
  };

  struct TimeTerm {
    COSTATE_HD auto operator()(auto at, const PerturbedLayer& self,
                               const typename Base::Saved& saved, Tile<T> timed) const {
      return typename Base::TimeTerm{}(at, self, saved) + timed[at];
    }
  };

 private:
  template <class V>
  struct Unit {
    V gate;
    V spread;  // g (1 - g)
    V biased;
    Derivatives<V> phi;
    // The tangents.
    T shift;
    T gate_weight;
    V logit;
    V z;
    V p;
  };

  template <class V, class Phi>
  [[nodiscard]] COSTATE_HD Unit<V> unit(TileIndex<V> at, Phi /*phi*/) const {
    const DenseShape& shape = this->shape_;
    const auto in = this->argument(at);
    const V t = this->t_[at];
    const Activated<V> y{this->y_[0][at], Phi::has_memo ? this->memo_[at] : in.p};
    Unit<V> unit;
    unit.gate = in.gate;
    unit.spread = in.gate * (V(1) - in.gate);
    unit.biased = in.biased;
    unit.phi = Phi::derive(in.p, y);
    unit.shift = shape.shifted() ? tangents_[shape.shift + at.feature * shape.shift_stride] : T(0);
    unit.gate_weight = shape.gated() ? tangents_[shape.gate_weight + at.feature] : T(0);
    unit.logit =
        unit.gate_weight * t + (shape.gated() ? tangents_[shape.gate_bias + at.feature] : T(0));
    unit.z = this->z_[1][at] + product_[0][at] + tangents_[shape.bias + at.feature];
    unit.p = unit.z * in.gate + in.biased * unit.spread * unit.logit + unit.shift * t;
    return unit;
  }

  [[nodiscard]] COSTATE_HD Tile<T> timed(Tile<T> saved) const {
    return saved.from(Base::pullback_size(this->shape_, this->x_.count));
  }

  template <class Op>
  using ForEachUnit = typename Base::template ForEachUnit<Op>;

  const T* tangents_;
  WithTangents<T> product_;
};

}  // namespace costate::detail
