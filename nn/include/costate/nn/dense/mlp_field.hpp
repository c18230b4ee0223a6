#pragma once

#include <costate/dynamics/field.hpp>
#include <costate/nn/dense/dropout_layer.hpp>
#include <costate/nn/dense/network.hpp>
#include <costate/nn/dense/perturbed_layer.hpp>

#include <type_traits>

namespace costate::detail {

/// network(t, [y, context]). In a tangent solve, features alternate with their tangents, which is
/// how two parts lie.
template <class T, bool Tangent>
class MlpField {
 public:
  static constexpr Traits traits{.weighs_time = true};

  /// The inputs after the first `state` features are the context. The network reads all of the
  /// row's `context`, or none. `values` are the parameters, if the field is for a solve.
  MlpField(const NetworkShape& shape, int state, int context, const T* values)
      : network_(shape, parts),
        state_(state),
        context_(parts * shape.inputs() - state),
        unread_(context - context_),
        outputs_(parts * shape.outputs()) {
    for (int l = 0; values != nullptr && l < shape.depth; ++l)
      time_weight_ = larger(time_weight_, shape.layers[l].time_weight(values));
  }

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    return {.state = state_,
            .context = context_ + unread_,
            .tape = network_.tape_size(),
            .pullback = network_.pullback_size(),
            .scratch = network_.scratch_size(),
            .probes = network_.probe_count(),
            .time_epsilon = time_weight_ > 0 ? epsilon<T> : 0,
            .time_weight = time_weight_};
  }

  COSTATE_OUTLINED COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting,
                                            const Stage<T>& stage, Tile<T> dy) const {
    const Tile<T> input = features(network_.input(stage.tape));
    copy(team, input, stage.y, state_);
    copy(team, input.from(state_), setting.context, context_);
    network_.forward(team, values(setting), stage.t, stage.tape, setting.scratch);
    copy(team, dy, features(network_.output(stage.tape)), outputs_);
  }

  COSTATE_OUTLINED COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting,
                                             const Stage<T>& stage,
                                             const Pullback<T>& pullback) const {
    const Tile<T> bar = features(network_.cotangent(setting.scratch));
    copy(team, bar, pullback.cotangent, outputs_);
    if (pullback.t.data != nullptr) fill(team, pullback.t, 1, 0);
    network_.pull_back(team, values(setting), stage.tape, pullback.saved, setting.scratch,
                       stage.active, pullback.t);
    copy(team, pullback.y, bar, state_);
    copy(team, pullback.context, bar.from(state_), context_);
    if (unread_ > 0) fill(team, pullback.context, unread_, 0);
  }

  COSTATE_OUTLINED COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting,
                                              const Stage<T>& stage, Tile<T> saved, Tile<T> weights,
                                              T* gradient) const {
    network_.accumulate(team, values(setting), stage.tape, saved, setting.scratch, weights,
                        gradient);
  }

  COSTATE_OUTLINED COSTATE_HD void probe(Team auto team, const Setting<T>& setting,
                                         const Stage<T>& stage, Tile<T> saved,
                                         Tile<T> probes) const {
    network_.probe(team, values(setting), stage.tape, saved, setting.scratch, probes);
  }

 private:
  static constexpr int parts = Tangent ? 2 : 1;
  using Layer = DropoutLayer<T, std::conditional_t<Tangent, PerturbedLayer<T>, DenseLayer<T>>>;

  COSTATE_HD static Tile<T> features(WithTangents<T> all) { return {all.data, all.lanes}; }

  COSTATE_HD static typename Layer::Values values(const Setting<T>& setting) {
    const T* const own = setting.parameters.values;
    if constexpr (Tangent) {
      return {{own, own + setting.parameters.size}, setting.masks};
    } else {
      return {own, setting.masks};
    }
  }

  Network<T, Layer> network_;
  int state_;
  int context_;
  int unread_;
  int outputs_;
  double time_weight_ = 0;
};

}  // namespace costate::detail
