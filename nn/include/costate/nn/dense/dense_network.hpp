#pragma once

// The executor for a chain of dense layers, which is plain data and so runs inside a kernel too. An
// evaluation's tape holds t, the input, and then each layer's tape.

#include <costate/nn/dense/dense_layer.hpp>

namespace costate::detail {

/// Plain data, so that it can be copied to a device.
struct NetworkShape {
  static constexpr int max_layers = 16;
  int depth = 0;
  DenseShape layers[max_layers];

  [[nodiscard]] COSTATE_HD int inputs() const { return layers[0].inputs; }
  [[nodiscard]] COSTATE_HD int outputs() const { return layers[depth - 1].outputs; }
};

template <class T, class Layer = DenseLayer<T>>
class DenseNetwork {
 public:
  using Description = NetworkShape;
  using Values = typename Layer::Values;
  static constexpr bool resident = false;
  static constexpr int most_tangents = 8;

  COSTATE_OUTLINED COSTATE_HD DenseNetwork(const NetworkShape& shape, int parts) : parts_(parts) {
    shape_.depth = shape.depth;
    tape_at_[0] = 1 + shape.inputs() * parts;
    widest_ = shape.inputs();
    for (int l = 0; l < shape.depth; ++l) {
      shape_.layers[l] = shape.layers[l];
      tape_at_[l + 1] =
          tape_at_[l] + shape.layers[l].outputs * parts + Layer::tape_size(shape.layers[l], parts);
      saved_at_[l + 1] = saved_at_[l] + Layer::pullback_size(shape.layers[l], parts);
      widest_ = larger(widest_, shape.layers[l].outputs);
    }
  }

  COSTATE_HD static Values values_in(const auto& setting) { return Layer::values_in(setting); }
  COSTATE_HD static bool is_pixel_major() { return false; }

  [[nodiscard]] COSTATE_HD const NetworkShape& shape() const { return shape_; }
  [[nodiscard]] COSTATE_HD int parts() const { return parts_; }
  [[nodiscard]] COSTATE_HD int tape_size() const { return tape_at_[shape_.depth]; }
  [[nodiscard]] COSTATE_HD int pullback_size() const { return saved_at_[shape_.depth]; }
  [[nodiscard]] COSTATE_HD int scratch_size() const { return spare_size + widest_ * parts_; }
  [[nodiscard]] COSTATE_HD int probe_count() const { return Layer::probes * shape_.depth; }

  [[nodiscard]] COSTATE_HD WithTangents<T> input(Tile<T> tape) const { return parts_at(tape, 1); }
  [[nodiscard]] COSTATE_HD WithTangents<T> output(Tile<T> tape) const {
    return parts_at(tape, tape_at_[shape_.depth - 1]);
  }
  [[nodiscard]] COSTATE_HD WithTangents<T> cotangent(Tile<T> scratch) const {
    return parts_at(scratch, spare_size);
  }

  COSTATE_HD void forward(Team auto team, Values values, Tile<double> t, Tile<T> tape,
                          Tile<T> /*scratch*/) const {
    for_each_time(team, RoundTime{}, tape, t);
    for (int l = 0; l < shape_.depth; ++l) layer(l, values, tape).forward(team);
  }

  COSTATE_HD void pull_back(Team auto team, Values values, Tile<T> tape, Tile<T> saved,
                            Tile<T> scratch, Tile<T> active, Tile<T> t_bar) const {
    for (int l = shape_.depth - 1; l >= 0; --l) {
      const Layer current = layer(l, values, tape);
      current.pull_back(team, cotangent(scratch), cotangent(scratch), saved.from(saved_at_[l]),
                        active);
      if (t_bar.data == nullptr) continue;
      current.time_cotangent(team, saved.from(saved_at_[l]), scratch.only(0));
      team.template for_each<T>(1, AddWhere{}, t_bar, scratch.only(0), active);
    }
  }

  COSTATE_HD void accumulate(Team auto team, Values values, Tile<T> tape, Tile<T> saved,
                             Tile<T> scratch, Tile<T> weights, T* gradient) const {
    team.template for_each<T>(1, Multiply{}, scratch, weights, tape);
    for (int l = 0; l < shape_.depth; ++l) {
      layer(l, values, tape)
          .accumulate(team, saved.from(saved_at_[l]), weights, scratch.only(0), gradient);
    }
  }

  COSTATE_HD void probe(Team auto team, Values values, Tile<T> tape, Tile<T> saved, Tile<T> scratch,
                        Tile<T> probes) const {
    for (int l = 0; l < shape_.depth; ++l) {
      layer(l, values, tape)
          .probe(team, saved.from(saved_at_[l]), probes.from(Layer::probes * l), scratch);
    }
  }

 private:
  static constexpr int spare_size = 2;

  [[nodiscard]] COSTATE_HD WithTangents<T> parts_at(Tile<T> tile, int feature) const {
    return WithTangents<T>::in(tile.from(feature), parts_);
  }

  [[nodiscard]] COSTATE_HD Layer layer(int l, Values values, Tile<T> tape) const {
    const WithTangents<T> x = l == 0 ? input(tape) : parts_at(tape, tape_at_[l - 1]);
    const Tile<T> y = tape.from(tape_at_[l]);
    return {
        shape_.layers[l], values, tape.only(0), x, y, y.from(shape_.layers[l].outputs * parts_)};
  }

  NetworkShape shape_;
  int parts_;
  int widest_ = 0;
  int tape_at_[NetworkShape::max_layers + 1] = {};
  int saved_at_[NetworkShape::max_layers + 1] = {};
};

}  // namespace costate::detail
