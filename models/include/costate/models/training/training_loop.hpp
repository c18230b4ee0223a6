#pragma once

// The part of a Trainer that is the same for every objective. updater.hpp says what one is.

#include <costate/models/training/cpu_updater.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace costate::detail {

/// The options of a gradient that need only be a descent direction.
inline Options for_training(Options options) {
  if (options.adjoint == Adjoint::automatic && has_discrete_adjoint(options.method))
    options.adjoint = Adjoint::discrete;
  // It needs no check, and a set rtol turns that off.
  if (options.rtol == unset_rtol) options.rtol = usual_rtol;
  return options;
}

template <class Objective>
class TrainingLoop {
  using T = typename Objective::Scalar;
  using Batch = typename Objective::Batch;
  using Loss = typename Objective::Loss;

 public:
  /// A step on the data set's next batch, which depends only on the seed and on the number of
  /// batches that have been taken or skipped.
  Loss step() { return step_on(next_batch("Trainer::step")); }

  /// Takes `count` such steps, and returns the last one's loss. It adds each loss to any `losses`.
  /// GPUs send the weights to the host only at the end, which may be a step that throws.
  Loss run(std::int64_t count, std::vector<Loss>* losses = nullptr) {
    require(count > 0, "Trainer::run: count is ", count, "; it must be positive.");
    Loss loss;
    try {
      for (; count > 0; --count) {
        loss = step_on(next_batch("Trainer::run"), /*in_run=*/true);
        if (losses != nullptr) losses->push_back(loss);
      }
    } catch (...) {
      updater_->end_run(objective_);
      throw;
    }
    updater_->end_run(objective_);
    return loss;
  }

  /// Passes over batches, such as one whose step has thrown. A resumed run skips as many again.
  void skip(std::int64_t count = 1) {
    require(count >= 0, "Trainer::skip: count is ", count, "; it cannot be negative.");
    skipped_ += count;
  }

  /// Moves the ends of the learning rate's rise and decay, as a run must that is to end on time.
  void set_schedule(std::int64_t warmup_steps, std::int64_t total_steps) {
    require(warmup_steps >= 0 && total_steps >= 0, "Trainer::set_schedule: the steps are ",
            warmup_steps, " and ", total_steps, "; neither can be negative.");
    schedule_.warmup_steps = warmup_steps;
    schedule_.total_steps = total_steps;
    updater_->reconfigure(schedule_);
  }

  /// The steps taken, those before a resumed run included.
  [[nodiscard]] std::int64_t steps() const { return updater_->steps(); }
  /// On GPUs this fetches the optimiser's state from them.
  [[nodiscard]] const Optimizer<T>& optimizer() const { return updater_->optimizer(); }

 protected:
  template <DeviceSet Devices>
  TrainingLoop(const Devices& devices, Objective objective, Optimizer<T> optimizer)
      : schedule_(optimizer.config()),
        processes_(engine_of(devices).processes()),
        updater_(make_updater<Objective>(devices, engine_of(devices), std::move(optimizer))),
        objective_(std::move(objective)) {}

  [[nodiscard]] const Objective& objective() const { return objective_; }
  Objective& objective() { return objective_; }
  [[nodiscard]] const Processes& processes() const { return processes_; }

  /// The rows may be taken from `movable`, so they are held last. `batch` holds whatever else the
  /// objective knows of them.
  void take_data(const Rows& data, Index batch_size, std::uint64_t seed, Matrix<double>* movable,
                 Batch batch = {}) {
    together(processes_, [&] {
      require(batch_size > 0, "Trainer::set_data: batch_size is ", batch_size,
              "; it must be positive.");
    });
    data_ = {};
    if (ProcessGroup* const group = group_of(processes_)) {
      Fingerprint fingerprint;
      together(processes_,
               [&] { fingerprint.add_all(to_host<double>(data).reshaped<Eigen::RowMajor>()); });
      fingerprint.add_each(batch_size, Random(seed).uniform(0));
      fingerprint.require_shared(*group, "Trainer::set_data", "data, batch size or seed");
    }
    batch_size_ = std::min(batch_size, data.rows());
    batch.rows.rows = updater_->proposal(objective_, batch_size_).rows;
    batch.rows.columns = data.cols();
    batch.shuffle = Shuffle(data.rows(), Random(seed));
    together(processes_, [&] { batch.replicas = updater_->hold(data, movable); });
    data_ = std::move(batch);
  }

  Loss step_on(const Batch& batch, bool in_run = false) {
    require_steps_left(schedule_, steps());
    return updater_->step(objective_, batch, batches(), in_run);
  }

 private:
  const Batch& next_batch(const char* operation) {
    require(!data_.replicas.empty(), operation, ": call set_data first, or give step a batch.");
    data_.first_place = batches() * batch_size_;
    return data_;
  }

  [[nodiscard]] std::int64_t batches() const { return steps() + skipped_; }

  OptimizerConfig schedule_;
  Processes processes_;
  std::unique_ptr<Updater<Objective>> updater_;
  Objective objective_;
  Batch data_;
  Index batch_size_ = 0;
  std::int64_t skipped_ = 0;
};

}  // namespace costate::detail
