#pragma once

// Layers that hold a Stack. Its tape follows their output, and its cotangent begins their scratch.

#include <costate/nn/stack/joins.hpp>
#include <costate/nn/stack/stack.hpp>

#include <utility>

namespace costate::detail {

template <class T, class SomeTeam>
class NestedLayer : public WeightedLayer<T, SomeTeam> {
 public:
  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights, T* gradient) const final {
    stack_.accumulate(team, inside(frame), weights, gradient);
  }
  void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const final {
    stack_.probe(team, inside(frame), probes);
  }

 protected:
  /// `own` is the memory before the stack's. With `input_at`, the stack's input lies there in the
  /// tape.
  NestedLayer(Stack<T, SomeTeam> stack, LayerSizes own, int input_at = -1)
      : stack_(std::move(stack)), own_(own), input_at_(input_at) {
    const LayerSizes& inner = stack_.sizes();
    own_.scratch = inner.bar;
    this->sizes = {own_.tape + inner.tape, own_.saved + inner.saved,
                   checked_features(Index{own_.scratch} + inner.scratch), inner.probes};
  }

  [[nodiscard]] const Stack<T, SomeTeam>& stack() const { return stack_; }
  [[nodiscard]] Frame<T> inside(const Frame<T>& frame) const {
    Frame<T> inner = frame.after(own_);
    inner.bar = frame.scratch;
    if (input_at_ >= 0) inner.x = frame.tape.from(input_at_);
    return inner;
  }

 private:
  Stack<T, SomeTeam> stack_;
  LayerSizes own_;
  int input_at_;
};

template <class Join>
struct Joined {
  template <class T, class SomeTeam>
  class Layer final : public NestedLayer<T, SomeTeam> {
   public:
    Layer(Stack<T, SomeTeam> branch, const PassSetting& setting, const Shape& result)
        : NestedLayer<T, SomeTeam>(std::move(branch), {.tape = setting.features(setting.output)}),
          setting_(setting),
          x_size_(size_of(setting.input)),
          b_size_(size_of(result)),
          b_is_vector_(result.size() == 1) {}

    void forward(SomeTeam team, const Frame<T>& frame) const override {
      this->stack().forward(team, this->inside(frame));
      Join::forward(team, tiles(frame));
    }

    void pull_back(SomeTeam team, const Frame<T>& frame) const override {
      Join::split(team, tiles(frame));
      this->stack().pull_back(team, this->inside(frame));
      team.template for_each<T>(setting_.parts() * x_size_, Add{}, frame.bar, frame.scratch);
    }

   private:
    [[nodiscard]] JoinTiles<T> tiles(const Frame<T>& frame) const {
      return {setting_.parts_in(frame.x),
              setting_.parts_in(this->stack().output(this->inside(frame))),
              setting_.parts_in(frame.tape),
              setting_.parts_in(frame.bar),
              setting_.parts_in(frame.scratch),
              x_size_,
              b_size_,
              x_size_ / setting_.input[0],
              b_is_vector_};
    }

    PassSetting setting_;
    int x_size_;
    int b_size_;
    bool b_is_vector_;
  };
};

}  // namespace costate::detail
