#pragma once

// An updater takes steps of an optimiser on one kind of device, for any objective. The objective is
// a job whose `finish` returns its loss, and which also has
//
//   gradient()                  as `finish` left it, with the next values of running statistics;
//   loss(statistics, tiling)    the loss alone, from the sums that follow the gradient;
//   live_rows                   which of those sums counts the rows;
//   running_statistics()        the blocks that follow the batch's mean and variance.
//
// Only an updater whose gradient never reaches the host needs the last three.

#include <costate/models/optimizer.hpp>
#include <costate/sharding/cpu.hpp>

#include <span>
#include <utility>

namespace costate::detail {

template <class T>
class CpuUpdater {
 public:
  CpuUpdater(Cpu devices, Optimizer<T> optimizer)
      : devices_(std::move(devices)), optimizer_(std::move(optimizer)) {}

  [[nodiscard]] const Cpu& devices() const { return devices_; }
  [[nodiscard]] const Optimizer<T>& optimizer() const { return optimizer_; }

  /// Gives every device a copy of `data`, in place of the last. `movable` is null, or holds the
  /// same rows and may be taken.
  std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) {
    HostMemory::require_on_host(Access::inner(data));
    data_ = movable != nullptr ? std::move(*movable) : to_host<double>(data);
    view_ = {data_.data(), data_.cols()};
    return {&view_, 1};
  }

  template <class Job>
  auto step(Job& objective, const Tiling& tiling, Parameters<T>& parameters) {
    const auto loss = run_tiles(devices_, objective, tiling);
    optimizer_.step(parameters, objective.gradient());
    return loss;
  }

 private:
  Cpu devices_;
  Optimizer<T> optimizer_;
  Matrix<double> data_;
  AnyRowsView view_;
};

}  // namespace costate::detail
