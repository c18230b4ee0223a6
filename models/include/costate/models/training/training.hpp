#pragma once

// What a Trainer asks of its devices, with their kind hidden.

#include <costate/models/flows/flow_gradient.hpp>
#include <costate/models/training/cpu_updater.hpp>

#include <memory>
#include <span>
#include <utility>

namespace costate::detail {

template <class T>
class Training {
 public:
  Training() = default;
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;
  Training(Training&&) = delete;
  Training& operator=(Training&&) = delete;
  virtual ~Training() = default;

  [[nodiscard]] virtual const Processes& processes() const = 0;
  [[nodiscard]] virtual Tiling proposal(const Flow<T>& flow, const Options& options,
                                        Index rows) const = 0;
  virtual std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) = 0;
  virtual FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                        Random noise) = 0;
  virtual const Optimizer<T>& optimizer() = 0;
};

template <class T, class Updater>
class FlowTraining final : public Training<T> {
 public:
  template <DeviceSet Devices>
  FlowTraining(const Devices& devices, Optimizer<T> optimizer)
      : updater_(devices, std::move(optimizer)) {}

  [[nodiscard]] const Processes& processes() const override {
    return engine_of(updater_.devices()).processes();
  }
  [[nodiscard]] Tiling proposal(const Flow<T>& flow, const Options& options,
                                Index rows) const override {
    return proposed_tiling(updater_.devices(), Access::workload(flow), options, rows);
  }
  std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) override {
    return updater_.hold(data, movable);
  }
  const Optimizer<T>& optimizer() override { return updater_.optimizer(); }

  FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                Random noise) override {
    const auto& devices = updater_.devices();
    const auto update = [&](auto& job, const Tiling& tiling) {
      job.train_on(tiling);
      return updater_.step(job, tiling, flow.parameters());
    };
    return with_chain<HostTeamOf<std::remove_cvref_t<decltype(devices)>>>(
        flow, [&]<class Chain>(std::type_identity<Chain>) {
          return with_job<FlowGradientJob<T, Chain>>(devices, update, "Trainer::step", flow, batch,
                                                     options, noise, gradient_);
        });
  }

 private:
  Updater updater_;
  FlowGradient<T> gradient_;
};

template <class T>
std::unique_ptr<Training<T>> start_training(const Cpu& devices, CpuEngine& /*engine*/,
                                            Optimizer<T> optimizer) {
  return std::make_unique<FlowTraining<T, CpuUpdater<T>>>(devices, std::move(optimizer));
}

}  // namespace costate::detail
