#pragma once

// What a layer is given in a call.
//
// A layer is written for first derivatives, on dual numbers, and that makes it twice
// differentiable. Going forward, x + e x' becomes y + e J x'. The cotangents of y and y' travel as
// the dual number ybar' + e ybar, in that order. The ordinary pull-back of it is
//
//   J^T ybar' + e (J^T ybar + (dJ/dx x')^T ybar') = xbar' + e xbar,
//
// and a parameter's cotangent is likewise the part with e. Without tangents, x' and ybar' are 0.

#include <costate/autodiff/dual.hpp>
#include <costate/nn/convolution/packing.hpp>
#include <costate/nn/layer.hpp>
#include <costate/registry/parameters.hpp>
#include <costate/sharding/calls/workload.hpp>
#include <costate/tile/team.hpp>

#include <map>
#include <string>
#include <vector>

namespace costate::detail {

/// A dual number for each feature of each row in a tile.
template <class T>
struct Jet {
  /// The part without e, and the part with it. One that is always 0 has no memory.
  Tile<T> parts[2];

  template <class V>
  COSTATE_HD COSTATE_INLINE Dual<V, 1> operator[](TileIndex<V> at) const {
    return with_tangent(parts[0].data != nullptr ? parts[0][at] : V(0),
                        parts[1].data != nullptr ? parts[1][at] : V(0));
  }
  template <class V>
  COSTATE_HD COSTATE_INLINE void set(TileIndex<V> at, const Dual<V, 1>& number) const {
    // To drop a part that is not 0 would give a wrong number, and not an error.
    const V lost = not_a_number<T>();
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
    for (Tile<T>& part : rest.parts) {
      if (part.data != nullptr) part = part.from(feature);
    }
    return rest;
  }
};

struct PassSetting : LayerSetting {
  Packing packing;
  bool on_gpu = false;
  bool has_time = false;

  /// The features that a tile needs for rows of this shape.
  [[nodiscard]] int features(const Shape& shape) const {
    return shape[0] * (packing.plane(size_of(shape) / shape[0]) / packing.lanes);
  }
};

/// LayerNeeds, and what only the library's layers ask for.
struct PassNeeds {
  int tape = 0;
  int scratch = 0;
  bool lean_scratch = false;  // It holds only values in `forward`, and cotangents in `pull_back`.
  int plain_tape = 0;         // Features without a tangent, which follow the Jet's.
  int plain_scratch = 0;
  int derived = 0;  // Values that `prepare` works out on the host.
};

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

/// One tile of rows on its way through a layer. A layer's own functions run on the host and must
/// not read or write a Jet; the operations that they start here do, on the CPU or on a GPU.
template <class T, class SomeTeam>
struct LayerPass : PassContext<T> {
  const PassSetting& setting;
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
    (require_room(static_cast<const void*>(&arguments), 1), ...);
    team.template for_each<T>(features, op, arguments...);
  }

  /// The values of a block, for an operation to read.
  [[nodiscard]] const T* values(Param block) const { return this->parameters + block.offset; }

  /// Adds feature i of `bar`, summed over the rows, to the gradient of value i of `block`.
  void add_to_gradient(Param block, const Jet<T>& bar) const {
    require_room(&bar, block.size);
    if (this->gradient == nullptr) return;
    team.add_row_sums(MatrixView<T>{this->gradient + block.offset, block.size, 1, 1, 1},
                      bar.parts[1], this->live);
  }

  // The rest is not offered to users' layers.

  SomeTeam team;
  Tile<T> plain_tape;
  Tile<T> plain_scratch;
  const PassNeeds& needs;
  void* own;  // What the layer laid out for this tile.

  /// out = weights in.
  void multiply(Jet<T> out, MatrixPlace weights, Jet<T> in) const {
    product(out, matrix_in(this->parameters, weights), in);
  }

  /// Pulls `multiply` back.
  void pull_back_product(Jet<T> in_bar, MatrixPlace weights, Jet<T> in, Jet<T> out_bar) const {
    product(in_bar, matrix_in(this->parameters, weights).transposed(), out_bar);
    for (int part = 0; this->gradient != nullptr && part < (this->has_tangents ? 2 : 1); ++part) {
      team.add_outer_products(matrix_in(this->gradient, weights), single(out_bar.parts[1 - part]),
                              single(in.parts[part]), SomeTeam::has_packs ? this->live : Tile<T>{});
    }
  }

  void clear(Jet<T> jet, int features) const {
    for (const Tile<T> part : jet.parts) {
      if (part.data != nullptr) fill(team, part, features, 0);
    }
  }

 private:
  void require_room(const void* argument, int features) const {
    if (argument != &scratch && argument != &tape) return;
    const int asked = argument == &tape ? needs.tape : needs.scratch;
    require(features <= asked, "A layer uses ", argument == &tape ? "pass.tape" : "pass.scratch",
            ", but its needs() asks for ", asked, " features of that, which is too few.");
  }

  template <class U>
  static MatrixView<U> matrix_in(U* base, MatrixPlace place) {
    return {base + place.offset, place.rows, place.columns, place.stride, 1};
  }
  static WithTangents<T> single(Tile<T> tile) { return {tile.data, 1, tile.stride}; }

  void product(Jet<T> out, MatrixView<const T> matrix, Jet<T> in) const {
    for (int part = 0; part < 2; ++part) {
      if (in.parts[part].data != nullptr)
        team.multiply(single(out.parts[part]), matrix, single(in.parts[part]));
    }
  }
};

/// The public face of one of the library's layers.
template <class Inner>
class BuiltInLayer {
 public:
  [[nodiscard]] std::vector<Param> handles() const { return costate_inner_.handles(); }
  [[nodiscard]] Shape output_shape(const Shape& input) const {
    return costate_inner_.output_shape(input);
  }

 protected:
  explicit BuiltInLayer(Inner inner) : costate_inner_(std::move(inner)) {}

 private:
  friend Access;
  Inner costate_inner_;
};

template <class Layer>
using InnerOf = std::remove_cvref_t<decltype(Access::inner(std::declval<const Layer&>()))>;

}  // namespace costate::detail
