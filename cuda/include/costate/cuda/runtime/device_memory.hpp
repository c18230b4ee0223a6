#pragma once

// How a job's arguments reach a task on a GPU. HostMemory describes the members.

#include <costate/cuda/runtime/gpu.hpp>
#include <costate/sharding/tiles/tiling.hpp>
#include <costate/sharding/tiles/views.hpp>

#include <cstring>
#include <span>
#include <vector>

namespace costate::detail {

/// Bytes that every GPU holds. They are uploaded only when they differ from the last ones, which
/// is found by comparing: no write can slip past that, however the caller makes it.
class Replicated {
 public:
  explicit Replicated(std::span<const Gpu> gpus) : gpus_(gpus), mirror_(gpus[0].device) {
    for (const Gpu& gpu : gpus) copies_.emplace_back(gpu.device);
  }

  void assign(std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    if (bytes.size() == size_ && std::memcmp(mirror(), bytes.data(), size_) == 0) return;
    size_ = 0;
    ++uploads_;
    mirror_.reserve(bytes.size(), purpose::model);
    std::memcpy(mirror(), bytes.data(), bytes.size());
    for (std::size_t i = 0; i < gpus_.size(); ++i) {
      const OnDevice on(gpus_[i].device);
      copies_[i].reserve(bytes.size(), purpose::model);
      copy_async(on_gpu(i), mirror(), bytes.size(), gpus_[i].stream.get());
    }
    size_ = bytes.size();
  }

  [[nodiscard]] std::uint64_t uploads() const { return uploads_; }

  /// For when every GPU has changed its copy in the same way.
  void fetch() const { copy_async(mirror(), on_gpu(0), size_, gpus_[0].stream.get()); }

  template <class T = std::byte>
  [[nodiscard]] T* on_gpu(std::size_t index) const {
    return copies_[index].get<T>();
  }
  template <class T = std::byte>
  [[nodiscard]] T* mirror() const {
    return mirror_.get<T>();
  }

 private:
  std::span<const Gpu> gpus_;
  PinnedBuffer mirror_;
  std::vector<Buffer> copies_;
  std::size_t size_ = 0;
  std::uint64_t uploads_ = 0;
};

/// Makes `gpu`'s stream wait until `rows` are ready.
inline void await_rows(std::span<const Gpu> gpus, const Gpu& gpu, const RowStorage& rows) {
  if (rows.gpu < 0) return;
  const auto holder = std::ranges::find(gpus, rows.gpu, &Gpu::device);
  if (holder == gpus.end()) {
    std::string used;
    for (const Gpu& each : gpus) used += message(used.empty() ? "" : ", ", each.device);
    throw UsageError(message("The rows are on GPU ", rows.gpu, ", but these Gpus use GPU ", used,
                             ". Copy the rows to one of those, or add theirs."));
  }
  order_after(gpu.stream.get(), static_cast<cudaStream_t>(rows.stream), holder->ordering);
}

class StreamTeam;

class DeviceMemory {
 public:
  using HostTeam = StreamTeam;

  /// `all` is the tiles of this process, and `own` the rows of GPU `index`. The first GPU must be
  /// bound first: that brings the replicas of all up to date.
  DeviceMemory(std::span<Gpu> gpus, std::size_t index, std::vector<Replicated>& replicas,
               const Tiling& all, RowShare own, int lanes)
      : gpus_(gpus),
        index_(index),
        replicas_(replicas),
        skipped_(own.first - all.share().first),
        own_(own),
        tile_rows_(all.tile_rows),
        lanes_(lanes) {
    gpu().downloads.clear();
  }

  [[nodiscard]] int tile_rows() const { return tile_rows_; }
  [[nodiscard]] int lanes() const { return lanes_; }
  [[nodiscard]] std::size_t replica() const { return index_; }

  template <class U>
  const U* replicate(std::span<const U> values) {
    if (replicas_.size() == replicas_used_) replicas_.emplace_back(gpus_);
    Replicated& slot = replicas_[replicas_used_++];
    if (index_ == 0) slot.assign(std::as_bytes(values));
    return slot.on_gpu<const U>(index_);
  }
  template <class U>
  Mirrored<U> describe(std::span<const U> values) {
    return {values.data(), replicate(values), static_cast<int>(values.size())};
  }

  template <class U>
  RowsView<const U> input(const Matrix<U>& rows) {
    return input_from<U>(*this, storage_of(rows));
  }

  AnyRowsView input(const RowStorage& rows) {
    await_rows(gpus_, gpu(), rows);
    const void* data = rows.row(skipped_);
    if (rows.gpu != gpu().device) {
      std::byte* const copy = next_buffer(rows.bytes_of(own_.count));
      copy_async(copy, data, rows.bytes_of(own_.count), gpu().stream.get());
      data = copy;
    }
    return {data, rows.stride, own_.first, rows.single};
  }

  template <class U>
  RowsView<U> output(U* rows, int columns) {
    const std::size_t bytes = sizeof(U) * static_cast<std::size_t>(own_.count * columns);
    std::byte* const buffer = next_buffer(bytes);
    if (bytes > 0) gpu().downloads.push_back({rows + skipped_ * columns, buffer, bytes});
    return {reinterpret_cast<U*>(buffer), columns, own_.first, columns};
  }

  template <class U>
  RowsView<U> output(const RowStorage& rows) {
    await_rows(gpus_, gpu(), rows);
    const auto columns = static_cast<int>(rows.columns);
    if (rows.gpu != gpu().device) return output(rows.writable<U>(), columns);
    return {rows.writable<U>() + skipped_ * columns, columns, own_.first, columns};
  }

 private:
  [[nodiscard]] Gpu& gpu() const { return gpus_[index_]; }

  std::byte* next_buffer(std::size_t bytes) {
    std::vector<Buffer>& buffers = gpu().row_buffers;
    if (buffers.size() == buffers_used_) buffers.emplace_back(gpu().device);
    Buffer& buffer = buffers[buffers_used_++];
    buffer.reserve(bytes, purpose::rows);
    return buffer.get();
  }

  std::span<Gpu> gpus_;
  std::size_t index_;
  std::vector<Replicated>& replicas_;
  Index skipped_;
  RowShare own_;
  int tile_rows_;
  int lanes_;
  std::size_t replicas_used_ = 0;
  std::size_t buffers_used_ = 0;
};

}  // namespace costate::detail
