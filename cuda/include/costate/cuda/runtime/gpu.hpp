#pragma once

// One GPU, and the memory that it keeps between calls.

#include <costate/cuda/config.hpp>
#include <costate/cuda/layered/tile_stream.hpp>
#include <costate/cuda/runtime/device_sums.hpp>

#include <deque>
#include <vector>

namespace costate::detail {

/// Lays out a `Layout(arena, arguments...)` in `buffer`.
template <class Layout, class... Arguments>
Layout place_in(Buffer& buffer, const Arguments&... arguments) {
  Arena counting = Arena::measuring(0);
  static_cast<void>(Layout(counting, arguments...));
  buffer.reserve(counting.used().main, purpose::model);
  Arena arena(buffer.get(), 0);
  return Layout(arena, arguments...);
}

struct Gpu {
  struct Download {
    void* to;
    const void* from;
    std::size_t bytes;
  };

  int device;
  cudaDeviceProp properties = properties_of(device);
  /// It drives a display, and ends a kernel that runs for seconds.
  bool has_watchdog = attribute_of(device, cudaDevAttrKernelExecTimeout) != 0;
  Stream stream = make_stream(device);
  Event ordering = make_event(device);
  Event computed = make_event(device, cudaEventDefault);  // Its tiles are done.
  Event joined = make_event(device, cudaEventDefault);    // So is the sum over all GPUs.
  Buffer workspace{device};
  Buffer accumulators{device};
  Buffer sums{device};
  PinnedBuffer verdict{device, sizeof(Verdict)};
  std::vector<Buffer> row_buffers;
  std::vector<Download> downloads;
  std::deque<TileStream> tile_streams;
  // For lock-step: the tiles' numbers, and an event before and after each recent all-reduce.
  Buffer posted{device};
  std::vector<Event> marks;
  std::vector<const void*> checks_passed;

  explicit Gpu(int number) : device(number) {}

  /// Waits for all its work, whatever has gone wrong, so that nothing is in use any longer.
  void drain() const noexcept {
    if (collective_is_stuck()) return;
    for (const TileStream& other : tile_streams)
      static_cast<void>(cudaStreamSynchronize(other.queue.stream()));
    static_cast<void>(cudaStreamSynchronize(stream.get()));
  }

  static cudaDeviceProp properties_of(int device) {
    cudaDeviceProp result{};
    check(cudaGetDeviceProperties(&result, device), "describe a GPU");
    return result;
  }
};

/// The one of `choices` that belongs to a process among several.
inline int gpu_of_rank(const ProcessGroup::Place& place, const GpuList& list, bool named) {
  const std::vector<int>& choices = list.devices;
  if (place.gpu >= 0) {
    require(!named || choices == std::vector{place.gpu},
            "Gpus: this rank's NCCL communicator is on GPU ", place.gpu, ", but GPU ",
            choices.back(), " was asked for.");
    return place.gpu;
  }
  // A launcher may have bound each process to a GPU of its own already.
  const int index = choices.size() + list.left_out.size() == 1 ? 0 : place.rank_in_node;
  require(index < std::ssize(choices), "Gpus: this is process ", index + 1,
          " on its machine, which has only ", choices.size(), " GPUs for it",
          list.left_out.empty() ? "" : ", because " + list.reasons(), ". Start one process a GPU.");
  return choices[static_cast<std::size_t>(index)];
}

/// The GPUs that `config` gives this process, if any. One that it names must work; others are left
/// out.
inline GpuList choose_gpus(const cuda::GpuConfig& config, bool several_allowed) {
  const bool named = !config.devices.empty();
  GpuList list = visible_gpus();
  if (list.devices.empty()) return list;
  const auto visible = std::ssize(list.devices);
  for (const int device : config.devices) {
    require(device >= 0 && device < visible, "Gpus: there is no GPU ", device, "; ", visible,
            visible == 1 ? " is" : " are", " visible.");
    require(std::ranges::count(config.devices, device) == 1, "Gpus: GPU ", device,
            " is listed twice.");
  }
  if (named) list.devices = config.devices;
  list = list.without(why_too_old);
  // A rank must not touch the GPUs of the others, so it chooses before it tries any.
  const ProcessGroup* const group = group_of(config.processes);
  if (group != nullptr && !list.devices.empty())
    list.devices = {gpu_of_rank(group->place(), list, named)};

  bool found = false;
  list = list.without([&](int device) {
    if (found && !several_allowed)
      return message("GPU ", device, " would be a second one, but this was built without NCCL");
    std::string reason = why_kernels_fail(device);
    found = found || reason.empty();
    return reason;
  });
  if (named && !list.left_out.empty()) throw DeviceError("Gpus: " + list.reasons() + ".");
  return list;
}

}  // namespace costate::detail
