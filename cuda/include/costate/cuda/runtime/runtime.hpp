#pragma once

// CUDA's resources, each of which remembers its device and releases itself there.

#include <costate/errors.hpp>

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <type_traits>

static_assert(CUDART_VERSION >= 12080, "costate needs CUDA 12.8 or later");

namespace costate::detail {

inline const char* remedy_for(cudaError_t error) {
  if (error == cudaErrorIllegalAddress) {
    return " Dynamics and losses are copied to each GPU, and must not point to the host's memory "
           "or another GPU's.";
  }
  if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion)
    return " Compile for this GPU, with nvcc's -arch, or for the program with CMake's "
           "COSTATE_GPU_CODE.";
  return "";
}

inline void check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the caller's next launch would seem to fail.
  throw DeviceError(message("CUDA could not ", action, ": ", cudaGetErrorString(result), ".",
                            remedy_for(result)));
}

/// Whether this process has a context on `device`. Only the driver can tell without making one.
inline bool has_context(int device) noexcept {
  using GetState = int (*)(int device, unsigned* flags, int* active);
  static const auto get_state = [] {
    void* function = nullptr;
    static_cast<void>(cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &function,
                                                       12000, cudaEnableDefault, nullptr));
    return reinterpret_cast<GetState>(function);
  }();
  unsigned flags = 0;
  int active = 0;
  return get_state != nullptr && get_state(device, &flags, &active) == 0 && active != 0;
}

/// Makes a device current, and puts the caller's back if it has a context. Selecting any other
/// would make one, which takes hundreds of MiB of a GPU that may be another process's.
class OnDevice {
 public:
  explicit OnDevice(int device) : OnDevice(device, std::nothrow) { check(result_, "select a GPU"); }
  OnDevice(int device, std::nothrow_t /*for destructors*/) noexcept
      : device_(device), before_(current_or(device)), result_(cudaSetDevice(device)) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (before_ != device_ && has_context(before_)) static_cast<void>(cudaSetDevice(before_));
  }

 private:
  static int current_or(int otherwise) noexcept {
    int device = 0;
    return cudaGetDevice(&device) == cudaSuccess ? device : otherwise;
  }

  int device_;
  int before_;
  cudaError_t result_;
};

/// Set once a collective could not be ended. Freeing anything would then wait for it for ever, and
/// that is true of the whole process.
inline std::atomic<bool>& collective_is_stuck() {
  static std::atomic<bool> stuck{false};
  return stuck;
}

template <auto Release>
struct ReleaseOn {
  int device = 0;

  template <class Handle>
  void operator()(Handle handle) const {
    if (collective_is_stuck()) return;
    const OnDevice on(device, std::nothrow);
    static_cast<void>(Release(handle));
  }
};

template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, ReleaseOn<Release>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

/// It does not wait for the legacy stream, so the caller's work there cannot stall it.
inline Stream make_stream(int device) {
  const OnDevice on(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, {device}};
}

inline Event make_event(int device, unsigned flags = cudaEventDisableTiming) {
  const OnDevice on(device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return {event, {device}};
}

inline int attribute_of(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "describe a GPU");
  return value;
}

inline void record(const Event& event, cudaStream_t stream) {
  const OnDevice on(event.get_deleter().device);
  check(cudaEventRecord(event.get(), stream), "record an event");
}

/// Makes `waiter` wait for what `stream` has been given so far. `event` is of `stream`'s device.
inline void order_after(cudaStream_t waiter, cudaStream_t stream, const Event& event) {
  record(event, stream);
  check(cudaStreamWaitEvent(waiter, event.get(), 0), "wait for an event");
}

inline void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy");
}

inline void clear_async(void* memory, std::size_t bytes, cudaStream_t stream) {
  if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream), "clear memory");
}

/// Whether a query found its work done.
inline bool is_done(cudaError_t query) {
  if (query == cudaErrorNotReady) return false;
  check(query, "finish its kernels");
  return true;
}

/// What some memory is for, and how to need less of it.
struct Purpose {
  const char* what;
  const char* remedy;
};

namespace purpose {
inline constexpr Purpose workspace{"the tiles in flight", "Lower memory_per_row or tile_rows."};
inline constexpr Purpose rows{"the rows of the batch", "Use a smaller batch, or more GPUs."};
inline constexpr Purpose data_set{"the data set", "Pass each batch to Trainer::step instead."};
inline constexpr Purpose model{"the model and its gradient", "Use fewer parameters, or float."};
inline constexpr Purpose fixed{"its bookkeeping", "Free some memory; no option needs less."};
}  // namespace purpose

/// Memory that grows to the largest request, and loses its contents when it does.
template <bool Pinned>
class GrowingMemory {
 public:
  explicit GrowingMemory(int device, std::size_t fixed_bytes = 0) : memory_(nullptr, {device}) {
    reserve(fixed_bytes, purpose::fixed);
  }

  /// True if it had to grow. Never call it while a collective is under way: that can deadlock.
  bool reserve(std::size_t bytes, Purpose purpose) {
    if (bytes <= capacity_) return false;
    const OnDevice on(device());
    capacity_ = 0;
    memory_.reset();
    void* memory = nullptr;
    const cudaError_t result =
        Pinned ? cudaHostAlloc(&memory, bytes, cudaHostAllocPortable) : cudaMalloc(&memory, bytes);
    if (result == cudaErrorMemoryAllocation) fail(bytes, purpose);
    check(result, "allocate memory");
    memory_.reset(memory);
    capacity_ = bytes;
    return true;
  }

  template <class T = std::byte>
  [[nodiscard]] T* get() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  [[nodiscard]] int device() const { return memory_.get_deleter().device; }

  static std::string size_text(std::size_t bytes) {
    return bytes < (1 << 20) ? message(bytes, " bytes") : message(bytes >> 20, " MiB");
  }

  [[noreturn]] void fail(std::size_t bytes, Purpose purpose) const {
    static_cast<void>(cudaGetLastError());
    std::size_t free = 0;
    std::size_t total = 0;
    const bool known = !Pinned && cudaMemGetInfo(&free, &total) == cudaSuccess;
    throw DeviceError(message("GPU ", device(), " is out of ", Pinned ? "pinned host " : "",
                              "memory: it needs ", size_text(bytes), " for ", purpose.what,
                              known ? message(", and has ", size_text(free), " free") : "", ". ",
                              purpose.remedy));
  }

  std::conditional_t<Pinned, Owned<void*, cudaFreeHost>, Owned<void*, cudaFree>> memory_;
  std::size_t capacity_ = 0;
};

using Buffer = GrowingMemory<false>;
using PinnedBuffer = GrowingMemory<true>;

}  // namespace costate::detail
