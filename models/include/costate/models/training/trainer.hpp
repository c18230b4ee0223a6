#pragma once

#include <costate/models/training/data_set.hpp>
#include <costate/models/training/flow_fit.hpp>
#include <costate/models/training/series_fit.hpp>
#include <costate/models/training/training_loop.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace costate {

/// Lowers a loss, with the data and the optimiser on the devices. `Trainer<T>` trains a flow, and
/// `Trainer<T, Dynamics, Loss>` fits dynamics to series. Both have `step()`, `run`, `skip`, `steps`
/// and `optimizer` from training_loop.hpp. After the first step, steps of the same batch size
/// allocate no memory on a GPU.
///
/// An `automatic` adjoint is `discrete` here, if the method has one: it is the fastest, and it is
/// the gradient of the very loss that is being lowered.
template <class T, class... Fit>
class Trainer;

/// Trains a flow by maximum likelihood or by flow matching, as `options.objective` says.
template <class T>
class Trainer<T> : public detail::TrainingLoop<detail::FlowFit<T>> {
  using Loop = detail::TrainingLoop<detail::FlowFit<T>>;

 public:
  /// `flow` must outlive the trainer.
  template <detail::DeviceSet Devices>
  Trainer(const Devices& devices, Flow<T>& flow, Optimizer<T> optimizer, FlowOptions options = {})
      : Loop(devices, {flow, for_training(std::move(options))}, std::move(optimizer)) {}

  using Loop::step;
  /// Returns the loss of `batch` before the update. If it throws, the flow has not changed.
  FlowLoss step(const Rows& batch) { return this->step_on({detail::Access::inner(batch)}); }

  /// Copies a data set to every device, for `step()` to draw shuffled batches from. Every process
  /// gives the whole of it, and `batch_size` is that of all together.
  void set_data(const Rows& data, Index batch_size, std::uint64_t seed = 0) {
    hold(data, nullptr, batch_size, seed, nullptr);
  }
  /// The same for a matrix that is moved in, which the CPU then need not copy.
  void set_data(std::same_as<Matrix<double>> auto&& data, Index batch_size,
                std::uint64_t seed = 0) {
    hold(data, nullptr, batch_size, seed, &data);
  }
  /// The same with a weight for each row. Batches draw the rows in proportion to those.
  void set_data(const Rows& data, const Vector<double>& weights, Index batch_size,
                std::uint64_t seed = 0) {
    hold(data, &weights, batch_size, seed, nullptr);
  }

 private:
  static FlowOptions for_training(FlowOptions options) {
    options.solver = detail::for_training(std::move(options.solver));
    return options;
  }

  void hold(const Rows& data, const Vector<double>* weights, Index batch_size, std::uint64_t seed,
            Matrix<double>* movable) {
    const Flow<T>& flow = this->objective().flow();
    Matrix<double> table;
    detail::together(this->processes(), [&] {
      detail::require(data.rows() > 0 && data.cols() == flow.columns(),
                      "Trainer::set_data: the data is ", data.rows(), " x ", data.cols(),
                      ", but it needs rows of ", flow.columns(), " columns.");
      if (weights != nullptr || !flow.transform().columns.empty())
        table = detail::data_set(
            detail::Access::inner(flow).transform,
            movable != nullptr ? std::move(*movable) : detail::to_host<double>(data), weights,
            seed);
    });
    if (table.size() == 0) {
      this->take_data(data, batch_size, seed, movable);
    } else {
      this->take_data(
          table, std::min(batch_size, data.rows()), seed, &table,
          {.weight_column = weights != nullptr ? static_cast<int>(table.cols()) - 1 : -1});
    }
    this->objective().note_data_set();
  }
};

/// Fits dynamics to series. It lowers the mean over the rows of what `loss_gradient` sums.
template <class T, class F, class Loss>
class Trainer<T, F, Loss> : public detail::TrainingLoop<detail::SeriesFit<T, F, Loss>> {
  using Loop = detail::TrainingLoop<detail::SeriesFit<T, F, Loss>>;

 public:
  /// `parameters` must outlive the trainer, which copies the rest.
  template <detail::DeviceSet Devices>
  Trainer(const Devices& devices, F dynamics, Parameters<T>& parameters, Loss loss,
          Optimizer<T> optimizer, Options options = {})
      : Loop(devices,
             {std::move(dynamics), parameters, std::move(loss),
              detail::for_training(std::move(options))},
             std::move(optimizer)) {
    detail::require_dynamics<T, F>();
    detail::require_differentiable<F>();
    detail::require_series_loss<Loss>();
  }

  using Loop::step;
  /// Returns the loss of these series before the update. If it throws, the parameters have not
  /// changed.
  SeriesLoss step(InitialValues<T> initial, Times times, const Targets& targets) {
    Matrix<double> table;
    auto batch = this->objective().tabulate(this->processes(), "Trainer::step", std::move(initial),
                                            std::move(times), targets, table);
    const Rows rows(table);
    batch.rows = detail::Access::inner(rows);
    return this->step_on(batch);
  }

  /// Copies a data set to every device, for `step()` to draw shuffled batches from. Every process
  /// gives the whole of it, and `batch_size` is that of all together. A System's signal has a row
  /// for each series, and is drawn with it.
  void set_data(InitialValues<T> initial, Times times, const Targets& targets, Index batch_size,
                std::uint64_t seed = 0) {
    Matrix<double> table;
    auto batch = this->objective().tabulate(this->processes(), "Trainer::set_data",
                                            std::move(initial), std::move(times), targets, table);
    detail::together(this->processes(), [&] {
      detail::require(table.rows() > 0, "Trainer::set_data: the data has no rows.");
    });
    this->take_data(table, batch_size, seed, &table, std::move(batch));
  }
};

template <detail::DeviceSet Devices, class T>
Trainer(const Devices&, Flow<T>&, Optimizer<T>, FlowOptions = {}) -> Trainer<T>;

template <detail::DeviceSet Devices, class T, class F, class Loss>
Trainer(const Devices&, F, Parameters<T>&, Loss, Optimizer<T>, Options = {}) -> Trainer<T, F, Loss>;

}  // namespace costate
