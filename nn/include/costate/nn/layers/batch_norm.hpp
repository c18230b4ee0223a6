#pragma once

// Batch normalisation (Ioffe and Szegedy, 2015). With <.> a channel's mean over the whole batch, on
// all devices,
//
//   u = (x - <x>) s,   s = 1 / sqrt(<(x - <x>)^2> + epsilon),   y = weight u + bias,
//   xbar = weight s (ybar - <ybar> - u <ybar u>).

#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/stack_builder.hpp>
#include <costate/tile/tile_rank.hpp>

#include <string>
#include <vector>

namespace costate {

struct BatchNormConfig {
  int channels = 0;
  double epsilon = 1e-5;
  /// The share of the way that a step moves the running statistics toward the batch's.
  double momentum = 0.1;
};

namespace detail {

class BatchNormLayer : public LibraryLayer {
 public:
  template <class T>
  BatchNormLayer(Parameters<T>& parameters, const std::string& name, const BatchNormConfig& config)
      : config_(config) {
    require_width("BatchNorm", "channels", config.channels);
    require(is_finite(config.epsilon + config.momentum) && config.epsilon > 0 &&
                config.momentum >= 0 && config.momentum <= 1,
            "BatchNorm: epsilon is ", config.epsilon, " and momentum ", config.momentum,
            ". The first must be positive, and the second from 0 to 1.");
    const auto add = [&](const char* part, T value, Role role) {
      return parameters.add(block_name(name, part), Vector<T>::Constant(config.channels, value),
                            role);
    };
    weight_ = add("weight", 1, Role::trained);
    bias_ = add("bias", 0, Role::trained);
    mean_ = add("running_mean", 0, Role::state);
    variance_ = add("running_var", 1, Role::state);
  }

  [[nodiscard]] std::vector<Param> handles() const { return {weight_, bias_, mean_, variance_}; }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    require(input[0] == config_.channels, "BatchNorm: it has ", config_.channels,
            " channels, but its input is ", shape_text(input), ".");
    return input;
  }

  [[nodiscard]] const BatchNormConfig& config() const { return config_; }

  static constexpr bool may_couple_rows = true;
  static void summarise(LayerSummary& summary) { summary.couples_rows = true; }

  /// Dynamics have refused it by then.
  template <class Builder>
  void add_to([[maybe_unused]] Builder& builder) const {
    if constexpr (Builder::use == Use::model) {
      builder.add_on_duals(*this);
      if (!builder.setting().training) return;
      builder.plan().conclusions.push_back(
          [self = *this, pixels = pixel_count(builder.setting()),
           values = builder.plan().parameters().values.data()](const auto& results) {
            self.conclude(results, pixels, values);
          });
    }
  }

  /// The tape holds four dual numbers a channel, and then a sum for each feature.
  static PassNeeds needs(const PassSetting& setting) {
    const int features = size_of(setting.input);
    return {.scratch = features,
            .lean_scratch = true,
            .plain_tape = (8 * setting.input[0] + features) / setting.packing.lanes + 1};
  }

  template <class T, class SomeTeam>
  void forward(const LayerPass<T, SomeTeam, false>& pass) const {
    if (pass.team == nullptr) return;
    const int features = size_of(pass.setting.input);
    const Statistics<T> own = statistics(pass);
    if (pass.setting.training) {
      // The running statistics have no gradient, so their places in it carry the batch's sums.
      average(pass, pass.x, own.mean, 0, mean_);
      pass.for_each(features, SquareDeviation{}, pass.scratch, pass.x, own);
      average(pass, pass.scratch, own.scale, 0, variance_);
    }
    const T* const running = pass.setting.training ? nullptr : pass.frame.values;
    pass.team->for_each_index(config_.channels, FindScale{}, own, *this, running);
    pass.for_each(features, Normalise{}, pass.y, pass.x, own);
  }

  template <class T, class SomeTeam>
  void pull_back(const LayerPass<T, SomeTeam, false>& pass) const {
    if (pass.team == nullptr) return;
    const int features = size_of(pass.setting.input);
    const Statistics<T> own = statistics(pass);
    average(pass, pass.y_bar, own.mean_bar, 1, bias_);
    pass.for_each(features, Correlate{}, pass.scratch, pass.y_bar, pass.x, own);
    average(pass, pass.scratch, own.correlation, 1, weight_);
    pass.for_each(features, PullBack{}, pass.x_bar, pass.y_bar, pass.x, own, pass.frame.active);
  }

  template <class T>
  void conclude(const Conclusion<T>& results, int pixels, const T* values) const {
    const double count = results.rows * pixels;
    require(count != 1,
            "BatchNorm: a batch of one row has one value for each channel, and so no variance. "
            "Give at least 2 rows, or call infer, which uses the running statistics.");
    if (results.sums == nullptr) return;
    const auto follow = [&](Param block, double divisor) {
      Vector<T>& next = (*results.next_state)[block.block] = Vector<T>(block.size);
      for (int i = 0; i < block.size; ++i) {
        const double now = values[block.offset + i];
        next[i] = static_cast<T>(now + config_.momentum *
                                           (results.sums[block.offset + i] / divisor - now));
      }
    };
    follow(mean_, count);
    follow(variance_, count - 1);
  }

  // The operations of a team, which nvcc needs to be public.

  template <class T>
  struct Statistics {
    using Number = Dual<T, 1>;

    Number* mean;
    Number* scale;  // At first the variance.
    Number* mean_bar;
    Number* correlation;
    const T* weight;
    const T* bias;
    int pixels;

    template <class V>
    COSTATE_HD Dual<V, 1> of(const Number* values, TileIndex<V> at) const {
      const Number& value = values[at.feature / pixels];
      return with_tangent(V(value.value), V(value.slope[0]));
    }
    [[nodiscard]] COSTATE_HD auto normalised(Jet<T> x, auto at) const {
      return (x[at] - of(mean, at)) * of(scale, at);
    }
  };

  /// The number of rows follows the sums.
  struct PostSums {
    template <class T>
    // NOLINTNEXTLINE(readability-non-const-parameter): it misses a write of a dependent type
    COSTATE_HD void operator()(int i, double* reduce_buffer, int count, const T* sums, int pixels,
                               Tile<T> live, int lanes, T* totals) const {
      double sum = 0;
      for (int j = 0; j < (i < count ? pixels : lanes); ++j)
        sum += i < count ? sums[i * pixels + j] : live(0, j);
      reduce_buffer[i] = sum;
      if (totals != nullptr && i < count) totals[i] += static_cast<T>(sum);
    }
  };

  struct CollectMeans {
    template <class T>
    COSTATE_HD void operator()(int i, Dual<T, 1>* means, int part, const double* reduce_buffer,
                               int count, int pixels) const {
      (part == 0 ? means[i].value : means[i].slope[0]) =
          static_cast<T>(reduce_buffer[i] / (reduce_buffer[count] * pixels));
    }
  };

  struct SquareDeviation {
    template <class T>
    COSTATE_HD void operator()(auto at, Jet<T> squares, Jet<T> x, const Statistics<T>& own) const {
      const auto deviation = x[at] - own.of(own.mean, at);
      squares.set(at, deviation * deviation);
    }
  };

  struct FindScale {
    template <class T>
    COSTATE_HD void operator()(int i, const Statistics<T>& own, const BatchNormLayer& self,
                               const T* running) const {
      if (running != nullptr) {
        own.mean[i] = running[self.mean_.offset + i];
        own.scale[i] = running[self.variance_.offset + i];
      }
      own.scale[i] = Dual<T, 1>(1) / sqrt(own.scale[i] + self.config_.epsilon);
    }
  };

  struct Normalise {
    template <class T>
    COSTATE_HD void operator()(auto at, Jet<T> y, Jet<T> x, const Statistics<T>& own) const {
      const int channel = at.feature / own.pixels;
      y.set(at, own.normalised(x, at) * own.weight[channel] + own.bias[channel]);
    }
  };

  struct Correlate {
    template <class T>
    COSTATE_HD void operator()(auto at, Jet<T> products, Jet<T> y_bar, Jet<T> x,
                               const Statistics<T>& own) const {
      products.set(at, y_bar[at] * own.normalised(x, at));
    }
  };

  struct PullBack {
    template <class T>
    COSTATE_HD void operator()(auto at, Jet<T> x_bar, Jet<T> y_bar, Jet<T> x,
                               const Statistics<T>& own, Tile<T> live) const {
      const auto centred = y_bar[at] - own.of(own.mean_bar, at) -
                           own.normalised(x, at) * own.of(own.correlation, at);
      x_bar.set(at,
                centred * own.of(own.scale, at) * (own.weight[at.feature / own.pixels] * live[at]));
    }
  };

 private:
  /// The values that a row has in each channel.
  [[nodiscard]] int pixel_count(const PassSetting& setting) const {
    return size_of(setting.input) / config_.channels;
  }

  template <class T, class SomeTeam>
  [[nodiscard]] Statistics<T> statistics(const LayerPass<T, SomeTeam, false>& pass) const {
    auto* const first = reinterpret_cast<Dual<T, 1>*>(pass.plain_tape.data);
    const int count = config_.channels;
    return {first,
            first + count,
            first + 2 * count,
            first + 3 * count,
            pass.values(weight_),
            pass.values(bias_),
            pixel_count(pass.setting)};
  }

  /// Finds each channel's mean of `terms`. This tile's sums of one part also go to `block`'s
  /// gradient.
  template <class T, class SomeTeam>
  void average(const LayerPass<T, SomeTeam, false>& pass, Jet<T> terms, Dual<T, 1>* means,
               int summed_part, Param block) const {
    const SomeTeam team = *pass.team;
    const int features = size_of(pass.setting.input);
    const int pixels = pixel_count(pass.setting);
    T* const sums = pass.plain_tape.data + 8 * config_.channels;
    team.for_each_index(2 * config_.channels, Clear{}, reinterpret_cast<T*>(means));
    for (int part = 0; part < 2; ++part) {
      if (terms.parts[part].data == nullptr) continue;
      team.for_each_index(features, Clear{}, sums);
      team.add_row_sums(MatrixView<T>{sums, features, 1, 1, 1}, terms.parts[part],
                        pass.frame.active);
      constexpr int most = TileRank::most_sums - 1;
      for (int first = 0; first < config_.channels; first += most) {
        const int count = std::min(most, config_.channels - first);
        T* const totals = part == summed_part && pass.frame.gradient != nullptr
                              ? pass.frame.gradient + block.offset + first
                              : nullptr;
        team.for_each_index(count + 1, PostSums{}, team.reduce_buffer(), count,
                            sums + first * pixels, pixels, pass.frame.active, team.lanes(), totals);
        team.all_reduce(Reduction::sums, count + 1);
        team.for_each_index(count, CollectMeans{}, means + first, part, team.reduce_buffer(), count,
                            pixels);
      }
    }
  }

  BatchNormConfig config_;
  Param weight_;
  Param bias_;
  Param mean_;
  Param variance_;
};

}  // namespace detail

/// Normalises along the first axis, with PyTorch's `NAME.weight`, `.bias`, `.running_mean` and
/// `.running_var`. `infer` uses the running statistics; all else uses the batch's.
class BatchNorm final : public detail::BuiltInLayer<detail::BatchNormLayer> {
 public:
  template <class T>
  BatchNorm(Parameters<T>& parameters, const std::string& name, const BatchNormConfig& config)
      : BuiltInLayer({parameters, name, config}) {}
};

}  // namespace costate
