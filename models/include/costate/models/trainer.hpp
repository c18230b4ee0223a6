#pragma once

#include <costate/models/flow_gradient.hpp>
#include <costate/models/optimizer.hpp>

#include <utility>

namespace costate {

/// Trains a flow by maximum likelihood. After its first step, steps of the same batch size
/// allocate no memory.
template <class T>
class Trainer {
 public:
  /// `flow` must outlive the trainer. An `automatic` adjoint is `discrete` here: it is the
  /// fastest, and it is the gradient of the very loss that is being lowered.
  Trainer(Cpu devices, Flow<T>& flow, Optimizer<T> optimizer, const FlowOptions& options = {})
      : devices_(std::move(devices)),
        flow_(&flow),
        optimizer_(std::move(optimizer)),
        options_(options) {
    if (options_.solver.adjoint == Adjoint::automatic) options_.solver.adjoint = Adjoint::discrete;
  }

  /// Returns the loss of `batch` before the update. If it throws, nothing has changed.
  FlowLoss step(const Eigen::Ref<const Matrix<double>>& batch) {
    using Job = detail::FlowGradientJob<T>;
    const Random noise =
        Random(options_.noise_seed).stream(static_cast<std::uint64_t>(optimizer_.state().steps));
    Job::run_on(devices_, *flow_, batch, options_, noise, gradient_, "Trainer::step");
    optimizer_.step(flow_->parameters(), gradient_);
    Job::update_norms(*flow_, gradient_);
    return static_cast<const FlowLoss&>(gradient_);
  }

  [[nodiscard]] const Optimizer<T>& optimizer() const { return optimizer_; }

 private:
  Cpu devices_;
  Flow<T>* flow_;
  Optimizer<T> optimizer_;
  FlowOptions options_;
  FlowGradient<T> gradient_;
};

}  // namespace costate
