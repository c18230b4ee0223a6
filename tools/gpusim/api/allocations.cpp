// The runtime's allocations, copies and fills. Each call waits only as far as the runtime's
// "API synchronization behavior" promises that it does.

#include <utility>

#include "api/runtime.hpp"

using namespace gpusim;

namespace {

cudaError_t allocate(void** pointer, std::size_t bytes, Kind kind) {
  static int calls = 0;
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  the<Counts>().on(current_device()).has_context = true;
  ++the<Counts>().on(current_device()).allocations;
  const Region* const region = ++calls == settings().fail_allocation
                                   ? nullptr
                                   : the<Memory>().allocate(bytes, kind, current_device());
  if (region == nullptr) return failed(cudaErrorMemoryAllocation);
  *pointer = pointer_to(region->base);
  return cudaSuccess;
}

cudaError_t allocate_now(const char* name, void** pointer, std::size_t bytes, Kind kind) {
  const ApiCall call;
  the<Streams>().check_blocking_call(name);
  return allocate(pointer, bytes, kind);
}

cudaError_t free_now(const char* name, void* pointer, Kind kind) {
  const ApiCall call;
  if (pointer == nullptr) return cudaSuccess;
  the<Streams>().check_blocking_call(name);
  the<Streams>().synchronise_device(the<Memory>().owned(address_of(pointer), kind).device);
  the<Memory>().owned(address_of(pointer), kind).release();
  return cudaSuccess;
}

Region& reach(const void* pointer, std::size_t bytes) {
  return the<Memory>().reach(address_of(pointer), bytes, Memory::any_device);
}
bool is_pageable(const void* pointer) { return the<Memory>().find(address_of(pointer)) == nullptr; }
bool on_device(const void* pointer) { return the<Memory>().is_device_address(address_of(pointer)); }

void move_bytes(void* to, const void* from, std::size_t bytes) {
  if (is_pageable(to) && is_pageable(from)) {
    std::memcpy(to, from, bytes);
  } else if (is_pageable(to)) {
    reach(from, bytes).load(address_of(from), to, bytes);
  } else if (is_pageable(from)) {
    reach(to, bytes).store(address_of(to), from, bytes);
  } else {
    reach(to, bytes).copy_from(address_of(to), reach(from, bytes), address_of(from), bytes);
  }
}

cudaError_t copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                 cudaStream_t handle, bool synchronous) {
  if (bytes == 0) return cudaSuccess;
  const int actual =
      (on_device(from) ? 2 : 0) + (on_device(to) ? 1 : 0);  // As cudaMemcpyKind numbers them.
  if (to == nullptr || from == nullptr) fault("null pointer", "a copy from ", from, " to ", to);
  if (kind != cudaMemcpyDefault && kind != actual) {
    fault("wrong copy direction", "cudaMemcpyKind ", kind, " was given for a copy from ", from,
          " to ", to, ", which is of kind ", actual);
  }

  Stream& stream = stream_of(handle);
  // Pageable memory is read before the call returns, though the copy may not have landed.
  std::shared_ptr<std::string> staged;
  if (is_pageable(from) && !stream.capture) {
    if (synchronous) the<Streams>().synchronise(stream);
    staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  }
  Streams::submit(stream, Work{"a copy", [=, device = stream.device] {
                                 move_bytes(to, staged ? staged->data() : from, bytes);
                                 the<Counts>().on(device).bytes_copied += bytes;
                               }});
  const bool host_waits = !on_device(to) || (!on_device(from) && !staged);
  if (synchronous ? host_waits : is_pageable(to) && !stream.capture)
    the<Streams>().synchronise(stream);
  return cudaSuccess;
}

cudaError_t fill(void* to, int value, std::size_t bytes, cudaStream_t handle) {
  if (bytes == 0) return cudaSuccess;
  Streams::submit(stream_of(handle),
                  Work{"a memset", [=] {
                         Region& region = reach(to, bytes);
                         region.store(address_of(to),
                                      std::string(bytes, static_cast<char>(value)).data(), bytes);
                       }});
  return cudaSuccess;
}

Stream& uncaptured(cudaStream_t handle) {
  if (stream_of(handle).capture) unsupported("allocations inside a graph");
  return stream_of(handle);
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return allocate_now("cudaMalloc", pointer, bytes, Kind::device);
}
cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return allocate_now("cudaMallocHost", pointer, bytes, Kind::pinned);
}
cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return allocate_now("cudaHostAlloc", pointer, bytes, Kind::pinned);
}
cudaError_t cudaFree(void* pointer) { return free_now("cudaFree", pointer, Kind::device); }
cudaError_t cudaFreeHost(void* pointer) { return free_now("cudaFreeHost", pointer, Kind::pinned); }

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* pointer, unsigned /*flags*/) {
  const ApiCall call;
  if (is_pageable(pointer) || on_device(pointer)) return failed(cudaErrorInvalidValue);
  *device_pointer = pointer;
  return cudaSuccess;
}

// Both ends of a stream-ordered allocation count as writes, so a use outside that order is a race.
cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t handle) {
  const ApiCall call;
  Stream& stream = uncaptured(handle);
  const int caller_device = std::exchange(current_device(), stream.device);
  const cudaError_t error = allocate(pointer, bytes, Kind::device);
  current_device() = caller_device;
  if (*pointer != nullptr)
    Streams::submit(stream,
                    Work{"cudaMallocAsync", [start = *pointer] { reach(start, 0).claim(); }});
  return error;
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  const ApiCall call;
  if (pointer == nullptr) return cudaSuccess;
  Streams::submit(uncaptured(handle), Work{"cudaFreeAsync", [pointer] {
                                             Region& region = the<Memory>().owned(
                                                 address_of(pointer), Kind::device);
                                             region.claim();
                                             region.release();
                                           }});
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const ApiCall call;
  *total = Memory::device_bytes;
  *free = *total - the<Memory>().used(current_device());
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const ApiCall call;
  const Region* const region = the<Memory>().find(address_of(pointer));
  *attributes = {};
  attributes->device = cudaInvalidDeviceId;
  if (region == nullptr || region->freed()) return cudaSuccess;
  attributes->type = on_device(pointer) ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  attributes->device = region->device;
  attributes->devicePointer = pointer_to(address_of(pointer));
  attributes->hostPointer = on_device(pointer) ? nullptr : attributes->devicePointer;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const ApiCall call;
  return copy(to, from, bytes, kind, nullptr, true);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const ApiCall call;
  return copy(to, from, bytes, kind, stream, false);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                                std::size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

// It is ordered with the work of both devices.
cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           std::size_t bytes) {
  const ApiCall call;
  for (const int device : {to_device, from_device, current_device()})
    the<Streams>().synchronise_device(device);
  copy(to, from, bytes, cudaMemcpyDeviceToDevice, nullptr, true);
  the<Streams>().synchronise(stream_of(nullptr));
  return cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t bytes,
                               std::size_t offset, cudaMemcpyKind kind) {
  const ApiCall call;
  return copy(pointer_to(symbol_address(symbol) + offset), from, bytes, kind, nullptr, true);
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, std::size_t bytes,
                                    std::size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  const ApiCall call;
  return copy(pointer_to(symbol_address(symbol) + offset), from, bytes, kind, stream, false);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, std::size_t bytes,
                                 std::size_t offset, cudaMemcpyKind kind) {
  const ApiCall call;
  return copy(to, pointer_to(symbol_address(symbol) + offset), bytes, kind, nullptr, true);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  const ApiCall call;
  *pointer = pointer_to(symbol_address(symbol));
  return cudaSuccess;
}

cudaError_t cudaMemset(void* to, int value, std::size_t bytes) {
  const ApiCall call;
  fill(to, value, bytes, nullptr);
  if (!on_device(to)) the<Streams>().synchronise(stream_of(nullptr));
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  const ApiCall call;
  return fill(to, value, bytes, stream);
}
