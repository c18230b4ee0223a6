#pragma once

// Training on the CPU: the gradient reaches the host, where the optimiser takes its step.

#include <costate/models/training/updater.hpp>
#include <costate/sharding/cpu.hpp>

#include <memory>
#include <span>
#include <utility>

namespace costate::detail {

template <class T>
class CpuUpdater final : public Updater<T> {
 public:
  CpuUpdater(Cpu devices, Optimizer<T> optimizer)
      : devices_(std::move(devices)), optimizer_(std::move(optimizer)) {}

  [[nodiscard]] Tiling proposal(const Flow<T>& flow, const Options& options,
                                Index rows) const override {
    return proposed_tiling(devices_, Access::workload(flow), options, rows);
  }
  [[nodiscard]] std::int64_t steps() const override { return optimizer_.state().steps; }
  const Optimizer<T>& optimizer() override { return optimizer_; }

  std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) override {
    HostMemory::require_on_host(Access::inner(data));
    data_ = movable != nullptr ? std::move(*movable) : to_host<double>(data);
    view_ = {data_.data(), data_.cols()};
    return {&view_, 1};
  }

  FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                Random noise) override {
    const auto run = [&](auto& job, const Tiling& tiling) {
      job.train_on(tiling);
      return run_tiles(devices_, job, tiling);
    };
    const FlowLoss loss =
        with_gradient_job(devices_, run, "Trainer::step", flow, batch, options, noise, gradient_);
    optimizer_.step(flow.parameters(), gradient_);
    return loss;
  }

 private:
  Cpu devices_;
  Optimizer<T> optimizer_;
  FlowGradient<T> gradient_;
  Matrix<double> data_;
  AnyRowsView view_;
};

template <class T>
std::unique_ptr<Updater<T>> make_updater(const Cpu& devices, CpuEngine& /*engine*/,
                                         Optimizer<T> optimizer) {
  return std::make_unique<CpuUpdater<T>>(devices, std::move(optimizer));
}

}  // namespace costate::detail
