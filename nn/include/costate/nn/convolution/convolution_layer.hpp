#pragma once

// A convolution in the layer protocol. It is linear, so tangents are only further columns of the
// matrix of patches. The bias and the channel for t belong to the value alone.

#include <costate/nn/convolution/patch_products.hpp>
#include <costate/nn/probes.hpp>
#include <costate/nn/protocol.hpp>

#include <algorithm>
#include <utility>

namespace costate::detail {

struct ConvolutionShape {
  int inputs;
  int outputs;
  Window window;  // It is mirrored if the convolution is transposed.
  bool timed;
  Param weight;
  Param bias;

  [[nodiscard]] int taps() const { return window.kernel * window.kernel; }
  /// The channels that the weight reads, with that for t first.
  [[nodiscard]] int depth() const { return inputs + (timed ? 1 : 0); }
  // The first two axes of the weight.
  [[nodiscard]] int wide() const { return window.mirrored ? depth() : outputs; }
  [[nodiscard]] int narrow() const { return window.mirrored ? outputs : depth(); }
};

/// Rows that are not active become zero, unless `active` is null.
struct SaveBar {
  template <class T>
  COSTATE_HD void operator()(auto at, WithTangents<T> saved, WithTangents<T> bar,
                             Tile<T> active) const {
    for (int c = 0; c < bar.count; ++c) {
      active.data == nullptr ? Copy{}(at, saved[c], bar[c])
                             : CopyOrZero{}(at, saved[c], bar[c], active);
    }
  }
};

template <class T, class SomeTeam>
class ConvolutionLayer final : public WeightedLayer<T, SomeTeam> {
  static constexpr bool on_cpu = SomeTeam::has_packs;

 public:
  ConvolutionLayer(const ConvolutionShape& shape, const PassSetting& setting, LayerPlan<T>& plan,
                   bool perturbed)
      : shape_(shape),
        setting_(setting),
        in_{setting.input[1], setting.input[2]},
        out_{setting.output[1], setting.output[2]},
        plane_(std::max(setting.features({1, in_.pixels()}), setting.features({1, out_.pixels()}))),
        copy_(std::max(on_cpu || perturbed ? setting.features({shape.depth(), in_.pixels()}) : 0,
                       perturbed ? setting.features(setting.output) : 0)),
        derived_at_(plan.derive(shape.taps() + copies(perturbed) * shape.weight.size)) {
    const Index patch_rows = Index{std::max(shape.depth(), shape.outputs)} * shape.taps();
    const int outputs = setting.features(setting.output);
    this->sizes = {.tape = outputs,
                   .saved = outputs,
                   .scratch = checked_features(planes * plane_ + copy_ +
                                               (on_cpu ? patch_rows * patch_packs : 0)),
                   .probes = 2};

    T* const derived = plan.derived(derived_at_);
    for (int tap = 0; tap < shape.taps(); ++tap) derived[tap] = static_cast<T>(hashed_weight(tap));
    for (int i = 0; i < copies(perturbed); ++i) {
      exchange_axes(derived + shape.taps() + i * shape.weight.size,
                    plan.values() + shape.weight.offset + i * plan.parameters().layout->size);
    }
    if constexpr (!on_cpu) {
      const int room = SomeTeam::filter_gradient_room(shape.outputs, shape.depth() * shape.taps(),
                                                      setting.packing.part_size(out_.pixels()));
      plan.widest_factor = std::max(plan.widest_factor, 2 * (room / setting.packing.lanes + 1));
    }
  }

  void forward(SomeTeam team, const Frame<T>& frame) const override {
    const auto apply = [&](Tile<T> to, bool of_direction) {
      multiply(team, frame,
               {to.data, filters(frame, /*forward=*/true, of_direction), input(frame)});
    };
    apply(frame.tape, /*of_direction=*/false);
    if (frame.direction == nullptr) return;
    apply(spare(frame), /*of_direction=*/true);
    add_part(team, setting_.output, frame.tape, 1, spare(frame));
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const override {
    const Planes<T> saved = setting_.planes_in(frame.saved, setting_.output);
    team.over(saved.all.lanes)
        .template for_each<T>(saved.features, SaveBar{}, saved.all,
                              setting_.planes_in(frame.bar, setting_.output).all,
                              setting_.packing.is_pixel_major() ? Tile<T>{} : frame.active);
    if (shape_.timed && frame.t_bar.data != nullptr) {
      pull_back_channels(team, frame, frame.scratch, 0, 1);
      plane(frame, 0, in_).add_sums(team, frame.t_bar, 1, 1);
    }
    pull_back_channels(team, frame, frame.bar, shape_.depth() - shape_.inputs, shape_.inputs);
  }

  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights,
                  T* gradient) const override {
    const FilterGradient<T> terms{stored(gradient, /*forward=*/true), frame.saved.data,
                                  input(frame), weights};
    if constexpr (on_cpu) {
      add_filter_gradient(team, terms, room(frame));
    } else {
      team.add_filter_gradient(terms);
    }
  }

  /// The vector for the weight is a product of those for its outputs, its inputs and its taps.
  void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const override {
    const Plane<T> inputs = plane(frame, 0, in_);
    const SomeTeam over_input = team.over(inputs.length());
    over_input.sum_features(inputs.places(), shape_.inputs, Mixed{},
                            Tile<T>{frame.x.data, inputs.length()}, shape_.weight.offset);
    if (shape_.timed) {
      plane(frame, 1, in_).spread(team, frame.t, 1);
      over_input.template for_each<T>(1, Add{}, inputs.places(), plane(frame, 1, in_).places());
    }
    const Plane<T> terms = plane(frame, 1, out_);
    multiply(team, frame,
             {terms.data,
              {frame.derived + derived_at_, 1, shape_.taps(), shape_.taps()},
              {shape_.window, setting_.packing, in_, out_, inputs.data, 1}});

    const Plane<T> bars = plane(frame, 0, out_);
    const SomeTeam over_output = team.over(bars.length());
    over_output.sum_features(bars.places(), shape_.outputs, Mixed{},
                             Tile<T>{frame.saved.data, bars.length()}, shape_.bias.offset);
    over_output.template for_each<T>(1, Multiply{}, terms.places(), terms.places(), bars.places());
    fill(team, probes, 2, 0);
    terms.add_sums(team, probes.only(0), setting_.parts(),
                   1 / sqrt(static_cast<T>(shape_.weight.size)));
    bars.add_sums(team, probes.only(1), 1, 1 / sqrt(static_cast<T>(shape_.outputs)));
  }

 private:
  // The scratch holds a few planes, room for a copy of the input or the output, and panels.
  static constexpr int planes = 2;

  [[nodiscard]] Plane<T> plane(const Frame<T>& frame, int index, Extent extent) const {
    return {frame.scratch.from(index * plane_).data, setting_.packing, extent.pixels()};
  }
  [[nodiscard]] Tile<T> spare(const Frame<T>& frame) const {
    return frame.scratch.from(planes * plane_);
  }
  [[nodiscard]] PatchRoom<T> room(const Frame<T>& frame) const {
    return {frame.scratch.data, spare(frame).data, spare(frame).from(copy_).data};
  }

  /// For a mirrored window, the CPU needs the weight and any direction with their first two axes
  /// exchanged.
  static int copies(bool perturbed) { return on_cpu ? 1 + static_cast<int>(perturbed) : 0; }
  void exchange_axes(T* to, const T* from) const {
    for (int i = 0; i < shape_.wide(); ++i) {
      for (int j = 0; j < shape_.narrow(); ++j, from += shape_.taps())
        std::copy_n(from, shape_.taps(), to + (j * shape_.wide() + i) * shape_.taps());
    }
  }

  /// What multiplies the patches of the input, or those of the output's cotangent, as it lies among
  /// `values`.
  template <class U>
  [[nodiscard]] Filters<U> stored(U* values, bool forward) const {
    Filters<U> filters{values + shape_.weight.offset, forward ? shape_.outputs : shape_.depth(),
                       shape_.narrow() * shape_.taps(), shape_.taps(),
                       forward ? values + shape_.bias.offset : nullptr};
    if (forward == shape_.window.mirrored) std::swap(filters.filter_stride, filters.channel_stride);
    return filters;
  }

  [[nodiscard]] Filters<const T> filters(const Frame<T>& frame, bool forward,
                                         bool of_direction) const {
    Filters<const T> result = stored(of_direction ? frame.direction : frame.values, forward);
    if (on_cpu && forward == shape_.window.mirrored) {
      result.weights =
          frame.derived + derived_at_ + shape_.taps() + (of_direction ? shape_.weight.size : 0);
      result.filter_stride = shape_.wide() * shape_.taps();
      result.channel_stride = shape_.taps();
    }
    return result;
  }

  [[nodiscard]] Patches<T> input(const Frame<T>& frame) const {
    return {shape_.window,
            setting_.packing,
            in_,
            out_,
            frame.x.data,
            shape_.inputs,
            shape_.timed ? frame.t.data : nullptr};
  }

  void multiply(SomeTeam team, [[maybe_unused]] const Frame<T>& frame,
                const Convolution<T>& product) const {
    if constexpr (on_cpu) {
      convolve(team, product, room(frame));
    } else {
      team.convolve(product);
    }
  }

  /// Adds to one of the two parts of `to` the other part of `from`.
  void add_part(SomeTeam team, const Shape& shape, Tile<T> to, int part, Tile<T> from) const {
    const Planes<T> sum = setting_.planes_in(to, shape);
    team.over(sum.all.lanes)
        .template for_each<T>(sum.features, Add{}, sum.all[part],
                              setting_.planes_in(from, shape).all[1 - part]);
  }

  /// Writes the cotangents of `count` of the channels that the weight reads, from `first` on.
  void pull_back_channels(SomeTeam team, const Frame<T>& frame, Tile<T> to, int first,
                          int count) const {
    const auto apply = [&](Tile<T> result, bool of_direction) {
      Filters<const T> some = filters(frame, /*forward=*/false, of_direction);
      some.weights += first * some.filter_stride;
      some.count = count;
      multiply(team, frame,
               {result.data, some, input(frame).transposed(frame.saved.data, shape_.outputs)});
    };
    apply(to, /*of_direction=*/false);
    if (frame.direction == nullptr) return;
    apply(spare(frame), /*of_direction=*/true);
    add_part(team, {count, in_.pixels()}, to, 0, spare(frame));
  }

  ConvolutionShape shape_;
  PassSetting setting_;
  Extent in_;
  Extent out_;
  int plane_;
  int copy_;
  int derived_at_;  // The probe's vector for the taps, and then the exchanged copies.
};

}  // namespace costate::detail
