#pragma once

// What a Trainer asks of its devices, with their kind hidden. A CpuUpdater or a GpuUpdater
// answers, and `make_updater` makes the one that suits the devices.

#include <costate/models/flows/flow_gradient.hpp>
#include <costate/models/optimizer.hpp>

#include <cstdint>
#include <span>

namespace costate::detail {

template <class T>
class Updater {
 public:
  Updater() = default;
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;
  virtual ~Updater() = default;

  /// The tiles of a batch that this process should take.
  [[nodiscard]] virtual Tiling proposal(const Flow<T>& flow, const Options& options,
                                        Index rows) const = 0;
  /// Gives every device a copy of `data`, in place of the last. `movable` is null, or holds the
  /// same rows and may be taken.
  virtual std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) = 0;
  virtual FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                        Random noise) = 0;
  /// Those of `optimizer()`, without the cost of fetching its state.
  [[nodiscard]] virtual std::int64_t steps() const = 0;
  virtual const Optimizer<T>& optimizer() = 0;
};

}  // namespace costate::detail
