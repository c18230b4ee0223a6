#pragma once

// The three kinds of flow: for tables over an Mlp or over any network, and for images. A chain
// completes a FlowTask, and names the tiles that carry it out: one to map rows, and one for a
// gradient. Flow matching has one more chain, which serves all three kinds.

#include <costate/models/flows/dense_block.hpp>
#include <costate/models/flows/flow.hpp>
#include <costate/models/flows/flow_tile.hpp>
#include <costate/models/flows/image_layers.hpp>
#include <costate/models/flows/matching_tile.hpp>
#include <costate/sharding/calls/job.hpp>

#include <memory>
#include <type_traits>
#include <vector>

namespace costate::detail {

template <class T, class SomeTeam>
struct DenseChain {
  using Task = FlowTask<T>;
  using MapTile = FlowTile<T, DenseBlock<T, SomeTeam, /*Differentiable=*/false>>;
  using GradientTile = FlowTile<T, DenseBlock<T, SomeTeam, /*Differentiable=*/true>>;
  static constexpr Traits traits = traits_of<Mlp>();

  template <class Memory>
  static Task bind(const FlowTask<T>& task, const Flow<T>& /*flow*/, Call<T>& /*call*/,
                   Memory& /*memory*/) {
    return task;
  }
};

template <class T, class SomeTeam>
class StackChain {
 public:
  using Task = StackFlowTask<T>;
  using MapTile = FlowTile<T, StackBlock<T, SomeTeam, /*Differentiable=*/false>>;
  using GradientTile = FlowTile<T, StackBlock<T, SomeTeam, /*Differentiable=*/true>>;
  static constexpr Traits traits = traits_of<Network>();

  template <class Memory>
  Task bind(const FlowTask<T>& task, const Flow<T>& flow, Call<T>& call, Memory& memory) {
    if (!plan_) {
      plan(flow, call, task, memory.lanes(), memory.tile_rows());
      call.workload.widest_factor = plan_->widest_factor;
    }
    return {task, stacks_.data(), plan_->bind(memory, task.parameters.values)};
  }

  [[nodiscard]] bool concludes() const { return !plan_->conclusions.empty(); }
  void conclude(const Conclusion<T>& results) const { plan_->conclude(results); }

 private:
  void plan(const Flow<T>& flow, const Call<T>& call, const FlowTask<T>& task, int lanes,
            int tile_rows) {
    const FlowStructure& structure = Access::inner(flow);
    const FlowTerms terms = task.terms;
    plan_ = std::make_unique<LayerPlan<T>>(call.parameters, task.refinement.refines);
    plan_->is_solved = terms.has_trace;
    std::vector<Network> of_mlps;
    for (int b = 0; structure.networks.empty() && b < task.blocks.size; ++b)
      of_mlps.emplace_back(Shape{flow.columns()}, flow.network(b));
    for (const Network& network : of_mlps.empty() ? structure.networks : of_mlps) {
      const ShapedLayers<LayerVector>& own = Access::inner(network);
      const WrappedLayers<LayerVector> layers{
          {},
          own.layers,
          structure.pixel_major ? tile_rows : 0,
          flow.is_for_images() && terms.differentiable && terms.has_trace && !terms.hutchinson};
      const PassSetting first{{own.input, {}, terms.differentiable, terms.differentiable},
                              {lanes, FlowField<T>::parts_for(own.outputs(), terms)}};
      stacks_.push_back(plan_stack<SomeTeam, Use::dynamics>(*plan_, layers, own.summary, first));
      stacks_.back().pixel_major = structure.pixel_major && !layers.recomputed;
      // A step keeps each chunk of the trace at each of its stages.
      const StackNetwork<T> planned({stacks_.back(), {}}, first.parts());
      const Index tapes = terms.differentiable ? FlowField<T>::chunks_for(own.outputs(), terms) : 1;
      require(tapes * (planned.tape_size() + planned.pullback_size()) * task.solver.method.stages <
                  Index{1} << 30,
              call.operation, ": the gradient of the exact trace needs too much memory for ",
              own.outputs(), " features. Use Hutchinson's.");
    }
  }

  std::unique_ptr<LayerPlan<T>> plan_;
  std::vector<StackShape> stacks_;
};

template <class T, class SomeTeam>
class ImageChain {
 public:
  using Task = ImageTask<T>;
  using MapTile = ImageTile<T, StackBlock<T, SomeTeam, /*Differentiable=*/false>>;
  using GradientTile = ImageTile<T, StackBlock<T, SomeTeam, /*Differentiable=*/true>>;
  static constexpr Traits traits = Traits{.streamed = true};

  template <class Memory>
  Task bind(FlowTask<T> task, const Flow<T>& flow, Call<T>& call, Memory& memory) {
    const FlowStructure& structure = Access::inner(flow);
    // The budget is reckoned by the lane, but only real rows are copied to the pixel-major layout.
    if (structure.pixel_major) {
      task.adjoint.memory_per_row = task.adjoint.memory_per_row /
                                    static_cast<std::size_t>(memory.lanes()) *
                                    static_cast<std::size_t>(memory.tile_rows());
    }
    const ImageConfig image = flow.config().image;
    const auto halvings =
        std::ranges::count(structure.image_blocks, true, &ImageBlock::follows_squeeze);
    if (squeezes_.empty()) {
      for (const ImageBlock& block : structure.image_blocks)
        squeezes_.push_back(block.follows_squeeze ? Squeeze{block.shape[1], block.shape[2]}
                                                  : Squeeze{});
    }
    return {stacks_.bind(task, flow, call, memory),
            squeezes_.data(),
            {image.alpha, image.levels},
            {flow.features(), static_cast<int>(halvings)}};
  }

  [[nodiscard]] bool concludes() const { return stacks_.concludes(); }
  void conclude(const Conclusion<T>& results) const { stacks_.conclude(results); }

 private:
  StackChain<T, SomeTeam> stacks_;
  std::vector<Squeeze> squeezes_;
};

template <class T, class SomeTeam>
class MatchingChain {
 public:
  using Task = MatchingTask<T>;
  using GradientTile = MatchingTile<T>;
  static constexpr Traits traits = Traits{.streamed = true};

  template <class Memory>
  Task bind(FlowTask<T> task, const Flow<T>& flow, Call<T>& call, Memory& memory) {
    task.refinement.refines = false;  // There is no solve to repeat.
    const ImageConfig image = flow.config().image;
    return {
        stacks_.bind(task, flow, call, memory), flow.is_for_images(), {image.alpha, image.levels}};
  }

  [[nodiscard]] bool concludes() const { return stacks_.concludes(); }
  void conclude(const Conclusion<T>& results) const { stacks_.conclude(results); }

 private:
  StackChain<T, SomeTeam> stacks_;
};

/// Returns `action(std::type_identity<Chain>())`, for the kind of flow that this is.
template <class SomeTeam, class T, class Action>
auto with_chain(const Flow<T>& flow, const Action& action) {
  if (flow.is_for_images()) return action(std::type_identity<ImageChain<T, SomeTeam>>());
  if (!Access::inner(flow).networks.empty())
    return action(std::type_identity<StackChain<T, SomeTeam>>());
  return action(std::type_identity<DenseChain<T, SomeTeam>>());
}

}  // namespace costate::detail
