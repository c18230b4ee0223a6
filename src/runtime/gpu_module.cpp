// The program's GPU half. It alone links CUDA's libraries.

#include <costate/nn/layer_kinds.hpp>
#include <costate/version.hpp>

#include <array>

#include "runtime/backend_on.hpp"
#include "runtime/gpu_flows.hpp"

namespace costate::program {
namespace {

std::string why_none() { return cuda::availability().why_none; }

std::string why_none_works(const Processes& processes) {
  return detail::choose_gpus({.processes = processes}, /*several_allowed=*/false).why_none();
}

std::string list_gpus() {
  std::string lines;
  for (const int device : detail::visible_gpus().devices) {
    const cudaDeviceProp gpu = detail::Gpu::properties_of(device);
    lines += detail::message("cuda:", device, "  ", gpu.name, ", sm_", gpu.major, gpu.minor, ", ",
                             gpu.multiProcessorCount, " multiprocessors, ",
                             gpu.totalGlobalMem >> 20, " MiB",
                             detail::why_too_old(device).empty() ? "" : ", too old to use", "\n");
  }
  return lines;
}

Backend backend_on_gpus(const std::vector<int>& numbers, const DeviceRequest& request,
                        const Processes& processes) {
  const auto kernels = detail::parse_name<cuda::Kernels>(
      request.kernels, std::array{"automatic", "fused", "layered"}, "a kind of kernels");
  const cuda::Gpus devices({numbers, processes, kernels, request.timeout, request.tf32});
  Backend backend = backend_on(devices);
  backend.kernels = [devices](const detail::Workload& workload) {
    return engine_of(devices).plan(workload).name();
  };
  for (const detail::Gpu& gpu : engine_of(devices).gpus()) backend.gpus.push_back(gpu.device);
  backend.gpus_left_out = devices.left_out();
  return backend;
}

}  // namespace

extern "C" const GpuModule costate_gpu_module{COSTATE_VERSION, why_none, why_none_works, list_gpus,
                                              backend_on_gpus};

}  // namespace costate::program
