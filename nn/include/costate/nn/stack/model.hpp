#pragma once

// Layers with the shape of their input. That is a model for the calls of sequential.hpp, dynamics
// for those of solve.hpp, and a layer of another model.

#include <costate/nn/network_field.hpp>
#include <costate/nn/stack/stack_builder.hpp>
#include <costate/nn/stack/stack_network.hpp>

#include <utility>
#include <vector>

namespace costate::detail {

template <class List>
struct ShapedLayers : LibraryLayer {
  static constexpr bool may_couple_rows = List::may_couple_rows;

  Shape input;
  Shape output;
  List layers;
  LayerSummary summary;
  std::vector<Param> blocks;

  ShapedLayers(const char* name, Shape shape, List list)
      : input(std::move(shape)), layers(std::move(list)) {
    require_shape(name, input);
    output = layers.output_shape(input);
    layers.summarise(summary);
    blocks = summary.blocks();
  }

  /// Of a row, with the columns of the context that the layers read.
  [[nodiscard]] int inputs() const { return size_of(input) + summary.context; }
  [[nodiscard]] int outputs() const { return size_of(output); }
  [[nodiscard]] Workload workload() const { return {cpu_tile_rows_for(blocks)}; }

  [[nodiscard]] Shape output_shape(const Shape& given) const {
    require(given == input, "it takes ", shape_text(input), ", but its input is ",
            shape_text(given), ".");
    return output;
  }
  void summarise(LayerSummary& whole) const { layers.summarise(whole); }
  void add_to(auto& builder) const { layers.add_to(builder); }

  template <class SomeTeam, bool Perturbed, class T>
  StackShape plan_dynamics(LayerPlan<T>& plan, int lanes, bool differentiable,
                           const char* operation) const {
    summary.require_dynamics(operation);
    summary.check_blocks(*plan.parameters().layout, operation);
    const PassSetting first{{input, {}, /*training=*/true, differentiable},
                            {lanes, Perturbed ? 2 : 1}};
    return plan_stack<SomeTeam, Perturbed ? Use::perturbed : Use::dynamics>(plan, layers, summary,
                                                                            first);
  }
};

struct AnyModelTag {};

template <class Candidate>
concept Model = std::derived_from<Candidate, AnyModelTag>;

template <class List>
class ModelBase : public AnyModelTag {
 public:
  [[nodiscard]] const Shape& input_shape() const { return costate_inner_.input; }
  [[nodiscard]] const Shape& output_shape() const { return costate_inner_.output; }
  /// The blocks that the layers read, in the order of the registry.
  [[nodiscard]] const std::vector<Param>& handles() const { return costate_inner_.blocks; }

 protected:
  explicit ModelBase(ShapedLayers<List> layers) : costate_inner_(std::move(layers)) {}

 private:
  friend Access;

  static constexpr Traits traits{.network = true, .stacked = true, .streamed = true};

  [[nodiscard]] Parts parts() const {
    return {costate_inner_.workload(), costate_inner_.blocks, {}, costate_inner_.summary.has_kink};
  }

  template <class T, bool Tangent>
  [[nodiscard]] NetworkField<T, StackNetwork<T>> as_field(const FieldRequest& request) const {
    const auto& stack = *static_cast<const PlacedStack<T>*>(request.stack);
    const int parts = stack.shape.parts;
    require(stack.shape.context == 0 || parts * stack.shape.x == request.shape.state,
            "The network reads the context through its layers, so its input must be y alone.");
    require(stack.shape.context == 0 || parts * stack.shape.context == request.shape.context,
            "The network's layers read ", stack.shape.context,
            " columns of context, but there are ", request.shape.context / parts,
            ", with any signal or means.");
    require_network_fits("The dynamics", stack.inputs(), stack.outputs(), parts, request);
    return {stack, parts, request.shape.state, request.shape.context, request.time_weight};
  }

  ShapedLayers<List> costate_inner_;
};

}  // namespace costate::detail
