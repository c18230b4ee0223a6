#pragma once

#include <costate/registry/parameter_gradient.hpp>
#include <costate/simd/pack_math.hpp>

#include <algorithm>
#include <cstdint>
#include <numbers>

namespace costate {

enum class OptimizerRule : std::uint8_t {
  adamw,  ///< Loshchilov and Hutter, "Decoupled weight decay regularization" (2019).
  sgd,    ///< Gradient descent with heavy-ball momentum.
};

inline const char* name_of(OptimizerRule rule) {
  return rule == OptimizerRule::sgd ? "sgd" : "adamw";
}

struct OptimizerConfig {
  OptimizerRule rule = OptimizerRule::adamw;
  double learning_rate = 1e-3;
  /// SGD's momentum, and Adam's first beta.
  double momentum = 0.9;
  /// Adam's second beta.
  double variance_decay = 0.999;
  double epsilon = 1e-8;
  /// Each step shrinks the values by learning rate x this, apart from the gradient.
  double weight_decay = 0;
  /// Scales a longer gradient down to this Euclidean norm. 0 never does.
  double clip_norm = 0;
  /// The learning rate rises linearly over this many steps.
  std::int64_t warmup_steps = 0;
  /// After warming up it falls along a half cosine, to zero after this step, which is the last that
  /// can be taken. 0 keeps it constant.
  std::int64_t total_steps = 0;
};

namespace detail {

/// The learning rate of the step that follows `steps` others.
inline double scheduled_rate(const OptimizerConfig& config, std::int64_t steps) {
  const auto step = static_cast<double>(steps);
  const auto warmup = static_cast<double>(config.warmup_steps);
  if (step < warmup) return config.learning_rate * (step + 1) / warmup;
  if (config.total_steps == 0) return config.learning_rate;
  if (steps >= config.total_steps) return 0;
  const double progress = (step - warmup) / (static_cast<double>(config.total_steps) - warmup);
  return config.learning_rate * (1 + cos(std::numbers::pi * progress)) / 2;
}

/// What one step does to each value, on any device.
template <class T>
class Update {
 public:
  Update(const OptimizerConfig& config, std::int64_t steps)
      : config_(config),
        rate_(scheduled_rate(config, steps)),
        velocity_bias_(static_cast<T>(1 - pow(config.momentum, static_cast<double>(steps + 1)))),
        variance_bias_(
            static_cast<T>(1 - pow(config.variance_decay, static_cast<double>(steps + 1)))) {}

  /// The factor on a gradient of this Euclidean norm.
  [[nodiscard]] COSTATE_HD T clipping(double norm) const {
    const bool clipped = config_.clip_norm > 0 && norm > config_.clip_norm;
    return static_cast<T>(clipped ? config_.clip_norm / norm : 1);
  }

  /// V is a T, or a pack of them.
  template <class V>
  COSTATE_HD COSTATE_INLINE void operator()(V& value, V& velocity, V& variance, V slope) const {
    value = value * static_cast<T>(1 - rate_ * config_.weight_decay);
    value = value - static_cast<T>(rate_) * direction(velocity, variance, slope);
  }

  /// The same for `count` values on the CPU, whose slopes are first multiplied by `scale`.
  void on_all(T* values, T* velocities, T* variances, const T* slopes, T scale, int count) const {
    const Update own = *this;  // It is known not to change.
    int i = 0;
#ifndef __CUDA_ARCH__
    using P = Pack<T>;
    for (; i + P::width <= count; i += P::width) {
      P value = P::read(values + i);
      P velocity = P::read(velocities + i);
      P variance = P::read(variances + i);
      own(value, velocity, variance, scale * P::read(slopes + i));
      value.write(values + i);
      velocity.write(velocities + i);
      variance.write(variances + i);
    }
#endif
    for (; i < count; ++i) own(values[i], velocities[i], variances[i], scale * slopes[i]);
  }

 private:
  template <class V>
  COSTATE_HD COSTATE_INLINE V direction(V& velocity, V& variance, V slope) const {
    if (config_.rule == OptimizerRule::sgd)
      return velocity = static_cast<T>(config_.momentum) * velocity + slope;
    velocity += static_cast<T>(1 - config_.momentum) * (slope - velocity);
    variance += static_cast<T>(1 - config_.variance_decay) * (slope * slope - variance);
    return velocity / velocity_bias_ /
           (sqrt(variance / variance_bias_) + static_cast<T>(config_.epsilon));
  }

  OptimizerConfig config_;
  double rate_;
  T velocity_bias_;
  T variance_bias_;
};

inline void require_steps_left(const OptimizerConfig& config, std::int64_t steps) {
  require(config.total_steps == 0 || steps < config.total_steps, "Optimizer: it has taken ", steps,
          " steps, and its learning rate is zero after total_steps, which is ", config.total_steps,
          ". Go on from its state() with a larger one.");
}

inline void require_state_size(Index state, Index parameters) {
  require(state == parameters, "Optimizer: its state is for ", state,
          " values, but these Parameters have ", parameters, ".");
}

/// Gives a state that has had no step its zeros.
template <class State>
void fit_state(State& state, Index size) {
  if (state.velocity.size() == 0) {
    state.velocity.setZero(size);
    state.variance.setZero(size);
  }
  require_state_size(state.velocity.size(), size);
  require_state_size(state.variance.size(), size);
}

}  // namespace detail

/// Moves the trained blocks of one Parameters against their gradient, and with them the state of
/// layers, such as running means.
template <class T>
class Optimizer {
 public:
  /// What a run needs in order to go on exactly where it stopped.
  struct State {
    OptimizerRule rule = OptimizerRule::adamw;
    std::int64_t steps = 0;
    Vector<T> velocity = {};  ///< Laid out like `ParameterGradient::flat()`; empty before any step.
    Vector<T> variance = {};
  };

  explicit Optimizer(const OptimizerConfig& config = {}, State state = {})
      : config_(config), state_(std::move(state)) {
    const auto check = [](const char* name, double value, double limit) {
      detail::require(detail::is_finite(value) && value >= 0, "Optimizer: ", name, " is ", value,
                      "; it must be finite and not negative.");
      detail::require(value < limit, "Optimizer: ", name, " is ", value, "; it must be below ",
                      limit, ".");
    };
    constexpr double unlimited = 1e300;
    check("learning_rate", config.learning_rate, unlimited);
    check("momentum", config.momentum, 1);
    check("variance_decay", config.variance_decay, 1);
    check("weight_decay", config.weight_decay, unlimited);
    check("clip_norm", config.clip_norm, unlimited);
    check("warmup_steps", static_cast<double>(config.warmup_steps), unlimited);
    check("total_steps", static_cast<double>(config.total_steps), unlimited);
    detail::require(config.epsilon > 0, "Optimizer: epsilon must be positive.");
    detail::require(state_.steps == 0 || state_.rule == config.rule,
                    "Optimizer: the state to go on from is that of ", name_of(state_.rule),
                    ", not of ", name_of(config.rule), ".");
    state_.rule = config.rule;
  }

  [[nodiscard]] const OptimizerConfig& config() const { return config_; }
  [[nodiscard]] const State& state() const { return state_; }

  /// The learning rate of the next step.
  [[nodiscard]] double learning_rate() const {
    return detail::scheduled_rate(config_, state_.steps);
  }

  void step(Parameters<T>& parameters, const ParameterGradient<T>& gradient) {
    // Whatever is going to throw does so before anything has changed.
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.role == Role::trained) static_cast<void>(gradient[block.handle]);
    }
    detail::require_steps_left(config_, state_.steps);
    detail::fit_state(state_, parameters.size());

    const detail::Update<T> update(config_, state_.steps++);
    const T scale = update.clipping(gradient.flat().template cast<double>().norm());
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.role != Role::trained) continue;
      const int at = block.handle.offset;
      update.on_all(parameters.edit(block.handle).data(), &state_.velocity[at],
                    &state_.variance[at], &gradient.flat()[at], scale, block.handle.size);
    }
    for (const auto& [block, values] : detail::Access::next_state(gradient))
      parameters.edit(gradient.blocks()[static_cast<std::size_t>(block)].handle) = values;
  }

 private:
  OptimizerConfig config_;
  State state_;
};

}  // namespace costate
