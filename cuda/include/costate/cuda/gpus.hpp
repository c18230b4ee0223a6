#pragma once

// Any C++ compiler can make and pass Gpus. A file that solves on them includes <costate/cuda.cuh>,
// and takes nvcc.

#include <costate/cuda/config.hpp>
#include <costate/cuda/runtime/gpu_engine.hpp>
#include <costate/models/flows/flow_gradient.hpp>
#include <costate/models/training/updater.hpp>

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

namespace costate {
namespace cuda {

/// GPUs, their memory and their replicas of the parameters, kept between solves. Copies share
/// them. One solve runs at a time. CUDA ends with `main`, so never make this a static.
class Gpus {
 public:
  /// Every visible GPU that can run the kernels.
  Gpus() : Gpus(GpuConfig{}) {}
  Gpus(std::initializer_list<int> devices) : Gpus(GpuConfig{.devices = devices}) {}
  explicit Gpus(const GpuConfig& config) : engine_(std::make_shared<detail::GpuEngine>(config)) {}

  /// The GPUs of this process.
  [[nodiscard]] int workers() const { return static_cast<int>(engine_->gpus().size()); }
  /// Why a visible GPU is not among them, for each that was not named and cannot be used.
  [[nodiscard]] std::vector<std::string> left_out() const { return engine_->left_out(); }

 private:
  friend detail::GpuEngine& engine_of(const Gpus& devices) { return *devices.engine_; }

  std::shared_ptr<detail::GpuEngine> engine_;
};

}  // namespace cuda

namespace detail {

template <class Objective>
std::unique_ptr<Updater<Objective>> make_updater(const cuda::Gpus& devices, GpuEngine& engine,
                                                 Optimizer<typename Objective::Scalar> optimizer);

}  // namespace detail
}  // namespace costate
