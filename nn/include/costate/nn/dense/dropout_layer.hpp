#pragma once

// A layer whose inputs may be masked. The layer before it needs them unmasked for its pull-back, so
// the masked ones are a copy at the end of this layer's tape.

#include <costate/nn/dense/dense_layer.hpp>

namespace costate::detail {

struct MaskParts {
  template <class T>
  COSTATE_HD void operator()(auto at, WithTangents<T> to, WithTangents<T> from,
                             Tile<T> masks) const {
    COSTATE_ROLLED
    for (int c = 0; c < from.count; ++c) to[c][at] = masks[at] * from[c][at];
  }
};

template <class T, class Layer>
class DropoutLayer : public Layer {
 public:
  struct Values {
    typename Layer::Values own;
    Tile<T> masks;
  };

  COSTATE_HD static Values values_in(const auto& setting) {
    return {Layer::values_in(setting), setting.masks};
  }

  COSTATE_HD static int tape_size(const DenseShape& shape, int parts) {
    return Layer::tape_size(shape, parts) + (masked(shape) ? parts * shape.inputs : 0);
  }

  COSTATE_HD DropoutLayer(const DenseShape& shape, Values values, Tile<T> t, WithTangents<T> x,
                          Tile<T> y, Tile<T> tape)
      : Layer(shape, values.own, t, x, y, tape), unmasked_(x.data), masks_(values.masks.data) {
    if (masked(shape)) this->x_.data = tape.from(Layer::tape_size(shape, x.count)).data;
  }

  COSTATE_HD void forward(Team auto team) const {
    const WithTangents<T> from{unmasked_, this->x_.count, this->x_.lanes};
    apply(team, this->x_, from);
    Layer::forward(team);
  }

  COSTATE_HD void pull_back(Team auto team, WithTangents<T> x_bar, WithTangents<T> y_bar,
                            Tile<T> saved, Tile<T> active) const {
    Layer::pull_back(team, x_bar, y_bar, saved, active);
    apply(team, x_bar, x_bar);
  }

 private:
  COSTATE_HD static bool masked(const DenseShape& shape) {
    return shape.mask != DenseShape::absent;
  }

  COSTATE_HD void apply(Team auto team, WithTangents<T> to, WithTangents<T> from) const {
    if (!masked(this->shape_)) return;
    const Tile<T> masks{masks_, to.lanes};
    team.template for_each<T>(this->shape_.inputs, MaskParts{}, to, from,
                              masks.from(this->shape_.mask));
  }

  T* unmasked_;
  T* masks_;
};

}  // namespace costate::detail
