#pragma once

// Which of the visible GPUs can run this program's kernels, and why the others cannot.

#include <costate/cuda/runtime/runtime.hpp>

#include <numeric>
#include <string>
#include <vector>

namespace costate::detail {

struct GpuList {
  std::vector<int> devices;
  /// Why others are not among them, each as a clause without a full stop.
  std::vector<std::string> left_out = {};

  /// Drops those for which `obstacle(device)` gives a reason.
  template <class Obstacle>
  [[nodiscard]] GpuList without(const Obstacle& obstacle) const {
    GpuList result{{}, left_out};
    for (const int device : devices) {
      std::string reason = obstacle(device);
      if (reason.empty()) {
        result.devices.push_back(device);
      } else {
        result.left_out.push_back(std::move(reason));
      }
    }
    return result;
  }

  /// Empty if there are some.
  [[nodiscard]] std::string why_none() const { return devices.empty() ? reasons() : ""; }

  [[nodiscard]] std::string reasons() const {
    std::string all;
    for (const std::string& reason : left_out) all += (all.empty() ? "" : "; ") + reason;
    return all;
  }
};

inline GpuList visible_gpus() {
  int count = 0;  // Without a driver, the call leaves it unwritten.
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver || result == cudaErrorStubLibrary) {
    return {
        {},
        {message("there is no NVIDIA driver, or it is too old for CUDA ", CUDART_VERSION / 1000)}};
  }
  if (result != cudaSuccess && result != cudaErrorNoDevice)
    return {{}, {cudaGetErrorString(result)}};
  if (count == 0) return {{}, {"no GPU is visible"}};
  std::vector<int> devices(static_cast<std::size_t>(count));
  std::iota(devices.begin(), devices.end(), 0);
  return {devices};
}

/// As in sm_90.
inline int architecture_of(int device) {
  return 10 * attribute_of(device, cudaDevAttrComputeCapabilityMajor) +
         attribute_of(device, cudaDevAttrComputeCapabilityMinor);
}

inline std::string why_too_old(int device) {
  const int architecture = architecture_of(device);
  if (architecture >= 75) return {};
  return message("GPU ", device, " is sm_", architecture, ", and costate needs sm_75 or later");
}

/// Loads a kernel on the current device, as its first launch would.
inline cudaFuncAttributes load_kernel(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load the kernels");
  return attributes;
}

/// An empty kernel, compiled as the program's others are. A file that has kernels sets it before
/// `main`, since a file that makes Gpus need not be compiled by nvcc.
inline const void*& empty_kernel() noexcept {
  static const void* kernel = nullptr;
  return kernel;
}

/// The newest architecture whose instructions the kernels can use on a GPU.
inline int usable_architecture(int device) {
  if (empty_kernel() == nullptr) return architecture_of(device);
  const OnDevice on(device);
  return load_kernel(empty_kernel()).ptxVersion;
}

/// Unlike `why_too_old`, this makes a context on the device.
inline std::string why_kernels_fail(int device) {
  try {
    const OnDevice on(device);
    if (empty_kernel() != nullptr) load_kernel(empty_kernel());
    return {};
  } catch (const DeviceError& error) {
    std::string reason =
        message("on GPU ", device, ", which is sm_", architecture_of(device), ", ", error.what());
    reason.pop_back();
    return reason;
  }
}

}  // namespace costate::detail
