#pragma once

// Training on GPUs, which hold the data set and the optimiser. Only the new weights and the loss go
// to the host, unless the gradient has to be completed there.

#include <costate/cuda/gpus.hpp>
#include <costate/cuda/runtime/gpu_optimizer.cuh>

#include <functional>
#include <memory>
#include <vector>

namespace costate::detail {

template <class Objective>
class GpuUpdater final : public Updater<Objective> {
  using T = typename Objective::Scalar;
  using Batch = typename Objective::Batch;
  using Loss = typename Objective::Loss;

 public:
  GpuUpdater(cuda::Gpus devices, Optimizer<T> optimizer)
      : devices_(std::move(devices)),
        optimizer_(engine(), std::move(optimizer)),
        totals_(gpus()[0].device) {
    for (const Gpu& gpu : gpus()) copies_.emplace_back(gpu.device);
  }

  [[nodiscard]] Tiling proposal(const Objective& objective, Index rows) const override {
    return proposed_tiling(devices_, objective.workload(), objective.options(), rows);
  }
  [[nodiscard]] std::int64_t steps() const override { return optimizer_.steps(); }
  const Optimizer<T>& optimizer() override { return optimizer_.fetch(); }

  std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* /*movable*/) override {
    const auto entered = engine().enter();
    const RowStorage& rows = Access::inner(data);
    data_.clear();
    engine().or_drain([&] {
      for (std::size_t i = 0; i < copies_.size(); ++i) {
        const OnDevice on(gpus()[i].device);
        Buffer& copy = copies_[i];
        copy.reserve(rows.bytes_of(rows.rows), purpose::data_set);
        await_rows(gpus(), gpus()[i], rows);
        copy_async(copy.get(), rows.data, rows.bytes_of(rows.rows), gpus()[i].stream.get());
        data_.push_back({copy.get(), rows.stride, 0, rows.single});
      }
      engine().synchronise();
    });
    return data_;
  }

  Loss step(Objective& objective, const Batch& batch, std::int64_t number, bool in_run) override {
    const auto run = [&](auto& job, const Tiling& tiling) {
      return train(objective, job, tiling, in_run);
    };
    return objective.with_step(devices_, run, batch, number);
  }

  void reconfigure(const OptimizerConfig& config) override { optimizer_.reconfigure(config); }
  void end_run(Objective& objective) override { optimizer_.catch_up(objective.parameters()); }

 private:
  [[nodiscard]] GpuEngine& engine() const { return engine_of(devices_); }
  [[nodiscard]] std::span<Gpu> gpus() const { return engine().gpus(); }

  /// While the weights stay on the GPUs, each job has the same old ones, and so uploads none.
  template <class Job>
  Loss train(Objective& objective, Job& job, const Tiling& tiling, bool keeps_weights) {
    job.call.workload.time_weight = optimizer_.time_weight();
    UpdateTerms terms{job.call.sums, Job::live_rows, job.required(), job.norms(), keeps_weights};
    const std::size_t bytes = sizeof(double) * job.call.sums.total();
    bool on_host = false;  // A job knows only once it is bound.
    const auto prepare = [&] {
      on_host = job.completes_on_host();
      if (keeps_weights) terms.time_weights = job.call.workload.time_weights;
      if (!on_host) return optimizer_.prepare(terms);
      totals_.reserve(bytes, purpose::model);
    };
    const auto enqueue = [&](std::size_t index, const JoinedSums& joined) {
      if (!on_host) return optimizer_.enqueue(terms, index, joined);
      if (index == 0) copy_async(totals_.get(), joined.values, bytes, gpus()[0].stream.get());
    };
    Exclusive::Entry entry = engine().run(job, tiling, {std::ref(prepare), std::ref(enqueue)});

    if (on_host) {
      entry.reset();
      const Loss loss = job.finish(totals_.get<double>(), tiling);
      optimizer_.step_on_host(objective.parameters(), objective.gradient());
      return loss;
    }
    const Loss loss = job.loss(optimizer_.statistics(), tiling);
    if (optimizer_.accept(terms, objective.parameters())) return loss;
    entry.reset();
    // This names the block that is to blame.
    run_tiles(devices_, job, tiling);
    throw Error("Trainer::step: the norm of the gradient overflowed. Scale the data.");
  }

  cuda::Gpus devices_;
  GpuOptimizer<T> optimizer_;
  PinnedBuffer totals_;
  std::vector<Buffer> copies_;  // Of the data set.
  std::vector<AnyRowsView> data_;
};

template <class Objective>
std::unique_ptr<Updater<Objective>> make_updater(const cuda::Gpus& devices, GpuEngine& /*engine*/,
                                                 Optimizer<typename Objective::Scalar> optimizer) {
  return std::make_unique<GpuUpdater<Objective>>(devices, std::move(optimizer));
}

}  // namespace costate::detail
