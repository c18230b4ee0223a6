#pragma once

// The types that a layer of your own names. docs/writing-layers.md shows how to write one.

#include <costate/errors.hpp>

#include <ostream>
#include <utility>
#include <vector>

namespace costate {

/// The extents of one row, as in PyTorch without the batch: {features}, {steps, features} or
/// {channels, height, width}. A row holds its values in row-major order.
using Shape = std::vector<int>;

inline int size_of(const Shape& shape) {
  int size = 1;
  for (const int extent : shape) size *= extent;
  return size;
}

/// What stays the same for a layer throughout a call.
struct LayerSetting {
  Shape input;
  Shape output;
  /// Whether batch statistics are used, and state moves.
  bool training = false;
  /// Whether the layer will be pulled back.
  bool differentiable = false;
};

/// The memory that a layer asks for, in features.
struct LayerNeeds {
  int tape = 0;     ///< Lasts from `forward` to `pull_back`.
  int scratch = 0;  ///< Lasts for one call of either.
};

namespace detail {

/// Refers to some extents, and is written out only if the message that it is part of is needed.
template <class Extents>
struct ShapeText {
  const Extents& extents;

  friend std::ostream& operator<<(std::ostream& out, ShapeText text) {
    out << '[';
    for (const char* comma = ""; const auto extent : text.extents)
      out << std::exchange(comma, ", ") << extent;
    return out << ']';
  }
};

template <class Extents>
ShapeText<Extents> shape_text(const Extents& extents) {
  return {extents};
}

inline void require_shape(const char* owner, const Shape& shape) {
  double size = shape.empty() ? 0 : 1;
  for (const int extent : shape) size *= extent > 0 ? extent : 0;
  require(size >= 1 && size <= 1 << 26, owner, ": a row of shape ", shape_text(shape),
          " must hold from 1 to 2^26 values.");
}

}  // namespace detail
}  // namespace costate
