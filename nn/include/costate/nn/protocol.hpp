#pragma once

// The layer protocol. A layer maps x to y, for every row of a tile at once, and may read t and the
// row's context c. Every value has `parts`: itself, and k tangents. A bar is a cotangent, and has
// one part for each part of its value.
//
//   forward     y = f(t, x, c, p), and y_j = df/dx x_j + df/dc c_j for each tangent j. In `jvp` and
//               `hvp` there is one tangent, and df/dp p' is added to it.
//
//   pull_back   Replaces the bar of y by that of x, and adds to the bars of c and t. It writes to
//               `saved` whatever determines the bar of p, as zero in rows that are not active.
//
// A layer with parameters also has these, which need the tape and what was saved.
//
//   accumulate  gradient += the sum over rows of weight x the bar of p. It is apart from
//               `pull_back`, since an adjoint knows the weights only once a step is accepted.
//
//   probe       A few fixed linear functions of each row's bar of p, for error control.
//
// These are the operations of a field, so any network is dynamics under every adjoint. As there,
// rows that are not active may hold anything, and must not affect the others.
//
// The protocol has two executors. A Stack is a list that is built at run time, which the host
// drives through the classes below. A DenseNetwork is plain data that also runs inside a kernel.
// Both give the same interface to what lies above them, which network_field.hpp states.

#include <costate/nn/convolution/packing.hpp>
#include <costate/nn/layer.hpp>
#include <costate/sharding/calls/layer_plan.hpp>

namespace costate::detail {

/// Refuses a number of features that an int might not add up.
inline int checked_features(Index count) {
  require(count < 1 << 28, "The network needs too much memory for one row.");
  return static_cast<int>(count);
}

/// What stays the same for a layer throughout a call.
struct PassSetting : LayerSetting {
  Packing packing;
  bool has_time = false;

  [[nodiscard]] int parts() const { return packing.parts; }
  /// The features that a tile needs for rows of this shape, with their tangents.
  [[nodiscard]] int features(const Shape& shape) const {
    const int pixels = size_of(shape) / shape[0];
    return checked_features(packing.is_pixel_major()
                                ? Index{shape[0]} * (packing.plane(pixels) / packing.lanes)
                                : Index{size_of(shape)} * parts());
  }
  template <class T>
  [[nodiscard]] WithTangents<T> parts_in(Tile<T> tile) const {
    return {tile.data, parts(), packing.lanes};
  }
  template <class T>
  [[nodiscard]] Planes<T> planes_in(Tile<T> tile, const Shape& shape) const {
    return planes_at(tile.data, packing, shape[0], size_of(shape) / shape[0]);
  }
};

/// One evaluation of a layer. The tiles hold the parts of each feature side by side.
template <class T>
struct Frame : Weights<T> {
  Tile<T> t = {};
  Tile<T> context = {};
  Tile<T> x = {};
  Tile<T> tape = {};  // It begins with y.
  Tile<T> scratch = {};

  // From `pull_back` on.
  Tile<T> saved = {};
  Tile<T> active = {};
  Tile<T> bar = {};
  Tile<T> context_bar = {};
  Tile<T> t_bar = {};  // Null if nobody wants it, as is the next.
  Tile<T> gain = {};   // A norm raises this to the factor by which it scales its input.

  // For layers that cannot be part of dynamics. They find `active` set in `forward` too, and add to
  // the gradient as they pull back, unless it is null.
  T* gradient = nullptr;
  void* const* solves = nullptr;

  /// The frame of a layer whose memory follows so many features of this one's.
  [[nodiscard]] Frame after(const LayerSizes& taken) const {
    Frame rest = *this;
    rest.tape = tape.from(taken.tape);
    rest.scratch = scratch.from(taken.scratch);
    if (saved.data != nullptr) rest.saved = saved.from(taken.saved);
    return rest;
  }
};

template <class T, class SomeTeam>
class AnyLayer {
 public:
  AnyLayer() = default;
  AnyLayer(const AnyLayer&) = delete;
  AnyLayer& operator=(const AnyLayer&) = delete;
  virtual ~AnyLayer() = default;

  virtual void forward(SomeTeam team, const Frame<T>& frame) const = 0;
  virtual void pull_back(SomeTeam team, const Frame<T>& frame) const = 0;

  LayerSizes sizes;
};

/// A layer that may have parameters. It has them if it has probes.
template <class T, class SomeTeam>
class WeightedLayer : public AnyLayer<T, SomeTeam> {
 public:
  virtual void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights,
                          T* gradient) const = 0;
  virtual void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const = 0;
};

}  // namespace costate::detail
