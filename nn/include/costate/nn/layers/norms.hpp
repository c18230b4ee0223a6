#pragma once

// Normalisation within a row: layer norm (Ba, Kiros and Hinton, 2016) and group norm (Wu and He,
// 2018). With <.> the mean over a group of values, and a weight and a bias for each channel,
//
//   u = (x - <x>) s,   s = 1 / sqrt(<(x - <x>)^2> + epsilon),   y = weight u + bias,
//   ubar = weight ybar,   xbar = s (ubar - <ubar> - u <ubar u>).

#include <costate/nn/duals/layer_pass.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_summary.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace costate {

struct LayerNormConfig {
  /// The last axes of the input, which are normalised together.
  Shape shape = {};
  double epsilon = 1e-5;
};

struct GroupNormConfig {
  int groups = 0;
  int channels = 0;
  double epsilon = 1e-5;
};

namespace detail {

/// A row is {repeats, channels, pixels}, and a group is all the pixels of some channels.
struct NormOnDuals {
  int repeats;
  int channels;
  int pixels;
  int group_channels;
  int groups;  // In the whole row.
  double epsilon;
  Param weight;
  Param bias;

  [[nodiscard]] COSTATE_HD int group_size() const { return group_channels * pixels; }

  /// The tape holds s for each group, and then u.
  [[nodiscard]] PassNeeds needs(const PassSetting& setting) const {
    return {.tape = groups + size_of(setting.input), .in_place = true};
  }

  void forward(const auto& pass) const {
    pass.for_each(groups, Normalise{}, *this, pass.y, pass.x, pass.tape, pass.values(weight),
                  pass.values(bias));
  }
  void pull_back(const auto& pass) const {
    if (pass.frame.gain.data != nullptr)
      pass.for_each(1, RaiseToLargest{}, pass.frame.gain, pass.tape.parts[0], groups);
    const auto weight_bar = pass.gradient_term(weight);
    pass.for_each(channels, SumChannel{}, *this, weight_bar, pass.gradient_term(bias), pass.y_bar,
                  pass.tape, pass.frame.active);
    pass.for_each(groups, PullBack{}, *this, pass.x_bar, pass.y_bar, pass.tape,
                  pass.values(weight));
  }

  /// A value of a group, and its channel.
  struct Walk {
    int feature;
    int end;
    int channel;
    int pixels;
    int left = pixels;

    COSTATE_HD void next() {
      ++feature;
      if (--left > 0) return;
      left = pixels;
      ++channel;
    }
  };

  [[nodiscard]] COSTATE_HD Walk walk(int group) const {
    return {group * group_size(), (group + 1) * group_size(), group * group_channels % channels,
            pixels};
  }

  struct Normalise {
    static constexpr bool takes_plain_jets = true;
    static constexpr int packs = 2;

    COSTATE_HD void operator()(auto group, NormOnDuals self, auto y, auto x, auto tape,
                               const auto* weights, const auto* biases) const {
      using N = decltype(x[group]);
      const Walk first = self.walk(group.feature);
      N mean(0);
      for (int i = first.feature; i < first.end; ++i) mean += x[group.with_feature(i)];
      mean = mean / self.group_size();
      N squares(0);
      for (int i = first.feature; i < first.end; ++i) {
        const N deviation = x[group.with_feature(i)] - mean;
        squares = multiply_add(deviation, deviation, squares);
      }
      const N scale = N(1) / sqrt(squares / self.group_size() + N(self.epsilon));
      tape.set(group, scale);
      for (Walk at = first; at.feature < at.end; at.next()) {
        const N u = (x[group.with_feature(at.feature)] - mean) * scale;
        tape.set(group.with_feature(self.groups + at.feature), u);
        y.set(group.with_feature(at.feature), u * weights[at.channel] + biases[at.channel]);
      }
    }
  };

  struct SumChannel {
    static constexpr bool takes_plain_jets = true;
    static constexpr int packs = 2;

    COSTATE_HD void operator()(auto channel, NormOnDuals self, auto weight_bars, auto bias_bars,
                               auto y_bar, auto tape, auto active) const {
      using N = decltype(y_bar[channel]);
      N weight_bar(0);
      N bias_bar(0);
      for (int repeat = 0; repeat < self.repeats; ++repeat) {
        const int first = (repeat * self.channels + channel.feature) * self.pixels;
        for (int i = first; i < first + self.pixels; ++i) {
          weight_bar = multiply_add(y_bar[channel.with_feature(i)],
                                    tape[channel.with_feature(self.groups + i)], weight_bar);
          bias_bar += y_bar[channel.with_feature(i)];
        }
      }
      weight_bars[channel] = where(active[channel] != 0, of_value(weight_bar), 0);
      bias_bars[channel] = where(active[channel] != 0, of_value(bias_bar), 0);
    }
  };

  struct PullBack {
    static constexpr bool takes_plain_jets = true;
    static constexpr int packs = 2;

    COSTATE_HD void operator()(auto group, NormOnDuals self, auto x_bar, auto y_bar, auto tape,
                               const auto* weights) const {
      using N = decltype(y_bar[group]);
      N mean(0);
      N correlation(0);
      for (Walk at = self.walk(group.feature); at.feature < at.end; at.next()) {
        const N u_bar = y_bar[group.with_feature(at.feature)] * weights[at.channel];
        mean = multiply_add(y_bar[group.with_feature(at.feature)], N(weights[at.channel]), mean);
        correlation =
            multiply_add(u_bar, tape[group.with_feature(self.groups + at.feature)], correlation);
      }
      mean = mean / self.group_size();
      correlation = correlation / self.group_size();
      const N scale = tape[group];
      for (Walk at = self.walk(group.feature); at.feature < at.end; at.next()) {
        const N u_bar = y_bar[group.with_feature(at.feature)] * weights[at.channel];
        const N u = tape[group.with_feature(self.groups + at.feature)];
        x_bar.set(group.with_feature(at.feature), scale * (u_bar - mean - u * correlation));
      }
    }
  };
};

/// The weight and the bias, which start as 1 and 0.
class NormBlocks : public LibraryLayer {
 public:
  [[nodiscard]] std::vector<Param> handles() const { return {weight_, bias_}; }

 protected:
  template <class T>
  NormBlocks(const char* layer, Parameters<T>& parameters, const std::string& name,
             const Shape& shape, double epsilon) {
    require_shape(layer, shape);
    require(is_finite(epsilon) && epsilon > 0, layer, ": epsilon is ", epsilon,
            "; it must be positive.");
    const std::vector<Index> extents(shape.begin(), shape.end());
    weight_ = parameters.add(block_name(name, "weight"), extents, Vector<T>::Ones(size_of(shape)));
    bias_ = parameters.add(block_name(name, "bias"), extents, Vector<T>::Zero(size_of(shape)));
  }

  void add_groups(auto& builder, int pixels, int groups, double epsilon) const {
    builder.steepness().has_norm = true;
    const int repeats = size_of(builder.setting().input) / (weight_.size * pixels);
    builder.add_on_duals(NormOnDuals{repeats, weight_.size, pixels, weight_.size / groups,
                                     repeats * groups, epsilon, weight_, bias_});
  }

 private:
  Param weight_;
  Param bias_;
};

class LayerNormLayer : public NormBlocks {
 public:
  template <class T>
  LayerNormLayer(Parameters<T>& parameters, const std::string& name, const LayerNormConfig& config)
      : NormBlocks("LayerNorm", parameters, name, config.shape, config.epsilon), config_(config) {}

  [[nodiscard]] const LayerNormConfig& config() const { return config_; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    const Shape& own = config_.shape;
    require(input.size() >= own.size() && std::equal(own.rbegin(), own.rend(), input.rbegin()),
            "LayerNorm: its input must end in ", shape_text(own), ", but is ", shape_text(input),
            ".");
    return input;
  }
  void add_to(auto& builder) const { add_groups(builder, 1, 1, config_.epsilon); }

 private:
  LayerNormConfig config_;
};

class GroupNormLayer : public NormBlocks {
 public:
  template <class T>
  GroupNormLayer(Parameters<T>& parameters, const std::string& name, const GroupNormConfig& config)
      : NormBlocks("GroupNorm", parameters, name, checked_channels(config), config.epsilon),
        config_(config) {}

  [[nodiscard]] const GroupNormConfig& config() const { return config_; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    require(input[0] == config_.channels, "GroupNorm: it has ", config_.channels,
            " channels, but its input is ", shape_text(input), ".");
    return input;
  }
  void add_to(auto& builder) const {
    add_groups(builder, size_of(builder.setting().input) / config_.channels, config_.groups,
               config_.epsilon);
  }

 private:
  static Shape checked_channels(const GroupNormConfig& config) {
    require_width("GroupNorm", "channels", config.channels);
    require(config.groups >= 1 && config.channels % config.groups == 0,
            "GroupNorm: ", config.channels, " channels cannot be shared equally among ",
            config.groups, " groups.");
    return {config.channels};
  }

  GroupNormConfig config_;
};

}  // namespace detail

/// Normalises the last axes of each row, with PyTorch's `NAME.weight` and `NAME.bias`.
class LayerNorm final : public detail::BuiltInLayer<detail::LayerNormLayer> {
 public:
  template <class T>
  LayerNorm(Parameters<T>& parameters, const std::string& name, const LayerNormConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

/// Normalises groups of the channels along the first axis, with the same blocks.
class GroupNorm final : public detail::BuiltInLayer<detail::GroupNormLayer> {
 public:
  template <class T>
  GroupNorm(Parameters<T>& parameters, const std::string& name, const GroupNormConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

}  // namespace costate
