#pragma once

// A Stack as the network of network_field.hpp. It is plain data, and serves the kind of team that
// the stack was built for.
//
// The tape holds t, the input and the stack's tape. The scratch holds the cotangent, that of the
// context, two spare features and the stack's scratch.

#include <costate/nn/stack/stack.hpp>

namespace costate::detail {

/// What a model gives its layers that dynamics do not.
template <class T>
struct ModelFrame {
  Tile<T> live = {};
  T* gradient = nullptr;
  void* const* solves = nullptr;
};

struct NoteSharpness {
  template <class T>
  COSTATE_HD void operator()(int row, Outcome* outcomes, Tile<T> largest, Tile<T> active) const {
    float& sharpness = outcomes[row].accuracy.sharpness;
    if (active(0, row) != 0)
      sharpness = larger(sharpness, static_cast<float>(largest(0, row) * largest(1, row)));
  }
};

template <class T>
class StackNetwork {
 public:
  static constexpr bool resident = false;
  static constexpr int most_tangents = 8;
  using Description = PlacedStack<T>;
  /// It holds its own weights.
  struct Values {
    Outcome* outcomes = nullptr;
  };

  ModelFrame<T> model;

  COSTATE_HD StackNetwork(const PlacedStack<T>& stack, int /*parts*/)
      : shape_(stack.shape), weights_(stack.weights) {}

  COSTATE_HD static Values values_in(const auto& setting) { return {setting.outcomes}; }
  [[nodiscard]] COSTATE_HD bool is_pixel_major() const { return shape_.pixel_major; }

  [[nodiscard]] COSTATE_HD int parts() const { return shape_.parts; }
  [[nodiscard]] COSTATE_HD int tape_size() const { return stack_at() + shape_.sizes.tape; }
  [[nodiscard]] COSTATE_HD int pullback_size() const { return shape_.sizes.saved; }
  [[nodiscard]] COSTATE_HD int scratch_size() const {
    return bar_size() + context_size() + spare + shape_.sizes.scratch;
  }
  [[nodiscard]] COSTATE_HD int probe_count() const { return shape_.sizes.probes; }

  [[nodiscard]] COSTATE_HD WithTangents<T> input(Tile<T> tape) const { return parts_at(tape, 1); }
  [[nodiscard]] COSTATE_HD WithTangents<T> output(Tile<T> tape) const {
    return parts_at(tape, shape_.y_at < 0 ? 1 : stack_at() + shape_.y_at);
  }
  [[nodiscard]] COSTATE_HD WithTangents<T> cotangent(Tile<T> scratch) const {
    return parts_at(scratch, 0);
  }

  /// A model has no `t`, but a dense layer multiplies it by zero.
  COSTATE_CALLS_HOST template <class SomeTeam>
  COSTATE_HD void forward(SomeTeam team, Values /*values*/, Tile<double> t, Tile<T> tape,
                          Tile<T> scratch) const {
    t.data != nullptr ? for_each_time(team, RoundTime{}, tape, t) : fill(team, tape, 1, 0);
    stack<SomeTeam>().forward(team, frame(tape, {}, scratch));
  }

  COSTATE_CALLS_HOST template <class SomeTeam>
  COSTATE_HD void pull_back(SomeTeam team, Values values, Tile<T> tape, Tile<T> saved,
                            Tile<T> scratch, Tile<T> active, Tile<T> t_bar) const {
    Frame<T> own = frame(tape, saved, scratch);
    own.active = active;
    own.t_bar = t_bar;
    fill(team, own.context_bar, context_size(), 0);
    const Tile<T> largest = own.context_bar.from(context_size());
    if (shape_.notes_sharpness) {
      own.gain = largest.only(0);
      fill(team, largest, spare, 0);
      team.template for_each<T>(1, RaiseToLargest{}, largest.only(1), input(tape)[0], shape_.x);
    }
    stack<SomeTeam>().pull_back(team, own);
    if (shape_.notes_sharpness)
      team.for_each_row(NoteSharpness{}, values.outcomes, largest, active);
    copy(team, own.bar.from(parts() * shape_.x), own.context_bar, context_size());
  }

  /// `gradient` is null where only the input's cotangent is wanted.
  COSTATE_CALLS_HOST template <class SomeTeam>
  COSTATE_HD void accumulate(SomeTeam team, Values /*values*/, Tile<T> tape, Tile<T> saved,
                             Tile<T> scratch, Tile<T> weights, T* gradient) const {
    if (gradient != nullptr)
      stack<SomeTeam>().accumulate(team, frame(tape, saved, scratch), weights, gradient);
  }

  COSTATE_CALLS_HOST template <class SomeTeam>
  COSTATE_HD void probe(SomeTeam team, Values /*values*/, Tile<T> tape, Tile<T> saved,
                        Tile<T> scratch, Tile<T> probes) const {
    stack<SomeTeam>().probe(team, frame(tape, saved, scratch), probes);
  }

 private:
  static constexpr int spare = 2;  // For the largest gain of a norm, and the largest input.

  [[nodiscard]] COSTATE_HD int context_size() const { return parts() * shape_.context; }
  [[nodiscard]] COSTATE_HD int stack_at() const { return 1 + parts() * shape_.x + context_size(); }
  [[nodiscard]] COSTATE_HD int bar_size() const { return shape_.sizes.bar + context_size(); }
  [[nodiscard]] COSTATE_HD WithTangents<T> parts_at(Tile<T> tile, int feature) const {
    return WithTangents<T>::in(tile.from(feature), parts());
  }

  template <class SomeTeam>
  [[nodiscard]] const Stack<T, SomeTeam>& stack() const {
    return *static_cast<const Stack<T, SomeTeam>*>(shape_.stack);
  }

  [[nodiscard]] Frame<T> frame(Tile<T> tape, Tile<T> saved, Tile<T> scratch) const {
    Frame<T> own{weights_};
    own.t = tape.only(0);
    own.x = tape.from(1);
    own.context = own.x.from(parts() * shape_.x);
    own.tape = tape.from(stack_at());
    own.saved = saved;
    own.bar = scratch;
    own.context_bar = scratch.from(bar_size());
    own.scratch = own.context_bar.from(context_size() + spare);
    own.active = model.live;
    own.gradient = model.gradient;
    own.solves = model.solves;
    return own;
  }

  StackShape shape_;
  Weights<T> weights_;
};

}  // namespace costate::detail
