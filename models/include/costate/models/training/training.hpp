#pragma once

// The part of a Trainer that depends on the kind of device, and the CPU's.

#include <costate/models/flows/flow_gradient.hpp>
#include <costate/models/optimizer.hpp>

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
  /// Gives every device a copy of `data`, in place of the last.
  virtual std::span<const AnyRowsView> hold(const Rows& data) = 0;
  /// The same, but it may keep the very memory.
  virtual std::span<const AnyRowsView> adopt(Matrix<double> data) { return hold(data); }
  virtual FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                        Random noise) = 0;
  [[nodiscard]] virtual std::int64_t steps() const = 0;
  virtual const Optimizer<T>& optimizer() = 0;
};

template <class T>
class CpuTraining final : public Training<T> {
 public:
  CpuTraining(Cpu devices, Optimizer<T> optimizer)
      : devices_(std::move(devices)), optimizer_(std::move(optimizer)) {}

  [[nodiscard]] const Processes& processes() const override {
    return engine_of(devices_).processes();
  }
  [[nodiscard]] Tiling proposal(const Flow<T>& flow, const Options& options,
                                Index rows) const override {
    return proposed_tiling(devices_, Access::workload(flow), options, rows);
  }

  std::span<const AnyRowsView> hold(const Rows& data) override {
    HostMemory::require_on_host(Access::inner(data));
    return adopt(to_host<double>(data));
  }

  std::span<const AnyRowsView> adopt(Matrix<double> data) override {
    data_ = std::move(data);
    view_ = {data_.data(), data_.cols()};
    return {&view_, 1};
  }

  FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                Random noise) override {
    const Totals totals = with_chain<CpuTeam>(flow, [&]<class Chain>(std::type_identity<Chain>) {
      LocatedJob<FlowGradientJob<T, Chain>> located(devices_, "Trainer::step", flow, batch, options,
                                                    noise, gradient_);
      located.job().require_statistics(located.tiling());
      Totals sums = engine_of(devices_).run(located.job(), located.tiling());
      located.job().finish(sums.values, located.tiling());
      return sums;
    });
    Parameters<T>& parameters = flow.parameters();
    optimizer_.step(parameters, gradient_);
    const double rows = totals.values[parameters.size() + FlowStatistics::live_rows];
    for (const MovingNormBlocks& norm : Access::norms(flow)) {
      for (int i = 0; i < flow.features(); ++i) {
        MovingNorm<T>::follow(parameters.edit(norm.mean)[i], parameters.edit(norm.variance)[i],
                              totals.values[norm.mean.offset + i],
                              totals.values[norm.variance.offset + i], rows);
      }
    }
    return static_cast<const FlowLoss&>(gradient_);
  }

  [[nodiscard]] std::int64_t steps() const override { return optimizer_.state().steps; }
  const Optimizer<T>& optimizer() override { return optimizer_; }

 private:
  Cpu devices_;
  Optimizer<T> optimizer_;
  FlowGradient<T> gradient_;
  Matrix<double> data_;
  AnyRowsView view_;
};

template <class T>
std::unique_ptr<Training<T>> start_training(const Cpu& devices, CpuEngine& /*engine*/,
                                            Optimizer<T> optimizer) {
  return std::make_unique<CpuTraining<T>>(devices, std::move(optimizer));
}

}  // namespace costate::detail
