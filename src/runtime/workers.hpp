#pragma once

#include "runtime/backend.hpp"

namespace costate::program {

/// CPU threads or GPUs, in one process or in several, chosen when the program runs. Unlike the
/// library's calls, these take the whole batch on every process, and give each the whole result.
class Workers {
 public:
  explicit Workers(const DeviceRequest& request, const Processes& processes = {});

  /// Threads or GPUs, in all processes together.
  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] const Processes& processes() const { return backend_->processes; }
  [[nodiscard]] bool on_gpus() const { return !backend_->gpus.empty(); }
  /// CUDA's numbers of those of this process.
  [[nodiscard]] const std::vector<int>& gpus() const { return backend_->gpus; }
  /// Such as "4 GPUs in 2 processes".
  [[nodiscard]] std::string description() const;
  /// The first `count` of this process's own, with no other process.
  [[nodiscard]] Workers first(int count) const;
  [[nodiscard]] double all_reduce_seconds() const { return backend_->all_reduce_seconds(); }
  /// Those of the last call's dense layers. GPUs do not count them.
  [[nodiscard]] std::int64_t multiply_adds() const;
  /// Whether `condition` holds on any process.
  [[nodiscard]] bool anywhere(bool condition) const;
  /// The `value` of the first process.
  [[nodiscard]] std::int64_t from_leader(std::int64_t value) const;

  template <class T>
  [[nodiscard]] Index tiles(const Flow<T>& flow, const Options& options, Index rows) const {
    return calls<T>().tiles(flow, options, rows);
  }
  /// Only for GPUs.
  template <class T>
  [[nodiscard]] const char* kernels(const Flow<T>& flow, const FlowOptions& options) const {
    return backend_->kernels(
        detail::flow_workload(flow, detail::flow_terms(options, /*differentiable=*/true)));
  }

  template <class T>
  [[nodiscard]] Vector<double> log_density(const Flow<T>& flow, const Matrix<double>& data,
                                           const FlowOptions& options) const {
    return map_rows(flow, data, RowMap::log_density, options);
  }
  template <class T>
  [[nodiscard]] Matrix<double> map_rows(const Flow<T>& flow, const Matrix<double>& rows, RowMap map,
                                        const FlowOptions& options) const {
    return calls<T>().map_rows(flow, rows, map, options);
  }
  /// `conditions` has a row for each one to draw, even if it has no columns. They are the rows
  /// from `first` on of all that the seed gives.
  template <class T>
  [[nodiscard]] Matrix<double> sample(const Flow<T>& flow, const Matrix<double>& conditions,
                                      std::uint64_t seed, const Options& solver,
                                      Index first = 0) const {
    return calls<T>().sample(flow, conditions, seed, first, {solver});
  }
  template <class T>
  // NOLINTNEXTLINE(modernize-use-nodiscard): a benchmark wants only the time
  FlowGradient<T> loss_gradient(const Flow<T>& flow, const Matrix<double>& data,
                                const FlowOptions& options) const {
    return calls<T>().loss_gradient(flow, data, options);
  }
  /// `on_block` is told how many of the trained blocks are done.
  template <class T>
  [[nodiscard]] GradientCheck check_gradient(
      const Flow<T>& flow, const Matrix<double>& data, const FlowOptions& options,
      const std::function<void(std::size_t)>& on_block) const {
    return calls<T>().check_gradient(flow, data, options, on_block);
  }
  template <class T>
  [[nodiscard]] Trainer<T> trainer(Flow<T>& flow, Optimizer<T> optimizer,
                                   const FlowOptions& options) const {
    return calls<T>().trainer(flow, std::move(optimizer), options);
  }

  template <class T>
  [[nodiscard]] const DeviceCalls<T>& calls() const {
    return *std::get<std::unique_ptr<DeviceCalls<T>>>(backend_->calls);
  }

 private:
  DeviceRequest request_;
  std::shared_ptr<const Backend> backend_;
  int count_;
};

/// A line for each GPU, or one that says why there is none.
std::string describe_gpus();

}  // namespace costate::program
