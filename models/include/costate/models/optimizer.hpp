#pragma once

#include <costate/parameter_gradient.hpp>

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
  /// After warming up it falls along a half cosine, to zero after this step. 0 keeps it constant.
  std::int64_t total_steps = 0;
};

/// Moves the trained blocks of one Parameters against their gradient.
template <class T>
class Optimizer {
 public:
  /// What a run needs in order to go on exactly where it stopped.
  struct State {
    OptimizerRule rule = OptimizerRule::adamw;
    std::int64_t steps = 0;
    Vector<T> velocity;  ///< Laid out like `ParameterGradient::flat()`; empty before any step.
    Vector<T> variance;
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

  [[nodiscard]] const State& state() const { return state_; }

  /// The learning rate of the next step.
  [[nodiscard]] double learning_rate() const {
    const auto step = static_cast<double>(state_.steps);
    const auto warmup = static_cast<double>(config_.warmup_steps);
    if (step < warmup) return config_.learning_rate * (step + 1) / warmup;
    if (config_.total_steps == 0) return config_.learning_rate;
    if (state_.steps >= config_.total_steps) return 0;
    const double progress = (step - warmup) / (static_cast<double>(config_.total_steps) - warmup);
    return config_.learning_rate * (1 + cos(std::numbers::pi * progress)) / 2;
  }

  void step(Parameters<T>& parameters, const ParameterGradient<T>& gradient) {
    prepare(parameters, gradient);
    const double norm = gradient.flat().template cast<double>().norm();
    const bool clipped = config_.clip_norm > 0 && norm > config_.clip_norm;
    const auto scale = static_cast<T>(clipped ? config_.clip_norm / norm : 1);
    const double rate = learning_rate();
    ++state_.steps;

    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.role != Role::trained) continue;
      const Param handle = block.handle;
      auto values = parameters.edit(handle);
      values *= static_cast<T>(1 - rate * config_.weight_decay);
      for (int i = 0; i < handle.size; ++i) {
        const int at = handle.offset + i;
        values[i] -= static_cast<T>(rate) * direction(at, scale * gradient.flat()[at]);
      }
    }
  }

 private:
  /// Throws before anything has changed, if it is going to.
  void prepare(const Parameters<T>& parameters, const ParameterGradient<T>& gradient) {
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.role == Role::trained) static_cast<void>(gradient[block.handle]);
    }
    if (state_.velocity.size() == 0) {
      state_.velocity.setZero(parameters.size());
      state_.variance.setZero(parameters.size());
    }
    detail::require(
        state_.velocity.size() == parameters.size() && state_.variance.size() == parameters.size(),
        "Optimizer: its state is for ", state_.velocity.size(),
        " values, but these Parameters have ", parameters.size(), ".");
    const auto steps = static_cast<double>(state_.steps + 1);
    velocity_bias_ = static_cast<T>(1 - pow(config_.momentum, steps));
    variance_bias_ = static_cast<T>(1 - pow(config_.variance_decay, steps));
  }

  T direction(int at, T slope) {
    T& velocity = state_.velocity[at];
    if (config_.rule == OptimizerRule::sgd)
      return velocity = static_cast<T>(config_.momentum) * velocity + slope;
    T& variance = state_.variance[at];
    velocity += static_cast<T>(1 - config_.momentum) * (slope - velocity);
    variance += static_cast<T>(1 - config_.variance_decay) * (slope * slope - variance);
    return velocity / velocity_bias_ /
           (sqrt(variance / variance_bias_) + static_cast<T>(config_.epsilon));
  }

  OptimizerConfig config_;
  State state_;
  T velocity_bias_ = 1;
  T variance_bias_ = 1;
};

}  // namespace costate
