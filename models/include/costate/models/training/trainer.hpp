#pragma once

#include <costate/models/training/cpu_updater.hpp>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>

namespace costate {

/// Trains a flow by maximum likelihood. After its first step, steps of the same batch size
/// allocate no memory on a device.
template <class T>
class Trainer {
 public:
  /// `flow` must outlive the trainer. An `automatic` adjoint is `discrete` here: it is the
  /// fastest, and it is the gradient of the very loss that is being lowered.
  template <detail::DeviceSet Devices>
  Trainer(const Devices& devices, Flow<T>& flow, Optimizer<T> optimizer, FlowOptions options = {})
      : schedule_(optimizer.config()),
        processes_(engine_of(devices).processes()),
        updater_(make_updater(devices, engine_of(devices), std::move(optimizer))),
        flow_(&flow),
        options_(std::move(options)) {
    if (options_.solver.adjoint == Adjoint::automatic) options_.solver.adjoint = Adjoint::discrete;
    // A descent direction needs no check, and a set rtol turns it off.
    if (options_.solver.rtol == unset_rtol) options_.solver.rtol = detail::usual_rtol;
  }

  /// Returns the loss of `batch` before the update. If it throws, the flow has not changed.
  FlowLoss step(const Rows& batch) { return step_on({detail::Access::inner(batch)}); }

  /// Copies a data set to every device, for `step()` to draw shuffled batches from. Every process
  /// gives the whole of it, and `batch_size` is that of all together.
  void set_data(const Rows& data, Index batch_size, std::uint64_t seed = 0) {
    take_data(data, batch_size, seed, nullptr);
  }
  /// The same for a matrix that is moved in, which the CPU then need not copy.
  void set_data(std::same_as<Matrix<double>> auto&& data, Index batch_size,
                std::uint64_t seed = 0) {
    take_data(data, batch_size, seed, &data);
  }

  /// A step on the data set's next batch, which depends only on the seed and on the number of
  /// batches that have been taken or skipped.
  FlowLoss step() {
    detail::require(!data_.replicas.empty(),
                    "Trainer::step: give a batch, or call set_data first.");
    data_.first_place = batches() * batch_size_;
    return step_on(data_);
  }

  /// Passes over batches, such as one whose step has thrown. A resumed run skips as many again.
  void skip(std::int64_t count = 1) {
    detail::require(count >= 0, "Trainer::skip: count is ", count, "; it cannot be negative.");
    skipped_ += count;
  }

  /// The steps taken, those before a resumed run included.
  [[nodiscard]] std::int64_t steps() const { return updater_->steps(); }
  /// On GPUs this fetches the optimiser's state from them.
  [[nodiscard]] const Optimizer<T>& optimizer() const { return updater_->optimizer(); }

 private:
  [[nodiscard]] std::int64_t batches() const { return steps() + skipped_; }

  /// The rows may be taken from `movable`, so they are held last.
  void take_data(const Rows& data, Index batch_size, std::uint64_t seed, Matrix<double>* movable) {
    detail::together(processes_, [&] {
      detail::require(data.rows() > 0 && data.cols() == flow_->columns(),
                      "Trainer::set_data: the data is ", data.rows(), " x ", data.cols(),
                      ", but it needs rows of ", flow_->columns(), " columns.");
      detail::require(batch_size > 0, "Trainer::set_data: batch_size is ", batch_size,
                      "; it must be positive.");
    });
    data_ = {};
    if (detail::ProcessGroup* const group = group_of(processes_)) {
      detail::Fingerprint fingerprint;
      detail::together(processes_, [&] {
        fingerprint.add_all(detail::to_host<double>(data).reshaped<Eigen::RowMajor>());
      });
      fingerprint.add_each(batch_size, Random(seed).uniform(0));
      fingerprint.require_shared(*group, "Trainer::set_data", "data, batch size or seed");
    }
    batch_size_ = std::min(batch_size, data.rows());
    detail::BatchSource source;
    source.rows.rows = updater_->proposal(*flow_, options_.solver, batch_size_).rows;
    source.rows.columns = data.cols();
    source.shuffle = detail::Shuffle(data.rows(), Random(seed));
    detail::together(processes_, [&] { source.replicas = updater_->hold(data, movable); });
    data_ = source;
  }

  FlowLoss step_on(const detail::BatchSource& batch) {
    detail::require_steps_left(schedule_, steps());
    const Random noise = Random(options_.noise_seed).stream(static_cast<std::uint64_t>(batches()));
    return updater_->step(*flow_, batch, options_, noise);
  }

  OptimizerConfig schedule_;
  Processes processes_;
  std::unique_ptr<detail::Updater<T>> updater_;
  Flow<T>* flow_;
  FlowOptions options_;
  detail::BatchSource data_;
  Index batch_size_ = 0;
  std::int64_t skipped_ = 0;
};

}  // namespace costate
