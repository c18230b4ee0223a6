#pragma once

// The two kinds of flow. A chain completes a FlowTask, and names the tiles that carry it out:
// one to map rows, and one for a gradient.

#include <costate/models/flows/flow.hpp>
#include <costate/models/flows/flow_tile.hpp>
#include <costate/models/flows/image_tile.hpp>
#include <costate/nn/layers/nonlinearities.hpp>

#include <list>
#include <vector>

namespace costate::detail {

template <class T, class SomeTeam>
struct DenseChain {
  using Task = FlowTask<T>;
  using MapTile = FlowTile<T, SomeTeam, /*Differentiable=*/false>;
  using GradientTile = FlowTile<T, SomeTeam, /*Differentiable=*/true>;
  static constexpr Traits traits = traits_of<Mlp>();

  template <class Memory>
  static Task bind(const FlowTask<T>& task, const Flow<T>& /*flow*/, T* /*values*/,
                   Memory& /*memory*/) {
    return task;
  }
};

template <class T, class SomeTeam>
class ImageChain {
 public:
  using Task = ImageTask<T, SomeTeam>;
  using MapTile = ImageTile<T, SomeTeam, /*Differentiable=*/false>;
  using GradientTile = ImageTile<T, SomeTeam, /*Differentiable=*/true>;
  static constexpr Traits traits = Traits{.streamed = true};

  template <class Memory>
  Task bind(FlowTask<T> task, const Flow<T>& flow, T* values, Memory& memory) {
    if (blocks_.empty()) plan(flow, task.terms, values, {memory.lanes(), memory.tile_rows()});
    // The budget is reckoned by the lane, but only real rows are copied to the pixel-major layout.
    task.adjoint.memory_per_row = task.adjoint.memory_per_row /
                                  static_cast<std::size_t>(memory.lanes()) *
                                  static_cast<std::size_t>(memory.tile_rows());
    const ImageConfig image = flow.config().image;
    const auto halvings = std::ranges::count(blocks_, true, &Task::Block::follows_squeeze);
    return {task,
            blocks_.data(),
            memory.replicate(std::span<const T>(derived_)),
            {image.alpha, image.levels},
            {flow.features(), static_cast<int>(halvings)}};
  }

 private:
  void plan(const Flow<T>& flow, FlowTerms terms, T* values, Packing packing) {
    const Nonlinearity nonlinearity(flow.config().activation);
    for (const ImageBlock& block : Access::inner(flow).image_blocks) {
      const Shape& shape = block.shape;
      packing.copies = FlowField<T>::parts_for(size_of(shape), terms) - 1;
      PassSetting setting{{shape, {}, false, terms.differentiable}, packing};
      setting.has_time = true;
      Stack<T, SomeTeam>& stack = stacks_.emplace_back(setting, 2);
      for (const Conv2dLayer& layer : block.layers) {
        stack.append(layer);
        if (&layer != &block.layers.back()) stack.append(nonlinearity);
      }
      const std::size_t at = derived_.size();
      derived_.resize(at + static_cast<std::size_t>(stack.derived_size()));
      stack.prepare({values, derived_.data() + at});
      const PixelMajor<T> layout{packing, shape[0], shape[1] * shape[2]};
      blocks_.push_back({{&stack, stack.tape_size(), stack.scratch_size(), layout, nullptr, nullptr,
                          terms.hutchinson},
                         static_cast<int>(at),
                         block.follows_squeeze,
                         {shape[1], shape[2]}});
    }
  }

  std::list<Stack<T, SomeTeam>> stacks_;
  std::vector<typename Task::Block> blocks_;
  std::vector<T> derived_;
};

}  // namespace costate::detail
