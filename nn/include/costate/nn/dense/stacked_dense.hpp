#pragma once

// A dense layer in a Stack. It acts along the last axis, so a row may hold several of its inputs.

#include <costate/nn/dense/perturbed_layer.hpp>
#include <costate/nn/protocol.hpp>

#include <type_traits>

namespace costate::detail {

template <class T, class SomeTeam, bool Perturbed>
class StackedDense final : public WeightedLayer<T, SomeTeam> {
 public:
  StackedDense(const DenseShape& shape, int repeats, int parts)
      : shape_(shape),
        repeats_(repeats),
        parts_(parts),
        tape_(is_affine(shape) ? 0 : Layer::tape_size(shape, parts)),
        saved_(Layer::pullback_size(shape, parts)) {
    this->sizes = {.tape = checked_features(Index{repeats} * (parts * shape.outputs + tape_)),
                   .saved = checked_features(Index{repeats} * saved_),
                   .scratch = spare + Layer::probes,
                   .probes = Layer::probes};
  }

  void forward(SomeTeam team, const Frame<T>& frame) const override {
    for (int i = 0; i < repeats_; ++i) layer(frame, i).forward(team);
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const override {
    for (int count = 0; count < repeats_; ++count) {
      // In this order, no cotangent is overwritten before it is read.
      const int i = shape_.inputs > shape_.outputs ? repeats_ - 1 - count : count;
      const Layer own = layer(frame, i);
      own.pull_back(team, parts_at(frame.bar, i * shape_.inputs),
                    parts_at(frame.bar, i * shape_.outputs), frame.saved.from(i * saved_),
                    frame.active);
      if (frame.t_bar.data == nullptr || !shape_.is_timed()) continue;
      own.time_cotangent(team, frame.saved.from(i * saved_), frame.scratch.only(0));
      team.template for_each<T>(1, AddWhere{}, frame.t_bar, frame.scratch.only(0), frame.active);
    }
  }

  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights,
                  T* gradient) const override {
    if (shape_.is_timed())
      team.template for_each<T>(1, Multiply{}, frame.scratch, weights, frame.t);
    for (int i = 0; i < repeats_; ++i)
      layer(frame, i).accumulate(team, frame.saved.from(i * saved_), weights, frame.scratch.only(0),
                                 gradient);
  }

  void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const override {
    layer(frame, 0).probe(team, frame.saved, probes, frame.scratch);
    for (int i = 1; i < repeats_; ++i) {
      layer(frame, i).probe(team, frame.saved.from(i * saved_), frame.scratch.from(spare),
                            frame.scratch);
      team.template for_each<T>(Layer::probes, Add{}, probes, frame.scratch.from(spare));
    }
  }

 private:
  using Layer = std::conditional_t<Perturbed, PerturbedLayer<T>, DenseLayer<T>>;
  static constexpr int spare = 2;

  /// Such a layer's pull-back does not read W x, so y can take its place.
  static bool is_affine(const DenseShape& shape) {
    return !Perturbed && shape.activation == Activation::identity && !shape.gated();
  }

  [[nodiscard]] WithTangents<T> parts_at(Tile<T> tile, int feature) const {
    return WithTangents<T>::in(tile.from(parts_ * feature), parts_);
  }

  static typename Layer::Values values(const Frame<T>& frame) {
    if constexpr (Perturbed) {
      return {frame.values, frame.direction};
    } else {
      return frame.values;
    }
  }

  [[nodiscard]] Layer layer(const Frame<T>& frame, int i) const {
    const int outputs = parts_ * shape_.outputs;
    const Tile<T> y = frame.tape.from(i * outputs);
    return {shape_,  values(frame),
            frame.t, parts_at(frame.x, i * shape_.inputs),
            y,       tape_ == 0 ? y : frame.tape.from(repeats_ * outputs + i * tape_)};
  }

  DenseShape shape_;
  int repeats_;
  int parts_;
  int tape_;  // Of one repeat.
  int saved_;
};

}  // namespace costate::detail
