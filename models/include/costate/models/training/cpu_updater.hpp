#pragma once

// Training on the CPU: the gradient reaches the host, where the optimiser takes its step.

#include <costate/models/training/updater.hpp>
#include <costate/sharding/cpu.hpp>

#include <memory>
#include <span>
#include <utility>

namespace costate::detail {

template <class Objective>
class CpuUpdater final : public Updater<Objective> {
  using T = typename Objective::Scalar;
  using Batch = typename Objective::Batch;
  using Loss = typename Objective::Loss;

 public:
  CpuUpdater(Cpu devices, Optimizer<T> optimizer)
      : devices_(std::move(devices)), optimizer_(std::move(optimizer)) {}

  [[nodiscard]] Tiling proposal(const Objective& objective, Index rows) const override {
    return proposed_tiling(devices_, objective.workload(), objective.options(), rows);
  }
  [[nodiscard]] std::int64_t steps() const override { return optimizer_.state().steps; }
  const Optimizer<T>& optimizer() override { return optimizer_; }

  std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) override {
    HostMemory::require_on_host(Access::inner(data));
    data_ = movable != nullptr ? std::move(*movable) : to_host<double>(data);
    view_ = {data_.data(), data_.cols()};
    return {&view_, 1};
  }

  Loss step(Objective& objective, const Batch& batch, std::int64_t number,
            bool /*in_run*/) override {
    const auto run = [&](auto& job, const Tiling& tiling) {
      return run_tiles(devices_, job, tiling);
    };
    const Loss loss = objective.with_step(devices_, run, batch, number);
    optimizer_.step(objective.parameters(), objective.gradient());
    return loss;
  }
  void reconfigure(const OptimizerConfig& config) override {
    optimizer_ = Optimizer<T>(config, optimizer_.state());
  }
  void end_run(Objective& /*objective*/) override {}

 private:
  Cpu devices_;
  Optimizer<T> optimizer_;
  Matrix<double> data_;
  AnyRowsView view_;
};

template <class Objective>
std::unique_ptr<Updater<Objective>> make_updater(const Cpu& devices, CpuEngine& /*engine*/,
                                                 Optimizer<typename Objective::Scalar> optimizer) {
  return std::make_unique<CpuUpdater<Objective>>(devices, std::move(optimizer));
}

}  // namespace costate::detail
