#pragma once

// What the files of the CUDA runtime's stand-in share. Definitions take their C linkage and their
// exact signatures from NVIDIA's header.

#include <cuda_runtime_api.h>

#include "machine/counts.hpp"
#include "machine/memory.hpp"
#include "machine/streams.hpp"

namespace gpusim {

inline constexpr std::size_t default_shared_limit = 48 << 10;
inline constexpr int registers_of_multiprocessor = 65536;

/// Records an error for cudaGetLastError, and returns it.
cudaError_t failed(cudaError_t error);

inline int architecture_of(int device) {
  return settings().architectures.at(static_cast<std::size_t>(device));
}

/// The shared memory that a block may opt in to.
inline std::size_t opt_in_shared_limit(int device) {
  const int architecture = architecture_of(device);
  if (architecture == 80) return 163 << 10;
  if (architecture == 90 || architecture == 100) return 227 << 10;
  return architecture < 80 ? 64 << 10 : 99 << 10;
}

inline Stream& stream_of(cudaStream_t handle) { return the<Streams>().resolve(handle); }

/// The stream of a kernel or an event, which must be on the given device.
inline Stream& own_stream(cudaStream_t handle, int device, const std::string& user) {
  Stream& stream = stream_of(handle);
  if (stream.device != device)
    fault("foreign stream", user, " belongs to device ", device, ", but its stream to device ",
          stream.device);
  return stream;
}

/// Objects behind the handles that a program holds. A handle is never issued twice.
template <class T>
class Handles {
 public:
  template <class Handle>
  static void issue(Handle* handle, T object) {
    auto& self = the<Handles>();
    *handle = static_cast<Handle>(pointer_to(++self.count_ << 4U));
    self.objects_[*handle] = std::make_shared<T>(std::move(object));
  }
  static std::shared_ptr<T> get(const void* handle) {
    const auto found = the<Handles>().objects_.find(handle);
    if (found == the<Handles>().objects_.end())
      fault("invalid handle", T::kind, " ", handle, " is destroyed, or was never created");
    return found->second;
  }
  static void destroy(const void* handle) {
    get(handle);
    the<Handles>().objects_.erase(handle);
  }

 private:
  Address count_ = 0;
  std::map<const void*, std::shared_ptr<T>> objects_;
};

/// The device address of a `__device__` or `__constant__` variable.
Address symbol_address(const void* symbol);

}  // namespace gpusim
