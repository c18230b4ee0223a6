// The runtime's devices, their properties, and errors.

#include <dlfcn.h>
#include <utility>

#include "api/runtime.hpp"

using namespace gpusim;

namespace {

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

bool exists(int device) { return device >= 0 && device < settings().devices; }

/// Those of an A100, but with few multiprocessors, which keeps libraries' grids small.
cudaDeviceProp properties(int device) {
  cudaDeviceProp p{};
  std::string("gpusim").copy(p.name, sizeof p.name - 1);
  p.uuid.bytes[0] = static_cast<char>(device + 1);
  p.pciBusID = device;
  p.major = architecture_of(device) / 10;
  p.minor = architecture_of(device) % 10;
  p.totalGlobalMem = Memory::device_bytes;
  p.totalConstMem = 64 << 10;
  p.multiProcessorCount = 4;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7FFFFFFF;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = registers_of_multiprocessor;
  p.sharedMemPerBlock = default_shared_limit;
  p.sharedMemPerBlockOptin = opt_in_shared_limit(device);
  p.reservedSharedMemPerBlock = 1024;
  p.sharedMemPerMultiprocessor = opt_in_shared_limit(device) + p.reservedSharedMemPerBlock;
  p.l2CacheSize = 40 << 20;
  p.unifiedAddressing = p.canMapHostMemory = p.memoryPoolsSupported = p.concurrentKernels = 1;
  return p;
}

int attribute(const cudaDeviceProp& p, cudaDeviceAttr which) {
  const std::map<cudaDeviceAttr, int> values{
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, p.reservedSharedMemPerBlock},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
      {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
      {cudaDevAttrKernelExecTimeout, settings().watchdog ? 1 : 0},
      {cudaDevAttrCooperativeLaunch, p.cooperativeLaunch},
      {cudaDevAttrPageableMemoryAccess, p.pageableMemoryAccess}};
  if (!values.contains(which)) unsupported("device attribute ", which);
  return values.at(which);
}

std::pair<const char*, const char*> describe(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue:
      return {"cudaErrorInvalidValue", "invalid argument"};
    case cudaErrorMemoryAllocation:
      return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInvalidDevice:
      return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case cudaErrorDevicesUnavailable:
      return {"cudaErrorDevicesUnavailable", "CUDA-capable device(s) is/are busy or unavailable"};
    case cudaErrorNoKernelImageForDevice:
      return {"cudaErrorNoKernelImageForDevice",
              "no kernel image is available for execution on the device"};
    case cudaErrorNotReady:
      return {"cudaErrorNotReady", "device not ready"};
    case cudaErrorPeerAccessAlreadyEnabled:
      return {"cudaErrorPeerAccessAlreadyEnabled", "peer access is already enabled"};
    case cudaErrorPeerAccessNotEnabled:
      return {"cudaErrorPeerAccessNotEnabled", "peer access has not been enabled"};
    default:
      return {"unrecognized error code", "unrecognized error code"};
  }
}

}  // namespace

cudaError_t gpusim::failed(cudaError_t error) { return last_error() = error; }

cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error(); }
const char* cudaGetErrorName(cudaError_t error) { return describe(error).first; }
const char* cudaGetErrorString(cudaError_t error) { return describe(error).second; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = settings().devices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!exists(device)) return failed(cudaErrorInvalidDevice);
  if (device == settings().busy_device) return failed(cudaErrorDevicesUnavailable);
  const ApiCall call;
  current_device() = device;
  the<Counts>().on(device).has_context = true;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) unsupported("the driver's ", name);
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int device) {
  if (!exists(device)) return failed(cudaErrorInvalidDevice);
  *result = properties(device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  if (!exists(device)) return failed(cudaErrorInvalidDevice);
  *value = attribute(properties(device), which);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const ApiCall call;
  the<Streams>().check_blocking_call("cudaDeviceSynchronize");
  the<Streams>().synchronise_device(current_device());
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  cudaDeviceSynchronize();
  const ApiCall call;
  the<Memory>().release_all(current_device());
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  if (!exists(device) || !exists(peer)) return failed(cudaErrorInvalidDevice);
  *can = device != peer ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  const ApiCall call;
  if (!exists(peer) || peer == current_device()) return failed(cudaErrorInvalidDevice);
  return the<Memory>().peers.emplace(current_device(), peer).second
             ? cudaSuccess
             : failed(cudaErrorPeerAccessAlreadyEnabled);
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  const ApiCall call;
  the<Streams>().synchronise_device(current_device());
  return the<Memory>().peers.erase({current_device(), peer}) > 0
             ? cudaSuccess
             : failed(cudaErrorPeerAccessNotEnabled);
}
