#pragma once

#include <costate/nn/initial_weights.hpp>
#include <costate/nn/layers/recurrent_cells.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate {

struct RecurrentConfig {
  int inputs = 0;
  int hidden = 0;
  /// A second set of weights reads the steps from last to first. Its outputs follow the first's.
  bool bidirectional = false;
  /// Gives only the output that each direction ends with, and not that of every step.
  bool last_only = false;
  std::uint64_t seed = 0;
};

namespace detail {

template <template <class> class Cell>
class Recurrent {
  static constexpr int gates = Cell<double>::gates;
  static constexpr int states = Cell<double>::states;

 public:
  template <class T>
  Recurrent(Parameters<T>& parameters, const std::string& name, const RecurrentConfig& config)
      : config_(config) {
    require_width(Cell<double>::name, "inputs", config.inputs);
    require_width(Cell<double>::name, "hidden", config.hidden);
    for (int direction = 0; direction < directions(); ++direction) {
      const auto add = [&](const char* part, std::vector<Index> shape) {
        const std::string block = message(part, direction == 0 ? "_l0" : "_l0_reverse");
        return add_uniform(parameters, block_name(name, block), std::move(shape), config.hidden,
                           config.seed);
      };
      blocks_[direction] = {add("weight_ih", {gate_features(), config.inputs}),
                            add("weight_hh", {gate_features(), config.hidden}),
                            add("bias_ih", {gate_features()}), add("bias_hh", {gate_features()})};
    }
  }

  [[nodiscard]] std::vector<Param> handles() const {
    std::vector<Param> all;
    for (int direction = 0; direction < directions(); ++direction) {
      const Blocks& own = blocks_[direction];
      all.insert(all.end(), {own.input_weight, own.hidden_weight, own.input_bias, own.hidden_bias});
    }
    return all;
  }

  static bool has_kink() { return false; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    require(input.size() == 2 && input[1] == config_.inputs, Cell<double>::name,
            ": it takes [steps, ", config_.inputs, "], but its input is ", shape_text(input), ".");
    const int outputs = directions() * config_.hidden;
    return config_.last_only ? Shape{outputs} : Shape{input[0], outputs};
  }

  /// A record holds the state before a step, and its a and b. Without a pull-back, one serves all.
  [[nodiscard]] PassNeeds needs(const PassSetting& setting) const {
    if (!setting.differentiable) return {.tape = record_features()};
    const Index records = Index{directions()} * (setting.input[0] + 1);
    return {.tape = static_cast<int>(std::min<Index>(records * record_features(), 1 << 28)),
            .scratch = record_features() + std::max(config_.inputs, config_.hidden),
            .lean_scratch = true};
  }

  template <class T, class SomeTeam>
  void forward(const LayerPass<T, SomeTeam>& pass) const {
    for (int direction = 0; direction < directions(); ++direction) {
      pass.clear(step_of(pass, direction, 0).unit.record.state, states * config_.hidden);
      for (int count = 0; count < pass.setting.input[0]; ++count) {
        const StepView<T> step = step_of(pass, direction, count);
        const Jet<T> after = step_of(pass, direction, count + 1).unit.record.state;
        pass.multiply(step.unit.record.a, step.input_weights, pass.x.from(step.input_at));
        pass.multiply(step.unit.record.b, step.hidden_weights, step.unit.record.state);
        pass.for_each(config_.hidden, Advance{}, step.unit, after);
        if (step.output_at >= 0)
          pass.for_each(config_.hidden, SetJet{}, pass.y.from(step.output_at), after);
      }
    }
  }

  template <class T, class SomeTeam>
  void pull_back(const LayerPass<T, SomeTeam>& pass) const {
    const Record<T> bar = record_in(pass.scratch);
    const Jet<T> term = pass.scratch.from(record_features());
    pass.clear(pass.x_bar, size_of(pass.setting.input));
    for (int direction = 0; direction < directions(); ++direction) {
      pass.clear(bar.state, states * config_.hidden);
      for (int count = pass.setting.input[0] - 1; count >= 0; --count) {
        const StepView<T> step = step_of(pass, direction, count);
        if (step.output_at >= 0)
          pass.for_each(config_.hidden, AddJet{}, bar.state, pass.y_bar.from(step.output_at));
        pass.for_each(config_.hidden, Retreat{}, step.unit, bar);
        pass.add_to_gradient(blocks_[direction].input_bias, bar.a);
        pass.add_to_gradient(blocks_[direction].hidden_bias, bar.b);
        pass.pull_back_product(term, step.input_weights, pass.x.from(step.input_at), bar.a);
        pass.for_each(config_.inputs, AddJet{}, pass.x_bar.from(step.input_at), term);
        pass.pull_back_product(term, step.hidden_weights, step.unit.record.state, bar.b);
        pass.for_each(config_.hidden, AddJet{}, bar.state, term);
      }
    }
  }

  // The operations of a team, which nvcc needs to be public.

  template <class T>
  struct Record {
    Jet<T> state;
    Jet<T> a;  // Without its bias, as is b.
    Jet<T> b;
  };

  template <class T>
  struct Unit {
    Record<T> record;
    const T* input_bias;
    const T* hidden_bias;
    int hidden;

    /// The place of a unit's gate, or of a part of its state.
    [[nodiscard]] COSTATE_HD auto nth(auto at, int index) const {
      return at.with_feature(index * hidden + at.feature);
    }

    template <class V>
    [[nodiscard]] COSTATE_HD Cell<Dual<V, 1>> cell(TileIndex<V> at) const {
      Dual<V, 1> a[gates];
      Dual<V, 1> b[gates];
      Dual<V, 1> before[states];
      for (int i = 0; i < gates; ++i) {
        a[i] = record.a[nth(at, i)] + input_bias[nth(at, i).feature];
        b[i] = record.b[nth(at, i)] + hidden_bias[nth(at, i).feature];
      }
      for (int i = 0; i < states; ++i) before[i] = record.state[nth(at, i)];
      return {a, b, before};
    }
  };

  struct Advance {
    template <class V, class T>
    COSTATE_HD void operator()(TileIndex<V> at, const Unit<T>& unit, Jet<T> next) const {
      Dual<V, 1> after[states];
      unit.cell(at).step(after);
      for (int i = 0; i < states; ++i) next.set(unit.nth(at, i), after[i]);
    }
  };

  struct Retreat {
    template <class V, class T>
    COSTATE_HD void operator()(TileIndex<V> at, const Unit<T>& unit, const Record<T>& bar) const {
      Dual<V, 1> state[states];
      Dual<V, 1> a[gates];
      Dual<V, 1> b[gates];
      for (int i = 0; i < states; ++i) state[i] = bar.state[unit.nth(at, i)];
      unit.cell(at).pull_back(state, a, b);
      for (int i = 0; i < states; ++i) bar.state.set(unit.nth(at, i), state[i]);
      for (int i = 0; i < gates; ++i) {
        bar.a.set(unit.nth(at, i), a[i]);
        bar.b.set(unit.nth(at, i), b[i]);
      }
    }
  };

 private:
  struct Blocks {
    Param input_weight;
    Param hidden_weight;
    Param input_bias;
    Param hidden_bias;
  };

  template <class T>
  struct StepView {
    Unit<T> unit;
    MatrixPlace input_weights;
    MatrixPlace hidden_weights;
    int input_at;
    int output_at;  // -1 if the step has no output.
  };

  [[nodiscard]] int directions() const { return config_.bidirectional ? 2 : 1; }
  [[nodiscard]] int gate_features() const { return gates * config_.hidden; }
  [[nodiscard]] int record_features() const { return (states + 2 * gates) * config_.hidden; }

  template <class T>
  [[nodiscard]] Record<T> record_in(Jet<T> memory) const {
    const Jet<T> a = memory.from(states * config_.hidden);
    return {memory, a, a.from(gate_features())};
  }

  /// The step that a direction takes after `count` others.
  template <class T, class SomeTeam>
  [[nodiscard]] StepView<T> step_of(const LayerPass<T, SomeTeam>& pass, int direction,
                                    int count) const {
    const int steps = pass.setting.input[0];
    const int step = direction == 0 ? count : steps - 1 - count;
    const int record = pass.setting.differentiable ? direction * (steps + 1) + count : 0;
    const Blocks& own = blocks_[direction];
    const int output_at =
        ((config_.last_only ? 0 : step) * directions() + direction) * config_.hidden;
    return {{record_in(pass.tape.from(record * record_features())), pass.values(own.input_bias),
             pass.values(own.hidden_bias), config_.hidden},
            {own.input_weight.offset, gate_features(), config_.inputs, config_.inputs},
            {own.hidden_weight.offset, gate_features(), config_.hidden, config_.hidden},
            step * config_.inputs,
            config_.last_only && count + 1 < steps ? -1 : output_at};
  }

  RecurrentConfig config_;
  Blocks blocks_[2];
};

}  // namespace detail

/// Reads rows of {steps, inputs} from a state of zeros. Its blocks are PyTorch's
/// `NAME.weight_ih_l0` and so on.
class Gru final : public detail::BuiltInLayer<detail::Recurrent<detail::GruCell>> {
 public:
  template <class T>
  Gru(Parameters<T>& parameters, const std::string& name, const RecurrentConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

/// The same, with a long short-term memory.
class Lstm final : public detail::BuiltInLayer<detail::Recurrent<detail::LstmCell>> {
 public:
  template <class T>
  Lstm(Parameters<T>& parameters, const std::string& name, const RecurrentConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

}  // namespace costate
