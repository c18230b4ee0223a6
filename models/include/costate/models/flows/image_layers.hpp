#pragma once

// Two layers that an image flow puts around its network, to change how that runs and nothing else.

#include <costate/nn/stack/branch_layer.hpp>
#include <costate/nn/stack/layer_summary.hpp>

#include <utility>

namespace costate::detail {

/// Copies between a tile of rows and the pixel-major layout. Padding, and rows that are not active,
/// become zeros there. The tile's lanes beyond its images become zeros too.
struct Repack {
  template <class T>
  COSTATE_HD void operator()(int index, WithTangents<T> rows, WithTangents<T> planes, int images,
                             int pixels, bool to_planes, Tile<T> active) const {
    const int channel = index / planes.lanes;
    const int place = index % planes.lanes;
    const int row = place / pixels;
    const int feature = channel * pixels + place % pixels;
    const bool inside = row < images && (active.data == nullptr || active(0, row) != 0);
    for (int c = 0; c < rows.count; ++c) {
      if (to_planes) {
        planes[c](channel, place) = inside ? rows[c](feature, row) : T(0);
      } else if (inside) {
        rows[c](feature, row) = planes[c](channel, place);
        for (int lane = row + images; lane < rows.lanes; lane += images) rows[c](feature, lane) = 0;
      }
    }
  }
};

/// Runs layers that keep the shape of an image in the pixel-major layout.
template <class T, class SomeTeam>
class PixelMajorLayer final : public NestedLayer<T, SomeTeam> {
 public:
  /// `inner` is the setting of `stack`, and `features` those of the output.
  PixelMajorLayer(Stack<T, SomeTeam> stack, const PassSetting& inner, int features)
      : NestedLayer<T, SomeTeam>(std::move(stack),
                                 {.tape = features + inner.features(inner.input), .saved = guard},
                                 features),
        inner_(inner) {
    this->sizes.saved += guard;
  }

  void forward(SomeTeam team, const Frame<T>& frame) const override {
    const Frame<T> inner = this->inside(frame);
    repack(team, frame.x, inner.x, /*to_planes=*/true, {});
    this->stack().forward(team, inner);
    repack(team, frame.tape, this->stack().output(inner), /*to_planes=*/false, {});
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const override {
    const Frame<T> inner = this->inside(frame);
    repack(team, frame.bar, inner.bar, /*to_planes=*/true, frame.active);
    this->stack().pull_back(team, inner);
    repack(team, frame.bar, inner.bar, /*to_planes=*/false, {});
  }

 private:
  /// A convolution's vector loads reach a little beyond both ends of what it reads.
  static constexpr int guard = 1;

  void repack(SomeTeam team, Tile<T> rows, Tile<T> planes, bool to_planes, Tile<T> active) const {
    const auto [all, channels] = inner_.planes_in(planes, inner_.input);
    team.for_each_index(channels * all.lanes, Repack{}, inner_.parts_in(rows), all,
                        inner_.packing.pixel_major_rows, size_of(inner_.input) / channels,
                        to_planes, active);
  }

  PassSetting inner_;
};

/// Keeps only its output and that output's cotangent, and runs its layers again whenever more is
/// needed. The exact trace of an image has too many tapes to keep. The layers must read no context.
template <class T, class SomeTeam>
class RecomputedLayer final : public WeightedLayer<T, SomeTeam> {
 public:
  RecomputedLayer(Stack<T, SomeTeam> stack, int features)
      : stack_(std::move(stack)), features_(features) {
    const LayerSizes& inner = stack_.sizes();
    this->sizes = {
        features, features,
        checked_features(Index{1} + inner.bar + inner.tape + inner.saved + inner.scratch),
        inner.probes, inner.bar};
  }

  void forward(SomeTeam team, const Frame<T>& frame) const override {
    stack_.forward(team, inside(frame));
    copy(team, frame.tape, stack_.output(inside(frame)), features_);
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const override {
    team.template for_each<T>(features_, CopyOrZero{}, frame.saved, frame.bar, frame.active);
    stack_.forward(team, inside(frame));
    stack_.pull_back(team, inside(frame));
  }

  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights,
                  T* gradient) const override {
    stack_.accumulate(team, repeat(team, frame, weights), weights, gradient);
  }

  void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const override {
    fill(team, frame.scratch, 1, 1);
    stack_.probe(team, repeat(team, frame, frame.scratch.only(0)), probes);
  }

 private:
  /// The scratch holds a mask, and then all of the stack's memory.
  [[nodiscard]] Frame<T> inside(Frame<T> frame) const {
    frame.tape = frame.scratch.from(1 + stack_.sizes().bar);
    frame.saved = frame.tape.from(stack_.sizes().tape);
    frame.scratch = frame.saved.from(stack_.sizes().saved);
    return frame;
  }

  /// Makes both passes again, for the rows in `mask`.
  [[nodiscard]] Frame<T> repeat(SomeTeam team, const Frame<T>& frame, Tile<T> mask) const {
    Frame<T> inner = inside(frame);
    inner.bar = frame.scratch.from(1);
    inner.active = mask;
    copy(team, inner.bar, frame.saved, features_);
    stack_.forward(team, inner);
    stack_.pull_back(team, inner);
    return inner;
  }

  Stack<T, SomeTeam> stack_;
  int features_;
};

/// A network inside whichever of those two are asked for.
template <class Layers>
struct WrappedLayers : LibraryLayer {
  const Layers& layers;
  int pixel_major_rows;
  bool recomputed;

  [[nodiscard]] Shape output_shape(const Shape& input) const { return layers.output_shape(input); }

  void add_to(auto& builder) const {
    PassSetting inner = builder.setting();
    const int features = inner.features(inner.output);
    if (recomputed) {
      builder.template add<RecomputedLayer>(
          builder.inner(WrappedLayers{{}, layers, pixel_major_rows, false}, inner), features);
    } else if (pixel_major_rows > 0) {
      inner.packing.pixel_major_rows = pixel_major_rows;
      builder.template add<PixelMajorLayer>(builder.inner(layers, inner), inner, features);
    } else {
      builder.append(layers);
    }
  }
};

}  // namespace costate::detail
