#pragma once

// Layers one after another, as one call on one kind of team sees them. The host drives them, so
// their types are hidden, and what lies above a stack is compiled once for all models.
//
// A pass's tape holds the input, and then each layer's own tape and its output. Its scratch holds
// two cotangents, which take turns, and one layer's own scratch.

#include <costate/nn/stack/layer_pass.hpp>
#include <costate/sharding/calls/task.hpp>

#include <memory>
#include <utility>
#include <vector>

namespace costate::detail {

template <class T, class SomeTeam>
class AnyLayer {
 public:
  using Pass = LayerPass<T, SomeTeam>;

  explicit AnyLayer(PassSetting given) : setting(std::move(given)) {}
  AnyLayer(const AnyLayer&) = delete;
  AnyLayer& operator=(const AnyLayer&) = delete;
  virtual ~AnyLayer() = default;

  virtual void prepare(const Preparation<T>& values) const = 0;
  /// Refuses a batch of this many rows, on all processes together, if the layer cannot take it.
  virtual void check_batch(Index /*rows*/) const {}
  virtual void conclude(const Conclusion<T>& results) const = 0;
  /// Returns what a tile's passes get as `own`.
  virtual void* lay_out_own(Arena& /*arena*/, const TaskBase<T>& /*task*/, const TileRows& /*rows*/,
                            int /*parts*/) const {
    return nullptr;
  }
  virtual void forward(const Pass& pass) const = 0;
  virtual void pull_back(const Pass& pass) const = 0;

  PassSetting setting;
  PassNeeds needs;
};

template <class T, class SomeTeam, class Layer>
class AnyLayerOf final : public AnyLayer<T, SomeTeam> {
 public:
  AnyLayerOf(Layer layer, const PassSetting& given)
      : AnyLayer<T, SomeTeam>(given), layer_(std::move(layer)) {
    if constexpr (requires { LayerNeeds{layer_.needs(given)}; }) {
      const LayerNeeds asked = layer_.needs(given);
      this->needs = {asked.tape, asked.scratch};
    } else if constexpr (requires { layer_.needs(given); }) {
      this->needs = layer_.needs(given);
    }
  }

  void prepare([[maybe_unused]] const Preparation<T>& values) const override {
    if constexpr (requires { layer_.prepare(this->setting, values); })
      layer_.prepare(this->setting, values);
  }
  void check_batch([[maybe_unused]] Index rows) const override {
    if constexpr (requires { layer_.check_batch(this->setting, rows); })
      layer_.check_batch(this->setting, rows);
  }
  void conclude([[maybe_unused]] const Conclusion<T>& results) const override {
    if constexpr (requires { layer_.conclude(this->setting, results); })
      layer_.conclude(this->setting, results);
  }
  void forward(const LayerPass<T, SomeTeam>& pass) const override { layer_.forward(pass); }
  void pull_back(const LayerPass<T, SomeTeam>& pass) const override { layer_.pull_back(pass); }

 private:
  Layer layer_;
};

/// A pass through a whole stack.
template <class T>
struct Frame : PassContext<T> {
  Tile<T> tape;
  Tile<T> scratch;
  void* const* own = nullptr;
};

template <class T, class SomeTeam>
class Stack {
 public:
  /// `first.input` is the stack's. With two `parts`, there is room for tangents.
  Stack(PassSetting first, int parts) : next_(std::move(first)), parts_(parts) {
    next_.on_gpu = !SomeTeam::has_packs;
    widest_ = input_features_ = next_.features(next_.input);
    output_at_ = guard;
    tape_size_ = guard + parts * input_features_;
  }

  template <class Layer>
  void append(const Layer& layer) {
    next_.output = layer.output_shape(next_.input);
    if constexpr (requires { layer.template as_any_layer<T, SomeTeam>(next_); }) {
      add(layer.template as_any_layer<T, SomeTeam>(next_));
    } else {
      // make_unique would compile another unique_ptr for each type of layer.
      add(OwnedLayer(new AnyLayerOf<T, SomeTeam, Layer>(layer, next_)));
    }
  }

  [[nodiscard]] int depth() const { return static_cast<int>(entries_.size()); }
  [[nodiscard]] int tape_size() const { return tape_size_ + guard; }
  [[nodiscard]] int scratch_size() const { return own_scratch_at() + own_scratch_ + guard; }
  [[nodiscard]] int derived_size() const { return derived_size_; }

  void prepare(const Preparation<T>& values) const {
    for (const Entry& entry : entries_)
      entry.layer->prepare({values.parameters, values.derived + entry.derived_at});
  }
  void check_batch(Index rows) const {
    for (const Entry& entry : entries_) entry.layer->check_batch(rows);
  }
  void conclude(const Conclusion<T>& results) const {
    for (const Entry& entry : entries_) entry.layer->conclude(results);
  }
  /// For `Frame::own`.
  void* const* lay_out_own(Arena& arena, const TaskBase<T>& task, const TileRows& rows) const {
    void** const all = arena.objects<void*>(entries_.size());
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      void* const own = entries_[i].layer->lay_out_own(arena, task, rows, parts_);
      if (all != nullptr) all[i] = own;
    }
    return all;
  }

  /// The caller fills this before `forward`.
  [[nodiscard]] Jet<T> input(const Frame<T>& frame) const {
    return frame.values_in(frame.tape.from(guard), input_features_);
  }
  [[nodiscard]] Jet<T> output(const Frame<T>& frame) const {
    return frame.values_in(frame.tape.from(output_at_), next_.features(next_.input));
  }
  /// The caller fills this before `pull_back`.
  [[nodiscard]] Jet<T> output_bar(const Frame<T>& frame) const { return bar(frame, depth()); }
  [[nodiscard]] Jet<T> input_bar(const Frame<T>& frame) const { return bar(frame, 0); }

  void forward(SomeTeam team, const Frame<T>& frame) const {
    for (int l = 0; l < depth(); ++l)
      entry(l).layer->forward(pass(team, frame, l, /*backward=*/false));
  }
  void pull_back(SomeTeam team, const Frame<T>& frame) const {
    for (int l = depth() - 1; l >= 0; --l)
      entry(l).layer->pull_back(pass(team, frame, l, /*backward=*/true));
  }

 private:
  /// A convolution's vector loads reach a little beyond both ends of its input.
  static constexpr int guard = 1;

  using OwnedLayer = std::unique_ptr<const AnyLayer<T, SomeTeam>>;

  struct Entry {
    OwnedLayer layer;
    int input_at;
    int tape_at;
    int output_at;
    int derived_at;
  };

  void add(OwnedLayer layer) {
    const PassNeeds& needs = layer->needs;
    const int features = next_.features(next_.output);
    const auto checked = [](Index size) {
      require(size < 1 << 28, "The model needs too much memory for a tile. Lower tile_rows.");
      return static_cast<int>(size);
    };
    const int output_at = checked(tape_size_ + Index{parts_} * needs.tape + needs.plain_tape);
    entries_.push_back({std::move(layer), output_at_, tape_size_, output_at, derived_size_});
    output_at_ = output_at;
    tape_size_ = checked(output_at_ + Index{parts_} * features);
    own_scratch_ = std::max(own_scratch_, checked(Index{2} * needs.scratch + needs.plain_scratch));
    widest_ = std::max(widest_, features);
    derived_size_ += needs.derived;
    next_.input = next_.output;
  }

  [[nodiscard]] const Entry& entry(int l) const { return entries_[static_cast<std::size_t>(l)]; }
  [[nodiscard]] int own_scratch_at() const {
    return guard + (next_.differentiable ? 2 * parts_ * widest_ : 0);
  }
  /// The cotangent of layer l's input.
  [[nodiscard]] Jet<T> bar(const Frame<T>& frame, int l) const {
    return frame.cotangents_in(frame.scratch.from(guard + l % 2 * parts_ * widest_), widest_);
  }

  [[nodiscard]] LayerPass<T, SomeTeam> pass(SomeTeam team, const Frame<T>& frame, int l,
                                            bool backward) const {
    const Entry& at = entry(l);
    const PassSetting& setting = at.layer->setting;
    const PassNeeds& needs = at.layer->needs;
    const Tile<T> tape = frame.tape.from(at.tape_at);
    const Tile<T> scratch = frame.scratch.from(own_scratch_at());
    const Jet<T> lean = backward ? frame.cotangents_in(scratch, needs.scratch)
                                 : frame.values_in(scratch, needs.scratch);
    PassContext<T> context = frame;
    if (needs.derived > 0) context.derived += at.derived_at;
    return {context,
            setting,
            frame.values_in(frame.tape.from(at.input_at), setting.features(setting.input)),
            frame.values_in(frame.tape.from(at.output_at), setting.features(setting.output)),
            backward ? bar(frame, l) : Jet<T>{},
            backward ? bar(frame, l + 1) : Jet<T>{},
            frame.values_in(tape, needs.tape),
            needs.lean_scratch ? lean : Jet<T>{{scratch, scratch.from(needs.scratch)}},
            team,
            tape.from(parts_ * needs.tape),
            scratch.from(2 * needs.scratch),
            needs,
            frame.own != nullptr ? frame.own[l] : nullptr};
  }

  PassSetting next_;  // For the layer that would come next.
  int parts_;
  std::vector<Entry> entries_;
  int input_features_ = 0;
  int output_at_ = 0;
  int tape_size_ = 0;
  int own_scratch_ = 0;
  int widest_ = 0;
  int derived_size_ = 0;
};

struct IsSpoiled {
  template <class T>
  COSTATE_HD bool operator()(int row, Tile<T> squares, Tile<T> active) const {
    return active(0, row) == 0 && !is_finite(squares(0, row));
  }
};

/// Layers multiply by a cotangent of zero where they could select. That fails only if a row that
/// is left out has overflowed, as in a rejected step. This tells, from the stack's `output`, and
/// then clears such rows' `input` for the pass to be made again.
template <class T>
bool clear_spoiled_rows(Team auto team, Tile<T> input, Tile<T> output, int features, Tile<T> active,
                        Tile<T> spare) {
  team.sum_features(spare, features, Product{}, output, output);
  if (!team.any_row(IsSpoiled{}, spare, active)) return false;
  team.template for_each<T>(features, ZeroUnless{}, input, active);
  return true;
}

}  // namespace costate::detail
