#pragma once

#include <costate/nn/duals/layer_pass.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/layers/recurrent_cells.hpp>
#include <costate/nn/stack/layer_summary.hpp>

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
  /// The column of the context that holds each row's number of steps. Later steps leave the state
  /// as it is, and give zeros. -1 if every row has all steps.
  int length_column = -1;
  /// Where the initial state begins in the context: h, then an Lstm's c, and then the same for the
  /// other direction. -1 for zeros.
  int state_column = -1;
};

namespace detail {

template <template <class> class Cell>
class Recurrent : public LibraryLayer {
  static constexpr int gates = Cell<double>::gates;
  static constexpr int states = Cell<double>::states;

 public:
  template <class T>
  Recurrent(Parameters<T>& parameters, const std::string& name, const RecurrentConfig& config)
      : config_(config) {
    require_width(Cell<double>::name, "inputs", config.inputs);
    require_width(Cell<double>::name, "hidden", config.hidden);
    require_column(Cell<double>::name, "length_column", config.length_column, -1);
    require_column(Cell<double>::name, "state_column", config.state_column, -1);
    require(config.state_column < 0 || config.length_column < config.state_column ||
                config.length_column >= state_column(directions()),
            Cell<double>::name, ": length_column is among the columns of the initial state.");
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

  [[nodiscard]] const RecurrentConfig& config() const { return config_; }

  void summarise(LayerSummary& summary) const {
    summary.read_context(config_.length_column + 1);
    if (config_.length_column >= 0) summary.length_columns.push_back(config_.length_column);
    if (config_.state_column >= 0) summary.read_context(state_column(directions()));
  }

  void add_to(auto& builder) const {
    if (config_.length_column >= 0) {
      require(!builder.setting().has_time, Cell<double>::name,
              ": in dynamics, every row must have all steps.");
      builder.plan().lengths.emplace_back(config_.length_column, builder.setting().input[0]);
    }
    builder.add_on_duals(*this);
  }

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

  void forward(const auto& pass) const {
    for (int direction = 0; direction < directions(); ++direction) {
      const auto first = step_of(pass, direction, 0).unit.record.state;
      if (config_.state_column < 0) {
        pass.clear(first, states * config_.hidden);
      } else {
        pass.for_each(states * config_.hidden, SetJet{}, first,
                      pass.context.from(state_column(direction)));
      }
      for (int count = 0; count < pass.setting.input[0]; ++count) {
        const auto step = step_of(pass, direction, count);
        const auto after = step_of(pass, direction, count + 1).unit.record.state;
        pass.multiply(step.unit.record.a, step.input_weights, pass.x.from(step.input_at));
        pass.multiply(step.unit.record.b, step.hidden_weights, step.unit.record.state);
        pass.for_each(config_.hidden, Advance{}, step.unit, after);
        if (step.output_at >= 0)
          pass.for_each(config_.hidden, Emit{}, pass.y.from(step.output_at), after, step.emitting);
      }
    }
  }

  void pull_back(const auto& pass) const {
    const auto bar = record_in(pass.scratch);
    const auto term = pass.scratch.from(record_features());
    pass.clear(pass.x_bar, size_of(pass.setting.input));
    for (int direction = 0; direction < directions(); ++direction) {
      pass.clear(bar.state, states * config_.hidden);
      for (int count = pass.setting.input[0] - 1; count >= 0; --count) {
        const auto step = step_of(pass, direction, count);
        if (step.output_at >= 0) {
          pass.for_each(config_.hidden, Emit{}, term, pass.y_bar.from(step.output_at),
                        step.emitting);
          pass.for_each(config_.hidden, AddJet{}, bar.state, term);
        }
        pass.for_each(config_.hidden, Retreat{}, step.unit, bar);
        pass.pull_back_product(term, step.input_weights, pass.x.from(step.input_at), bar.a,
                               blocks_[direction].input_bias);
        pass.for_each(config_.inputs, AddJet{}, pass.x_bar.from(step.input_at), term);
        pass.pull_back_product(term, step.hidden_weights, step.unit.record.state, bar.b,
                               blocks_[direction].hidden_bias);
        pass.for_each(config_.hidden, AddJet{}, bar.state, term);
      }
      if (config_.state_column >= 0)
        pass.for_each(states * config_.hidden, AddJet{},
                      pass.context_bar.from(state_column(direction)), bar.state);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  template <class T>
  struct Record {
    Jet<T> state;
    Jet<T> a;  // Without its bias, as is b.
    Jet<T> b;
  };

  /// The rows that have a step.
  template <class T>
  struct Within {
    Tile<T> lengths;  // Null for all rows.
    int step;

    template <class V>
    COSTATE_HD auto operator()(TileIndex<V> at) const {
      return V(step) < (lengths.data != nullptr ? lengths[at] : V(step + 1));
    }
  };

  template <class T, class Value>
  struct Unit {
    Record<T> record;
    const Value* input_bias;
    const Value* hidden_bias;
    int hidden;
    Within<T> within;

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
    template <class V, class T, class Value>
    COSTATE_HD void operator()(TileIndex<V> at, const Unit<T, Value>& unit, Jet<T> next) const {
      Dual<V, 1> after[states];
      unit.cell(at).step(after);
      for (int i = 0; i < states; ++i)
        next.set(unit.nth(at, i),
                 where(unit.within(at), after[i], unit.record.state[unit.nth(at, i)]));
    }
  };

  struct Emit {
    template <class T>
    COSTATE_HD void operator()(auto at, Jet<T> to, Jet<T> from, Within<T> within) const {
      to.set(at, where(within(at), from[at], 0));
    }
  };

  struct Retreat {
    template <class V, class T, class Value>
    COSTATE_HD void operator()(TileIndex<V> at, const Unit<T, Value>& unit,
                               const Record<T>& bar) const {
      Dual<V, 1> state[states];
      Dual<V, 1> a[gates];
      Dual<V, 1> b[gates];
      for (int i = 0; i < states; ++i) state[i] = bar.state[unit.nth(at, i)];
      unit.cell(at).pull_back(state, a, b);
      const auto within = unit.within(at);
      for (int i = 0; i < states; ++i)
        bar.state.set(unit.nth(at, i), where(within, state[i], bar.state[unit.nth(at, i)]));
      for (int i = 0; i < gates; ++i) {
        bar.a.set(unit.nth(at, i), where(within, a[i], 0));
        bar.b.set(unit.nth(at, i), where(within, b[i], 0));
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

  template <class T, class Value>
  struct StepView {
    Unit<T, Value> unit;
    MatrixPlace input_weights;
    MatrixPlace hidden_weights;
    int input_at;
    int output_at;  // -1 if the step has no output.
    Within<T> emitting;
  };

  [[nodiscard]] int directions() const { return config_.bidirectional ? 2 : 1; }
  [[nodiscard]] int state_column(int direction) const {
    return config_.state_column + direction * states * config_.hidden;
  }
  [[nodiscard]] int gate_features() const { return gates * config_.hidden; }
  [[nodiscard]] int record_features() const { return (states + 2 * gates) * config_.hidden; }

  template <class T>
  [[nodiscard]] Record<T> record_in(Jet<T> memory) const {
    const Jet<T> a = memory.from(states * config_.hidden);
    return {memory, a, a.from(gate_features())};
  }

  /// The step that a direction takes after `count` others.
  template <class T, class SomeTeam, bool Perturbed>
  [[nodiscard]] auto step_of(const LayerPass<T, SomeTeam, Perturbed>& pass, int direction,
                             int count) const {
    using Value = std::conditional_t<Perturbed, Dual<T, 1>, T>;
    const int steps = pass.setting.input[0];
    const int step = direction == 0 ? count : steps - 1 - count;
    const int record = pass.setting.differentiable ? direction * (steps + 1) + count : 0;
    const Blocks& own = blocks_[direction];
    const int output_at =
        ((config_.last_only ? 0 : step) * directions() + direction) * config_.hidden;
    const Within<T> within{
        config_.length_column < 0 ? Tile<T>{} : pass.context.parts[0].only(config_.length_column),
        step};
    return StepView<T, Value>{
        {record_in(pass.tape.from(record * record_features())), pass.values(own.input_bias),
         pass.values(own.hidden_bias), config_.hidden, within},
        {own.input_weight.offset, gate_features(), config_.inputs, config_.inputs},
        {own.hidden_weight.offset, gate_features(), config_.hidden, config_.hidden},
        step * config_.inputs,
        config_.last_only && count + 1 < steps ? -1 : output_at,
        config_.last_only ? Within<T>{{}, step} : within};
  }

  RecurrentConfig config_;
  Blocks blocks_[2];
};

}  // namespace detail

/// Reads rows of {steps, inputs}. Its blocks are PyTorch's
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
