#pragma once

// What the program asks of CPU threads or of GPUs, with the kind of device hidden. The GPUs' side
// is in a module of its own, which is loaded only when they are wanted.

#include <costate/models/flows/density.hpp>
#include <costate/models/flows/density_gradient.hpp>
#include <costate/models/training/trainer.hpp>
#include <costate/sharding/results/gradient_check.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/networks.hpp"

namespace costate::program {

struct DeviceRequest {
  /// cpu, cpu:N, cuda or cuda:0,1. Empty for all GPUs, or else all cores.
  std::string devices = {};
  std::string kernels = "automatic";
  double timeout = 600;
  bool tf32 = false;
};

/// What to make of each row. `gradient` is the log density, followed by its gradient.
enum class RowMap : std::uint8_t { log_density, gradient, encode, decode };

/// The calls of `Workers` in one precision.
template <class T>
class DeviceCalls {
 public:
  DeviceCalls() = default;
  DeviceCalls(const DeviceCalls&) = delete;
  DeviceCalls& operator=(const DeviceCalls&) = delete;
  virtual ~DeviceCalls() = default;

  [[nodiscard]] virtual Index tiles(const Flow<T>& flow, const Options& options,
                                    Index rows) const = 0;
  [[nodiscard]] virtual Matrix<double> map_rows(const Flow<T>& flow, const Matrix<double>& rows,
                                                RowMap map, const FlowOptions& options) const = 0;
  [[nodiscard]] virtual Matrix<double> sample(const Flow<T>& flow, const Matrix<double>& conditions,
                                              std::uint64_t seed, Index first,
                                              const FlowOptions& options) const = 0;
  [[nodiscard]] virtual FlowGradient<T> loss_gradient(const Flow<T>& flow,
                                                      const Matrix<double>& data,
                                                      const FlowOptions& options) const = 0;
  [[nodiscard]] virtual GradientCheck check_gradient(
      const Flow<T>& flow, const Matrix<double>& data, const FlowOptions& options,
      const std::function<void(std::size_t)>& on_block) const = 0;
  [[nodiscard]] virtual Trainer<T> trainer(Flow<T>& flow, Optimizer<T> optimizer,
                                           const FlowOptions& options) const = 0;

  // For one process. All rows lie in the caller's memory on these devices, the problem's too.
  virtual void solve(const detail::NetworkProblem<T>& problem,
                     const detail::RowStorage& states) const = 0;
  [[nodiscard]] virtual Gradient<T> backward(const detail::NetworkProblem<T>& problem,
                                             const detail::RowStorage& states,
                                             const detail::RowStorage& states_bar,
                                             const detail::GpuRows& inputs_bar) const = 0;
};

struct Backend {
  Processes processes;
  int workers;  // Of this process.
  std::tuple<std::unique_ptr<DeviceCalls<float>>, std::unique_ptr<DeviceCalls<double>>> calls;
  std::function<double()> all_reduce_seconds;

  // CPUs set the first, and GPUs the others.
  std::function<std::int64_t()> multiply_adds = {};
  std::function<const char*(const detail::Workload&)> kernels = {};
  std::vector<int> gpus = {};
  std::vector<std::string> gpus_left_out = {};
};

/// What the GPU module exports, as `costate_gpu_module`.
struct GpuModule {
  const char* version;  // It stays first, so that any two versions can tell each other apart.
  /// Empty if there is a GPU.
  std::string (*why_none)();
  /// Empty if the kernels load on a GPU that this process would take by default.
  std::string (*why_none_works)(const Processes&);
  /// A line for each GPU.
  std::string (*describe)();
  Backend (*open)(const std::vector<int>& gpus, const DeviceRequest&, const Processes&);
};

}  // namespace costate::program
