#pragma once

// Passing rows that are on a GPU already.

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

inline int gpu_holding(const void* values, cudaStream_t stream) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, values), "look up a pointer");
  require(attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged,
          "cuda::rows: the pointer is not to a GPU's memory. Pass the host's as an Eigen::Map.");
  if (stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread)
    return attributes.device;
  int stream_gpu = 0;
  check(cudaStreamGetDevice(stream, &stream_gpu), "look up a stream");
  require(stream_gpu == attributes.device, "cuda::rows: the values are on GPU ", attributes.device,
          ", but the stream is on GPU ", stream_gpu, ".");
  return attributes.device;
}

}  // namespace detail

namespace cuda {

/// `count` rows of `columns` values, one after another. They are read after the work that `stream`
/// has been given, and no longer once the call has returned.
template <detail::Real T>
Rows rows(const T* values, Index count, Index columns, cudaStream_t stream = nullptr) {
  detail::require(count >= 0 && columns > 0, "cuda::rows: there cannot be ", count, " rows of ",
                  columns, " columns.");
  return detail::Access::make<Rows>(detail::RowStorage{
      values, count, columns, columns, sizeof(T) == 4,
      count == 0 ? -1 : detail::gpu_holding(values, stream), stream, detail::copy_rows_to_host});
}

/// The rows of a `thrust::device_vector`.
template <class DeviceVector>
  requires requires(const DeviceVector values) { values.data().get(); }
Rows rows(const DeviceVector& values, Index columns, cudaStream_t stream = nullptr) {
  const auto size = static_cast<Index>(values.size());
  detail::require(columns > 0 && size % columns == 0, "cuda::rows: ", size,
                  " values do not make whole rows of ", columns, " columns.");
  return rows(values.data().get(), size / columns, columns, stream);
}

}  // namespace cuda
}  // namespace costate
