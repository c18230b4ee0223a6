#pragma once

// What a layer is given, and what it must offer. docs/layers.md shows how to write one.
//
// A layer is written for first derivatives, on dual numbers, and that makes it twice
// differentiable. Going forward, x + e x' becomes y + e J x'. The cotangents of y and y' travel as
// the dual number ybar' + e ybar, in that order. The ordinary pull-back of it is
//
//   J^T ybar' + e (J^T ybar + (dJ/dx x')^T ybar') = xbar' + e xbar,
//
// and a parameter's cotangent is likewise the part with e. Without tangents, x' and ybar' are 0.

#include <costate/detail/dual.hpp>
#include <costate/detail/team.hpp>
#include <costate/models/detail/packing.hpp>
#include <costate/parameters.hpp>
#include <costate/sharding/detail/workload.hpp>

#include <map>
#include <string>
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

/// A dual number for each feature of each row in a tile.
template <class T>
struct Jet {
  /// The part without e, and the part with it. One that is always 0 has no memory.
  detail::Tile<T> parts[2];

  template <class V>
  COSTATE_HD COSTATE_INLINE detail::Dual<V, 1> operator[](detail::Site<V> at) const {
    return detail::with_tangent(parts[0].data != nullptr ? parts[0][at] : V(0),
                                parts[1].data != nullptr ? parts[1][at] : V(0));
  }
  template <class V>
  COSTATE_HD COSTATE_INLINE void set(detail::Site<V> at, const detail::Dual<V, 1>& number) const {
    // To drop a part that is not 0 would give a wrong number, and not an error.
    const V lost = detail::not_a_number<T>();
    if (parts[0].data == nullptr) {
      parts[1][at] = where(number.value == V(0), number.slope[0], lost);
    } else if (parts[1].data == nullptr) {
      parts[0][at] = where(number.slope[0] == V(0), number.value, lost);
    } else {
      parts[0][at] = number.value;
      parts[1][at] = number.slope[0];
    }
  }

  /// The features from `feature` on.
  [[nodiscard]] COSTATE_HD Jet from(int feature) const {
    Jet rest = *this;
    for (detail::Tile<T>& part : rest.parts) {
      if (part.data != nullptr) part = part.from(feature);
    }
    return rest;
  }
};

/// What stays the same for a layer throughout a call.
struct LayerSetting {
  Shape input;
  Shape output;
  /// Whether batch statistics are used, and state moves.
  bool training = false;
  /// Whether the layer will be pulled back.
  bool differentiable = false;

  // The rest is for the library's own use.

  detail::Packing packing;
  bool on_gpu = false;
  bool has_time = false;

  /// The features that a tile needs for rows of this shape.
  [[nodiscard]] int features(const Shape& shape) const {
    return shape[0] * (packing.plane(size_of(shape) / shape[0]) / packing.lanes);
  }
};

/// The memory that a layer asks for.
struct LayerNeeds {
  int tape = 0;     ///< Features of a Jet that last from `forward` to `pull_back`.
  int scratch = 0;  ///< Features of a Jet that last for one call of either.
  // For the library's own use.
  bool lean_scratch = false;  // It holds only values in `forward`, and cotangents in `pull_back`.
  int plain_tape = 0;         // Features without a tangent, which follow the Jet's.
  int plain_scratch = 0;
  int derived = 0;  // Values that `prepare` works out on the host.
};

namespace detail {

/// What all the layers of a stack share in one pass.
template <class T>
struct PassContext {
  const T* parameters = nullptr;
  const T* derived = nullptr;
  T* gradient = nullptr;  // Null in a pass that only wants the input's cotangent.
  Tile<T> live = {};      // Other rows have finite values, and no cotangent.
  Tile<T> t = {};
  bool has_tangents = false;

  /// Views `features` of `memory`, and as many again if there are tangents.
  [[nodiscard]] Jet<T> values_in(Tile<T> memory, int features) const {
    return {{memory, has_tangents ? memory.from(features) : Tile<T>{}}};
  }
  [[nodiscard]] Jet<T> cotangents_in(Tile<T> memory, int features) const {
    const Jet<T> values = values_in(memory, features);
    return {{values.parts[1], values.parts[0]}};
  }
};

/// What a layer's `prepare` may change before a call: the values that all devices will read.
template <class T>
struct Preparation {
  T* parameters;
  T* derived;
};

/// What a layer's `conclude` may change after one: the sums over the batch, which are laid out like
/// the parameters, and the state after the step.
template <class T>
struct Conclusion {
  const T* parameters;  // As they were before `prepare`.
  double* sums;
  double rows;
  std::map<int, Vector<T>>& next_state;
};

struct SetJet {
  COSTATE_HD void operator()(auto at, const auto& to, const auto& from) const {
    to.set(at, from[at]);
  }
};

struct AddJet {
  COSTATE_HD void operator()(auto at, const auto& to, const auto& from) const {
    to.set(at, to[at] + from[at]);
  }
};

inline std::string shape_text(const auto& shape) {
  std::string text;
  for (const auto extent : shape) text += message(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

inline void require_shape(const char* owner, const Shape& shape) {
  double size = shape.empty() ? 0 : 1;
  for (const int extent : shape) size *= extent > 0 ? extent : 0;
  require(size >= 1 && size <= 1 << 26, owner, ": a row of shape ", shape_text(shape),
          " must hold from 1 to 2^26 values.");
}

}  // namespace detail

/// One tile of rows on its way through a layer. A layer's own functions run on the host and must
/// not read or write a Jet; the operations that they start here do, on the CPU or on a GPU.
template <class T, class SomeTeam>
struct LayerPass : detail::PassContext<T> {
  const LayerSetting& setting;
  Jet<T> x;
  Jet<T> y;
  /// In `pull_back`, which must set all of `x_bar`. These can hold only cotangents.
  Jet<T> x_bar;
  Jet<T> y_bar;
  Jet<T> tape;

  Jet<T> scratch;

  /// Runs `op(at, arguments...)` at every place in the first `features` features.
  template <class Op, class... Arguments>
  void for_each(int features, Op op, const Arguments&... arguments) const {
    static_assert(std::is_empty_v<Op>,
                  "A GPU is not given an operation's members. Pass them as arguments");
    team.template for_each<T>(features, op, arguments...);
  }

  /// The values of a block, for an operation to read.
  [[nodiscard]] const T* values(Param block) const { return this->parameters + block.offset; }

  /// Adds feature i of `bar`, summed over the rows, to the gradient of value i of `block`.
  void add_to_gradient(Param block, Jet<T> bar) const {
    if (this->gradient == nullptr) return;
    team.add_row_sums(detail::MatrixView<T>{this->gradient + block.offset, block.size, 1, 1, 1},
                      bar.parts[1], this->live);
  }

  // The rest is for the library's own use.

  SomeTeam team;
  detail::Tile<T> plain_tape;
  detail::Tile<T> plain_scratch;
  void* own;  // What the layer laid out for this tile.

  /// out = weights in.
  void multiply(Jet<T> out, detail::MatrixPlace weights, Jet<T> in) const {
    product(out, matrix_in(this->parameters, weights), in);
  }

  /// Pulls `multiply` back.
  void pull_back_product(Jet<T> in_bar, detail::MatrixPlace weights, Jet<T> in,
                         Jet<T> out_bar) const {
    product(in_bar, matrix_in(this->parameters, weights).transposed(), out_bar);
    for (int part = 0; this->gradient != nullptr && part < (this->has_tangents ? 2 : 1); ++part) {
      team.add_outer_products(matrix_in(this->gradient, weights), single(out_bar.parts[1 - part]),
                              single(in.parts[part]),
                              SomeTeam::has_packs ? this->live : detail::Tile<T>{});
    }
  }

  void clear(Jet<T> jet, int features) const {
    for (const detail::Tile<T> part : jet.parts) {
      if (part.data != nullptr) detail::fill(team, part, features, 0);
    }
  }

 private:
  template <class U>
  static detail::MatrixView<U> matrix_in(U* base, detail::MatrixPlace place) {
    return {base + place.offset, place.rows, place.columns, place.stride, 1};
  }
  static detail::Channels<T> single(detail::Tile<T> tile) { return {tile.data, 1, tile.stride}; }

  void product(Jet<T> out, detail::MatrixView<const T> matrix, Jet<T> in) const {
    for (int part = 0; part < 2; ++part) {
      if (in.parts[part].data != nullptr)
        team.multiply(single(out.parts[part]), matrix, single(in.parts[part]));
    }
  }
};

}  // namespace costate
