#pragma once

// Rows in the caller's memory on a GPU, to be read or written.

#include <costate/cuda/runtime/runtime.hpp>
#include <costate/math.hpp>
#include <costate/sharding/arguments/rows.hpp>

namespace costate {
namespace detail {

inline void copy_rows_to_host(const RowStorage& from, void* to) {
  if (from.rows == 0) return;
  const OnDevice on(from.gpu);
  auto* const stream = static_cast<cudaStream_t>(from.stream);
  copy_async(to, from.data, from.bytes_of(from.rows), stream);
  check(cudaStreamSynchronize(stream), "copy rows to the host");
}

inline int gpu_holding(const char* operation, const void* values, cudaStream_t stream) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, values), "look up a pointer");
  require(attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged,
          operation,
          ": the pointer is not to a GPU's memory. Pass rows to be read from the host as an "
          "Eigen::Map.");
  if (stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread)
    return attributes.device;
  int stream_gpu = 0;
  check(cudaStreamGetDevice(stream, &stream_gpu), "look up a stream");
  require(stream_gpu == attributes.device, operation, ": the values are on GPU ", attributes.device,
          ", but the stream is on GPU ", stream_gpu, ".");
  return attributes.device;
}

template <Real T>
RowStorage rows_on_gpu(const char* operation, const T* values, Index count, Index columns,
                       cudaStream_t stream) {
  require(count >= 0 && columns > 0, operation, ": there cannot be ", count, " rows of ", columns,
          " columns.");
  return {values,         count,
          columns,        columns,
          sizeof(T) == 4, count == 0 ? -1 : gpu_holding(operation, values, stream),
          stream,         copy_rows_to_host};
}

inline Index whole_rows(const char* operation, std::size_t values, Index columns) {
  const auto size = static_cast<Index>(values);
  require(columns > 0 && size % columns == 0, operation, ": ", size,
          " values do not make whole rows of ", columns, " columns.");
  return size / columns;
}

template <class Candidate>
concept DeviceVector = requires(Candidate values) { values.data().get(); };

}  // namespace detail

namespace cuda {

/// `count` rows of `columns` values, one after another. They are read after the work that `stream`
/// has been given.
template <detail::Real T>
Rows rows(const T* values, Index count, Index columns, cudaStream_t stream = nullptr) {
  return detail::Access::make<Rows>(
      detail::rows_on_gpu("cuda::rows", values, count, columns, stream));
}

/// The rows of a `thrust::device_vector`.
Rows rows(const detail::DeviceVector auto& values, Index columns, cudaStream_t stream = nullptr) {
  return rows(values.data().get(), detail::whole_rows("cuda::rows", values.size(), columns),
              columns, stream);
}

/// Where a call writes rows. `{}` is nowhere.
class Output {
 public:
  Output() = default;

 private:
  friend detail::Access;

  explicit Output(const detail::RowStorage& storage) : costate_inner_(storage) {}

  detail::RowStorage costate_inner_;
};

/// Room for `count` rows of `columns` values. They are written after the work that `stream` has
/// been given, and before the call returns.
template <detail::Real T>
Output output(T* values, Index count, Index columns, cudaStream_t stream = nullptr) {
  return detail::Access::make<Output>(
      detail::rows_on_gpu("cuda::output", values, count, columns, stream));
}

/// All of a `thrust::device_vector`, which keeps its size.
Output output(detail::DeviceVector auto& values, Index columns, cudaStream_t stream = nullptr) {
  return output(values.data().get(), detail::whole_rows("cuda::output", values.size(), columns),
                columns, stream);
}

}  // namespace cuda
}  // namespace costate
