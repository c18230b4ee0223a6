#pragma once

// What a layer on dual numbers is given in a call.
//
// Such a layer is written for first derivatives, on dual numbers, and that makes it twice
// differentiable. Going forward, x + e x' becomes y + e J x'. The cotangents of y and y' travel as
// the dual number ybar' + e ybar, in that order. The ordinary pull-back of it is
//
//   J^T ybar' + e (J^T ybar + (dJ/dx x')^T ybar') = xbar' + e xbar,
//
// and a parameter's cotangent is likewise the part with e. Without tangents, x' and ybar' are 0.

#include <costate/nn/duals/jet.hpp>
#include <costate/nn/protocol.hpp>
#include <costate/sharding/calls/workload.hpp>

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

namespace costate::detail {

/// LayerNeeds, and what only the library's layers ask for.
struct PassNeeds {
  int tape = 0;
  int scratch = 0;
  bool lean_scratch = false;  // It holds only values in `forward`, and cotangents in `pull_back`.
  int plain_tape = 0;         // Features without a tangent, which follow the Jet's.
  bool in_place = false;      // x_bar may lie where y_bar does.
};

/// A term of the cotangent of some parameters, whose factors were saved: `left` for a vector, and
/// the sum over parts of left right^T for a matrix.
struct GradientTerm {
  MatrixPlace place;
  int parts;
  int left_at;
  int right_at = -1;
};

/// What a layer's passes have taken. A first pass that runs no operation finds how much that is.
struct PassLedger {
  int saved = 0;
  int room = 0;
  std::vector<GradientTerm> terms = {};
  const PassLedger* measured = nullptr;  // That of the first pass, in later ones.

  static void require_as_measured(bool holds) {
    require(holds, "A layer's forward and pull_back must start the same operations every time.");
  }
  /// Before the memory is used.
  void check() const {
    require_as_measured(measured == nullptr ||
                        (saved <= measured->saved && room <= measured->room));
  }
};

template <class T, class SomeTeam>
struct PassTiles {
  const PassSetting& setting;
  Jet<T> x;
  Jet<T> y;
  /// In `pull_back`, which must set all of `x_bar`. These can hold only cotangents.
  Jet<T> x_bar;
  Jet<T> y_bar;
  Jet<T> tape;
  Jet<T> scratch;

  // The rest is not offered to users' layers.

  Jet<T> context;
  Jet<T> context_bar;  // To be added to.
  const Frame<T>& frame;
  const SomeTeam* team;  // Null in the pass that fills in the ledger.
  const PassNeeds& needs;
  PassLedger& ledger;
  Tile<T> plain_tape;
  Tile<T> room;  // For the factors of a product that cannot be taken where they lie.
};

/// One tile of rows on its way through a layer. A layer's own functions run on the host and must
/// not read or write a Jet; the operations that they start here do, on the CPU or on a GPU.
template <class T, class SomeTeam, bool Perturbed>
class LayerPass : public PassTiles<T, SomeTeam> {
 public:
  using Scalar = T;

  explicit LayerPass(const PassTiles<T, SomeTeam>& tiles) : PassTiles<T, SomeTeam>(tiles) {}

  /// Runs `op(at, arguments...)` at every place in the first `features` features.
  template <class Op, class... Arguments>
  void for_each(int features, Op op, const Arguments&... arguments) const {
    static_assert(std::is_empty_v<Op>,
                  "A GPU is not given an operation's members. Pass them as arguments");
    (require_room(static_cast<const void*>(&arguments), 1), ...);
    if (this->team == nullptr) return;
    if constexpr (SomeTeam::has_packs && !Perturbed && requires { Op::takes_plain_jets; }) {
      if (!has_tangents())
        return this->team->template for_each<T>(features, op, without_tangent(arguments)...);
    }
    this->team->template for_each<T>(features, op, arguments...);
  }

  /// Sets the first feature of `sum` to the sum of `op(at, arguments...)` over so many features.
  template <class Op, class... Arguments>
  void sum_features(const Jet<T>& sum, int features, Op /*op*/,
                    const Arguments&... arguments) const {
    static_assert(std::is_empty_v<Op>,
                  "A GPU is not given an operation's members. Pass them as arguments");
    for_each(1, SumFeatures<Op>{}, sum, features, arguments...);
  }

  /// The values of a block, for an operation to read. In `jvp` and `hvp` they are dual numbers.
  [[nodiscard]] const auto* values(Param block) const {
    const int offset = this->team != nullptr ? block.offset : 0;
    if constexpr (Perturbed) {
      return this->frame.pairs + offset;
    } else {
      return this->frame.values + offset;
    }
  }

  /// Adds feature i of `bar`, summed over the rows, to the gradient of value i of `block`.
  void add_to_gradient(Param block, const Jet<T>& bar) const {
    require_room(&bar, block.size);
    require_cotangent(bar);
    for_each(block.size, CopyOrZero{}, gradient_term(block), bar.parts[1], this->frame.active);
  }

  /// A block as a matrix of so many rows, in row-major order.
  static MatrixPlace matrix(Param block, int rows) {
    require(rows > 0 && block.size % rows == 0, "A layer takes a block of ", block.size,
            " values for a matrix of ", rows, " rows.");
    return {block.offset, rows, block.size / rows, block.size / rows};
  }

  /// out = weights in.
  void multiply(const Jet<T>& out, MatrixPlace weights, const Jet<T>& in) const {
    product(out, weights, /*transposed=*/false, in);
  }

  /// Pulls `multiply` back: sets `in_bar`, and adds to the gradient of the weights. With a `bias`
  /// that was added to `out`, it adds to that gradient too.
  void pull_back_product(const Jet<T>& in_bar, MatrixPlace weights, const Jet<T>& in,
                         const Jet<T>& out_bar, Param bias = {}) const {
    require_cotangent(out_bar);
    require(in.parts[0].data != nullptr,
            "A layer gives pull_back_product a cotangent as its input.");
    require_room(&in, weights.columns);
    const int parts = has_tangents() ? 2 : 1;
    const int left_at = save(out_bar.parts[1], out_bar.parts[0], weights.rows, parts);
    note({weights, parts, left_at, save(in.parts[0], in.parts[1], weights.columns, parts)});
    if (bias.size > 0) note({{bias.offset, weights.rows, 1, 1}, parts, left_at});
    product(in_bar, weights, /*transposed=*/true, out_bar);
  }

  // The rest is not offered to users' layers.

  [[nodiscard]] bool has_tangents() const { return this->setting.parts() > 1; }

  /// Where to write each row's cotangent of a block, and zero in the rows that are not active.
  [[nodiscard]] Tile<T> gradient_term(Param block) const {
    const int at = reserve(block.size);
    note({{block.offset, block.size, 1, 1}, 1, at});
    return this->frame.saved.from(at);
  }

  [[nodiscard]] const T* derived(int at) const {
    return this->frame.derived + (this->team != nullptr ? at : 0);
  }

  void clear(Jet<T> jet, int features) const {
    for (const Tile<T> part : jet.parts) {
      if (part.data != nullptr) for_each(features, Fill{}, part, T(0));
    }
  }

 private:
  void require_room(const void* argument, int features) const {
    if (argument != &this->scratch && argument != &this->tape) return;
    const bool is_tape = argument == &this->tape;
    const int asked = is_tape ? this->needs.tape : this->needs.scratch;
    require(features <= asked, "A layer uses ", is_tape ? "pass.tape" : "pass.scratch",
            ", but its needs() asks for ", asked, " features of that, which is too few.");
  }

  static void require_cotangent(const Jet<T>& bar) {
    require(bar.parts[1].data != nullptr,
            "A layer adds to a gradient from x, y or pass.tape, which ",
            "hold no cotangents. Use y_bar, x_bar or pass.scratch.");
  }

  void note(const GradientTerm& term) const {
    if (this->team == nullptr) this->ledger.terms.push_back(term);
  }

  [[nodiscard]] int reserve(Index features) const {
    const int at =
        std::exchange(this->ledger.saved, checked_features(this->ledger.saved + features));
    this->ledger.check();
    return at;
  }

  /// Saves one or two parts side by side, and says where.
  [[nodiscard]] int save(Tile<T> first, Tile<T> second, int features, int parts) const {
    const int at = reserve(Index{parts} * features);
    const WithTangents<T> to{this->frame.saved.from(at).data, parts, this->frame.saved.stride};
    for (int c = 0; c < parts; ++c)
      for_each(features, CopyOrZero{}, to[c], c == 0 ? first : second, this->frame.active);
    return at;
  }

  void product(const Jet<T>& out, MatrixPlace place, bool transposed, const Jet<T>& in) const {
    const int outputs = transposed ? place.columns : place.rows;
    const int inputs = transposed ? place.rows : place.columns;
    require_room(&out, outputs);
    require_room(&in, inputs);
    const auto only_part = [](const Jet<T>& jet) {
      if (jet.parts[1].data == nullptr) return 0;
      return jet.parts[0].data == nullptr ? 1 : -1;
    };
    const int part = only_part(in);
    const bool direct = part >= 0 && part == only_part(out);
    if (!direct) this->ledger.room = std::max(this->ledger.room, 2 * inputs + 4 * outputs);
    this->ledger.check();
    if (this->team == nullptr) return;

    const auto multiply_by = [&](const T* values, Tile<T> to, Tile<T> from, int parts) {
      const MatrixView<const T> weights{values + place.offset, place.rows, place.columns,
                                        place.stride, 1};
      this->team->multiply(WithTangents<T>{to.data, parts, to.stride},
                           transposed ? weights.transposed() : weights,
                           WithTangents<T>{from.data, parts, from.stride});
    };
    if (direct) return multiply_by(this->frame.values, out.parts[part], in.parts[part], 1);

    const auto jet_in = [](Tile<T> tile) {
      const WithTangents<T> both{tile.data, 2, tile.stride};
      return Jet<T>{{both[0], both[1]}};
    };
    const Tile<T> result = this->room.from(2 * inputs);
    for_each(inputs, SetJet{}, jet_in(this->room), in);
    multiply_by(this->frame.values, result, this->room, 2);
    if constexpr (Perturbed) {
      const Tile<T> moved = result.from(2 * outputs);
      multiply_by(this->frame.direction, moved, this->room, 2);
      for_each(outputs, Add{}, jet_in(result).parts[1], jet_in(moved).parts[0]);
    }
    for_each(outputs, SetJet{}, out, jet_in(result));
  }
};

}  // namespace costate::detail
