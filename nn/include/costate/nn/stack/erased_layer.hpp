#pragma once

// A user's layer with its type hidden. It is compiled for both precisions, with and without
// tangents of its parameters, for the CPU and, where that is possible, for GPUs.

#include <costate/nn/duals/dual_layer.hpp>
#include <costate/nn/stack/layer_summary.hpp>
#include <costate/tile/cpu_team.hpp>

#include <memory>
#include <tuple>
#include <type_traits>
#include <vector>

namespace costate::detail {

class StreamTeam;

/// Whether this file has included <costate/cuda.cuh>. The layers put the question off until one is
/// added.
template <class... Layers>
concept HasKernels =
    requires { sizeof(std::tuple_element_t<0, std::tuple<StreamTeam, Layers...>>); };

class ErasedLayer : public LibraryLayer {
 public:
  template <bool Kernels, class Layer>
  static ErasedLayer of(const Layer& layer) {
    ErasedLayer erased;
    erased.layer_ = std::make_shared<const Layer>(layer);
    erased.output_shape_ = [](const void* any, const Shape& input) -> Shape {
      return static_cast<const Layer*>(any)->output_shape(input);
    };
    erased.summary_.add(layer);
    erased.compile<Layer, float, CpuTeam>();
    erased.compile<Layer, double, CpuTeam>();
    if constexpr (Kernels) {
      erased.compile<Layer, float, StreamTeam>();
      erased.compile<Layer, double, StreamTeam>();
    }
    return erased;
  }

  [[nodiscard]] std::vector<Param> handles() const { return summary_.blocks(); }
  [[nodiscard]] Shape output_shape(const Shape& input) const {
    return output_shape_(layer_.get(), input);
  }
  void summarise(LayerSummary& whole) const {
    whole.has_kink = whole.has_kink || summary_.has_kink;
  }

  template <class Builder>
  void add_to(Builder& builder) const {
    using T = typename Builder::Scalar;
    using SomeTeam = typename Builder::HostTeam;
    const auto make = std::get<Makers<T, SomeTeam>>(makers_).of[Builder::perturbed ? 1 : 0];
    require(make != nullptr,
            "Network: a layer of your own runs on GPUs only if it was added in a file that "
            "includes <costate/cuda.cuh>.");
    builder.add(std::unique_ptr<WeightedLayer<T, SomeTeam>>(
        make(layer_.get(), builder.setting(), builder.plan())));
  }

 private:
  template <class T, class SomeTeam>
  struct Makers {
    WeightedLayer<T, SomeTeam>* (*of[2])(const void*, const PassSetting&, LayerPlan<T>&) = {};
  };

  template <class Layer, class T, class SomeTeam, bool Perturbed>
  static WeightedLayer<T, SomeTeam>* make_layer(const void* layer, const PassSetting& setting,
                                                LayerPlan<T>& plan) {
    return new DualLayerOf<T, SomeTeam, Perturbed, Layer>(*static_cast<const Layer*>(layer),
                                                          setting, plan);
  }

  template <class Layer, class T, class SomeTeam>
  void compile() {
    std::get<Makers<T, SomeTeam>>(makers_) = {
        {make_layer<Layer, T, SomeTeam, false>, make_layer<Layer, T, SomeTeam, true>}};
  }

  std::shared_ptr<const void> layer_;
  Shape (*output_shape_)(const void*, const Shape&) = nullptr;
  LayerSummary summary_;
  std::tuple<Makers<float, CpuTeam>, Makers<double, CpuTeam>, Makers<float, StreamTeam>,
             Makers<double, StreamTeam>>
      makers_;
};

}  // namespace costate::detail
