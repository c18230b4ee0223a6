#pragma once

// A convolution in the layer protocol. It is linear, so tangents are only further columns of the
// matrix of patches. The bias and the channel for t belong to the value alone.

#include <costate/nn/convolution/patch_products.hpp>
#include <costate/nn/convolution/plane_rows.hpp>
#include <costate/nn/probes.hpp>
#include <costate/nn/protocol.hpp>

#include <algorithm>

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

struct AddBias {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> y, const T* bias, int per_channel) const {
    y[at] += bias[at.feature / per_channel];
  }
};

/// to = weight x from, and zero where the weight is.
struct Weigh {
  COSTATE_HD void operator()(auto at, auto to, auto from, auto weights) const {
    to[at] = where(weights[at] != 0, weights[at] * from[at], 0);
  }
};

template <class T, class SomeTeam>
class ConvolutionLayer final : public WeightedLayer<T, SomeTeam> {
 public:
  ConvolutionLayer(const ConvolutionShape& shape, const PassSetting& setting, LayerPlan<T>& plan,
                   bool perturbed)
      : shape_(shape),
        setting_(setting),
        in_{setting.input[1], setting.input[2]},
        out_{setting.output[1], setting.output[2]},
        plane_(std::max(setting.features({1, in_.pixels()}), setting.features({1, out_.pixels()}))),
        copy_(std::max(setting.features({shape.depth(), in_.pixels()}),
                       perturbed ? setting.features(setting.output) : 0)),
        derived_at_(plan.derive(shape.taps() + (perturbed ? 2 : 1) * shape.weight.size)) {
    const auto room = [&](int channels, Extent target) {
      return patch_room(Index{channels} * shape.taps(), setting.packing.plane(target.pixels()),
                        setting.packing, !SomeTeam::has_packs);
    };
    const int outputs = setting.features(setting.output);
    this->sizes = {
        .tape = outputs,
        .saved = outputs,
        .scratch = checked_features(planes * plane_ + copy_ +
                                    std::max(room(shape.depth(), out_), room(shape.outputs, in_))),
        .probes = 2};

    T* const derived = plan.derived(derived_at_);
    for (int tap = 0; tap < shape.taps(); ++tap) derived[tap] = static_cast<T>(hashed_weight(tap));
    const T* const weight = plan.values() + shape.weight.offset;
    exchange_axes(derived + shape.taps(), weight);
    if (perturbed)
      exchange_axes(derived + shape.taps() + shape.weight.size,
                    weight + plan.parameters().layout->size);
  }

  void forward(SomeTeam team, const Frame<T>& frame) const override {
    const Plane<T> time = plane(frame, 0, in_);
    if (shape_.timed) time.spread(team, frame.t, 1);
    const Patches<T> patches =
        input_patches(frame.x.data, shape_.inputs, shape_.timed ? time.data : nullptr);
    const auto apply = [&](Tile<T> to, bool of_direction) {
      multiply_patches(team, to.data, matrix(frame, /*forward=*/true, of_direction), patches,
                       room(frame));
      const Planes<T> y = setting_.planes_in(to, setting_.output);
      const T* const values = of_direction ? frame.direction : frame.values;
      team.over(y.all.lanes)
          .template for_each<T>(y.features, AddBias{}, y.all[0], values + shape_.bias.offset,
                                y.features / shape_.outputs);
    };
    apply(frame.tape, /*of_direction=*/false);
    if (frame.direction == nullptr) return;
    apply(spare(frame), /*of_direction=*/true);
    add_part(team, setting_.output, frame.tape, 1, spare(frame));
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const override {
    if (setting_.packing.is_pixel_major()) {
      copy(team, frame.saved, frame.bar, this->sizes.saved);
    } else {
      team.template for_each<T>(this->sizes.saved, CopyOrZero{}, frame.saved, frame.bar,
                                frame.active);
    }
    pull_back_channels(team, frame, frame.bar, shape_.depth() - shape_.inputs, shape_.inputs);
    if (!shape_.timed || frame.t_bar.data == nullptr) return;
    pull_back_channels(team, frame, frame.scratch, 0, 1);
    plane(frame, 0, in_).add_sums(team, frame.t_bar, 1, 1);
  }

  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights,
                  T* gradient) const override {
    const Plane<T> weighing = plane(frame, 0, in_);
    const Tile<T> weighed{spare(frame).data, weighing.length()};
    weighing.spread(team, weights, setting_.parts());
    const SomeTeam over_input = team.over(weighing.length());
    if (shape_.timed) {
      Plane<T>{weighed.data, setting_.packing, in_.pixels()}.spread(team, frame.t, 1);
      over_input.template for_each<T>(1, Weigh{}, weighed, weighed, weighing.places());
    }
    over_input.template for_each<T>(shape_.inputs, Weigh{},
                                    weighed.from(shape_.depth() - shape_.inputs),
                                    Tile<T>{frame.x.data, weighing.length()}, weighing.places());

    const Plane<T> rows = plane(frame, 0, out_);
    const Tile<T> bar{frame.saved.data, rows.length()};
    if (setting_.packing.is_pixel_major()) {
      rows.spread(team, weights, setting_.parts());
      team.over(rows.length())
          .template for_each<T>(shape_.outputs, ZeroUnless{}, bar, rows.places());
    }
    rows.spread(team, weights, 1);
    team.over(rows.length())
        .add_row_sums(MatrixView<T>{gradient + shape_.bias.offset, shape_.outputs, 1, 1, 1}, bar,
                      rows.places());

    const int columns = shape_.narrow() * shape_.taps();
    const MatrixView<T> sums{gradient + shape_.weight.offset, shape_.wide(), columns, columns, 1};
    if (shape_.window.mirrored) {
      add_patch_products(team, sums, weighed.data, bar_patches(frame), room(frame));
    } else {
      add_patch_products(team, sums, bar.data, input_patches(weighed.data, shape_.depth()),
                         room(frame));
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
    multiply_patches(
        team, terms.data,
        MatrixView<const T>{frame.derived + derived_at_, 1, shape_.taps(), shape_.taps(), 1},
        input_patches(inputs.data, 1), room(frame));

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
  // The scratch holds a few planes, room for a copy of the input or the output, and the patches.
  static constexpr int planes = 2;

  [[nodiscard]] Plane<T> plane(const Frame<T>& frame, int index, Extent extent) const {
    return {frame.scratch.from(index * plane_).data, setting_.packing, extent.pixels()};
  }
  [[nodiscard]] Tile<T> spare(const Frame<T>& frame) const {
    return frame.scratch.from(planes * plane_);
  }
  [[nodiscard]] T* room(const Frame<T>& frame) const { return spare(frame).from(copy_).data; }

  /// The mirrored window needs the weight with its first two axes exchanged.
  void exchange_axes(T* to, const T* from) const {
    for (int i = 0; i < shape_.wide(); ++i) {
      for (int j = 0; j < shape_.narrow(); ++j, from += shape_.taps())
        std::copy_n(from, shape_.taps(), to + (j * shape_.wide() + i) * shape_.taps());
    }
  }

  /// What multiplies the patches of the input, or those of the output's cotangent.
  [[nodiscard]] MatrixView<const T> matrix(const Frame<T>& frame, bool forward,
                                           bool of_direction) const {
    const int size = shape_.weight.size;
    if (forward == shape_.window.mirrored) {
      const T* const exchanged =
          frame.derived + derived_at_ + shape_.taps() + (of_direction ? size : 0);
      return {exchanged, shape_.narrow(), size / shape_.narrow(), size / shape_.narrow(), 1};
    }
    return {(of_direction ? frame.direction : frame.values) + shape_.weight.offset, shape_.wide(),
            size / shape_.wide(), size / shape_.wide(), 1};
  }

  [[nodiscard]] Patches<T> input_patches(const T* x, int channels, const T* time = nullptr) const {
    return {shape_.window, setting_.packing, in_, out_, x, channels, time};
  }
  [[nodiscard]] Patches<T> bar_patches(const Frame<T>& frame) const {
    Window window = shape_.window;
    window.mirrored = !window.mirrored;
    return {window, setting_.packing, out_, in_, frame.saved.data, shape_.outputs};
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
      MatrixView<const T> weights = matrix(frame, /*forward=*/false, of_direction);
      weights.data += first * weights.row_stride;
      weights.rows = count;
      multiply_patches(team, result.data, weights, bar_patches(frame), room(frame));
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
  int derived_at_;  // The probe's vector for the taps, and then the exchanged weight and its
                    // direction.
};

}  // namespace costate::detail
