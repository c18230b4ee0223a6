#pragma once

// Turns the layers that a model lists into the Stack of one call.

#include <costate/nn/dense/stacked_dense.hpp>
#include <costate/nn/duals/dual_layer.hpp>
#include <costate/nn/stack/layer_summary.hpp>
#include <costate/nn/stack/stack.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

namespace costate::detail {

/// What a stack is for. The code that another use would need is not compiled.
enum class Use : std::uint8_t {
  model,
  dynamics,
  perturbed,  // Dynamics whose parameters have tangents.
};

/// What a solve must know of how quickly a network can change.
struct Steepness {
  double rate = 0;       // The largest slope of a feature of t, which any weight may multiply.
  double frequency = 0;  // The highest of such a feature.
  bool has_norm = false;
};

template <class T, class SomeTeam, Use Purpose>
class StackBuilder {
 public:
  using Scalar = T;
  using HostTeam = SomeTeam;
  static constexpr Use use = Purpose;
  static constexpr bool perturbed = Purpose == Use::perturbed;

  /// `first.input` is the stack's.
  StackBuilder(LayerPlan<T>& plan, const PassSetting& first, Steepness& steepness)
      : plan_(&plan),
        steepness_(&steepness),
        setting_(first),
        stack_(first.features(first.input)) {}

  template <class Layer>
  void append(const Layer& layer) {
    const Shape output = setting_.output = layer.output_shape(setting_.input);
    if constexpr (FromLibrary<Layer>) {
      layer.add_to(*this);
    } else {
      add_on_duals(layer);
    }
    setting_.input = output;
  }

  Stack<T, SomeTeam> finish() {
    add_waiting();
    return std::move(stack_);
  }

  // The rest is for the layer that is being appended.

  [[nodiscard]] const PassSetting& setting() const { return setting_; }
  [[nodiscard]] LayerPlan<T>& plan() const { return *plan_; }
  [[nodiscard]] Steepness& steepness() const { return *steepness_; }

  template <template <class, class> class Layer, class... Arguments>
  void add(Arguments&&... arguments) {
    add_waiting();
    push(new Layer<T, SomeTeam>(std::forward<Arguments>(arguments)...),
         setting_.features(setting_.output));
  }
  /// Takes a layer that was made for `setting()`.
  void add(std::unique_ptr<WeightedLayer<T, SomeTeam>> layer) {
    add_waiting();
    push(layer.release(), setting_.features(setting_.output));
  }
  template <class Layer>
  void add_on_duals(const Layer& layer) {
    add(std::unique_ptr<WeightedLayer<T, SomeTeam>>(
        new DualLayerOf<T, SomeTeam, perturbed, Layer>(layer, setting_, *plan_)));
  }

  /// It waits, in case an activation follows.
  void add_dense(const char* name, const DenseShape& shape) {
    add_waiting();
    if (shape.is_timed()) read_time(name, shape.time_weights());
    plan_->widest_factor = std::max(plan_->widest_factor, setting_.parts() * shape.inputs);
    waiting_ = shape;
    repeats_ = size_of(setting_.input) / setting_.input.back();
  }
  /// Whether the dense layer before has taken it in.
  bool fuses(Activation activation) {
    if (repeats_ == 0 || waiting_.activation != Activation::identity) return false;
    waiting_.activation = activation;
    return true;
  }

  void read_time(const char* name, const std::vector<TimeWeights>& weights) const {
    require(setting_.has_time, name,
            ": it reads t, so it belongs in an OdeBlock, or in the dynamics of a solve.");
    plan_->time_weights.insert(plan_->time_weights.end(), weights.begin(), weights.end());
  }

  /// The stack of some layers inside this one, which start from its input.
  template <class Layers>
  [[nodiscard]] Stack<T, SomeTeam> inner(const Layers& layers, const PassSetting& first) const {
    StackBuilder builder(*plan_, first, *steepness_);
    builder.append(layers);
    return builder.finish();
  }

 private:
  // make_unique would compile another unique_ptr for each type of layer.
  void push(const AnyLayer<T, SomeTeam>* layer, int features) {
    stack_.add(typename Stack<T, SomeTeam>::Owned(layer), nullptr, features);
  }
  void push(const WeightedLayer<T, SomeTeam>* layer, int features) {
    stack_.add(typename Stack<T, SomeTeam>::Owned(layer), layer, features);
  }

  void add_waiting() {
    if (repeats_ == 0) return;
    push(new StackedDense<T, SomeTeam, perturbed>(waiting_, repeats_, setting_.parts()),
         setting_.features({repeats_, waiting_.outputs}));
    repeats_ = 0;
  }

  LayerPlan<T>* plan_;
  Steepness* steepness_;
  PassSetting setting_;
  Stack<T, SomeTeam> stack_;
  DenseShape waiting_;
  int repeats_ = 0;  // 0 if no dense layer is waiting.
};

/// Builds the stack of `layers`, and leaves it in the plan.
template <class SomeTeam, Use Purpose, class T, class Layers>
StackShape plan_stack(LayerPlan<T>& plan, const Layers& layers, const LayerSummary& summary,
                      PassSetting first) {
  first.has_time = Purpose != Use::model;
  const std::size_t earlier = plan.time_weights.size();
  Steepness found;
  StackBuilder<T, SomeTeam, Purpose> builder(plan, first, found);
  builder.append(layers);
  const auto stack = std::make_shared<const Stack<T, SomeTeam>>(builder.finish());
  plan.stacks.push_back(stack);

  for (const Param block :
       found.rate > 0 && plan.is_solved ? summary.blocks() : std::vector<Param>())
    plan.time_weights.push_back({.offset = block.offset, .units = block.size, .slope = found.rate});
  return {.stack = stack.get(),
          .sizes = stack->sizes(),
          .x = size_of(first.input),
          .context = summary.context,
          .y = size_of(builder.setting().input),
          .y_at = stack->output_at(),
          .parts = first.parts(),
          .time_weight =
              largest_time_weight(std::span(plan.time_weights).subspan(earlier), plan.values()),
          .frequency = found.frequency,
          .notes_sharpness = found.has_norm && first.has_time && plan.refines()};
}

}  // namespace costate::detail
