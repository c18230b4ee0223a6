#pragma once

// The executor that the host drives: layers one after another, as one call on one kind of team sees
// them. Their types are hidden, so all that lies above a stack is compiled once for all networks.
// Each layer has its own part of the tape and of what is saved, and all share the scratch.

#include <costate/nn/protocol.hpp>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace costate::detail {

template <class T, class SomeTeam>
class Stack {
 public:
  using Owned = std::unique_ptr<const AnyLayer<T, SomeTeam>>;

  explicit Stack(int input_features) { sizes_.bar = input_features; }

  /// `weighted` is the same layer, or null if its type has no parameters.
  void add(Owned layer, const WeightedLayer<T, SomeTeam>* weighted, int output_features) {
    const LayerSizes own = layer->sizes;
    entries_.push_back({std::move(layer),
                        own.probes > 0 ? weighted : nullptr,
                        output_at_,
                        {sizes_.tape, sizes_.saved, 0, sizes_.probes}});
    output_at_ = sizes_.tape;
    sizes_ = {checked_features(Index{sizes_.tape} + own.tape),
              checked_features(Index{sizes_.saved} + own.saved),
              std::max(sizes_.scratch, own.scratch), sizes_.probes + own.probes,
              std::max({sizes_.bar, own.bar, output_features})};
  }

  [[nodiscard]] const LayerSizes& sizes() const { return sizes_; }
  /// Where the output lies in the tape, or -1 if it is the input.
  [[nodiscard]] int output_at() const { return output_at_; }
  [[nodiscard]] Tile<T> output(const Frame<T>& frame) const { return value_at(frame, output_at_); }

  void forward(SomeTeam team, const Frame<T>& frame) const {
    for (const Entry& entry : entries_) entry.layer->forward(team, frame_of(entry, frame));
  }
  void pull_back(SomeTeam team, const Frame<T>& frame) const {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
      entry->layer->pull_back(team, frame_of(*entry, frame));
  }
  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights, T* gradient) const {
    for (const Entry& entry : entries_) {
      if (entry.weighted != nullptr)
        entry.weighted->accumulate(team, frame_of(entry, frame), weights, gradient);
    }
  }
  void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const {
    for (const Entry& entry : entries_) {
      if (entry.weighted != nullptr)
        entry.weighted->probe(team, frame_of(entry, frame), probes.from(entry.before.probes));
    }
  }

 private:
  struct Entry {
    Owned layer;
    const WeightedLayer<T, SomeTeam>* weighted;
    int input_at;
    LayerSizes before;  // Of all the layers before it.
  };

  static Tile<T> value_at(const Frame<T>& frame, int at) {
    return at < 0 ? frame.x : frame.tape.from(at);
  }

  static Frame<T> frame_of(const Entry& entry, const Frame<T>& frame) {
    Frame<T> own = frame.after(entry.before);
    own.x = value_at(frame, entry.input_at);
    return own;
  }

  std::vector<Entry> entries_;
  LayerSizes sizes_;
  int output_at_ = -1;
};

}  // namespace costate::detail
