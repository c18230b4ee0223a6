#pragma once

// The objective of a flow: the negative log-likelihood of the rows with the penalties, or the loss
// of flow matching.

#include <costate/models/flows/flow_gradient.hpp>

#include <cstdint>
#include <utility>

namespace costate::detail {

template <class T>
class FlowFit {
 public:
  using Scalar = T;
  using Batch = BatchSource;
  using Loss = FlowLoss;

  FlowFit(Flow<T>& flow, FlowOptions options) : flow_(&flow), options_(std::move(options)) {}

  [[nodiscard]] const Flow<T>& flow() const { return *flow_; }
  [[nodiscard]] Parameters<T>& parameters() const { return flow_->parameters(); }
  [[nodiscard]] Workload workload() const { return batch_workload(flow(), options_.objective); }
  [[nodiscard]] const Options& options() const { return options_.solver; }
  [[nodiscard]] const ParameterGradient<T>& gradient() const { return gradient_; }

  /// The devices hold a data set as the flow's transform leaves it now.
  void note_data_set() { data_transform_ = Access::inner(flow()).transform.fingerprint(); }

  template <DeviceSet Devices, class Run>
  FlowLoss with_step(const Devices& devices, const Run& run, const Batch& batch,
                     std::int64_t number) {
    require(
        batch.replicas.empty() || data_transform_ == Access::inner(flow()).transform.fingerprint(),
        "Trainer::step: the flow's transform has changed since set_data. Call that again.");
    const auto train = [&](auto& job, const Tiling& tiling) {
      job.train_on(tiling);
      return run(job, tiling);
    };
    const Random noise = Random(options_.noise_seed).stream(static_cast<std::uint64_t>(number));
    return with_gradient_job(devices, train, "Trainer::step", flow(), batch, options_, noise,
                             gradient_);
  }

 private:
  Flow<T>* flow_;
  FlowOptions options_;
  std::int64_t data_transform_ = 0;
  FlowGradient<T> gradient_;  // The memory that each step's job reuses.
};

}  // namespace costate::detail
