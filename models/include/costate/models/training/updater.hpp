#pragma once

// What a Trainer asks of its devices, with their kind hidden. A CpuUpdater or a GpuUpdater
// answers, and `make_updater` makes the one that suits the devices.
//
// An objective says what to lower: the mean of a loss over the live rows of a batch. It has
//
//   Scalar, Batch, Loss            a Batch is a BatchSource, and a Loss is what a step returns;
//   parameters()                   the values to train;
//   workload(), options()          by which a batch is cut into tiles;
//   with_step(devices, run, batch, number)
//                                  which returns `run(job, tiling)` for the batch of that number;
//   gradient()                     the mean gradient, once that job's `finish` has returned.
//
// A GPU updates its replica straight from the sums, and does not call `finish`. So the job also has
//
//   completes_on_host()            true, once it is bound, if only `finish` can make the gradient;
//   loss(statistics, tiling)       what `finish` would return;
//   live_rows                      the statistic that divides the sums;
//   required()                     the statistics for which `finish` would refuse a zero;
//   norms()                        the running statistics that follow the batch.

#include <costate/models/optimizer.hpp>
#include <costate/sharding/tiles/batch.hpp>
#include <costate/sharding/tiles/tiling.hpp>

#include <cstdint>
#include <span>

namespace costate::detail {

template <class Objective>
class Updater {
 public:
  using T = typename Objective::Scalar;
  using Batch = typename Objective::Batch;
  using Loss = typename Objective::Loss;

  Updater() = default;
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;
  virtual ~Updater() = default;

  /// The tiles of a batch that this process should take.
  [[nodiscard]] virtual Tiling proposal(const Objective& objective, Index rows) const = 0;
  /// Gives every device a copy of `data`, in place of the last. `movable` is null, or holds the
  /// same rows and may be taken.
  virtual std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* movable) = 0;
  /// `number` counts the batches before this one. A step `in_run` may leave the new values on the
  /// devices, and nothing but such steps may follow it until `end_run`.
  virtual Loss step(Objective& objective, const Batch& batch, std::int64_t number, bool in_run) = 0;
  virtual void reconfigure(const OptimizerConfig& config) = 0;
  virtual void end_run(Objective& objective) = 0;
  /// Those of `optimizer()`, without the cost of fetching its state.
  [[nodiscard]] virtual std::int64_t steps() const = 0;
  virtual const Optimizer<T>& optimizer() = 0;
};

}  // namespace costate::detail
