#pragma once

// Small CUDA programs, chosen by name: `gpusim_cases NAME [faulty]`.

#include <cuda_runtime.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <source_location>
#include <string>
#include <vector>

namespace cases {

/// `faulty` plants the fault that the case is about. Without it, the case is a correct program.
using Case = void (*)(bool faulty);
using Cases = std::map<std::string, Case>;

Cases kernel_faults();
Cases host_faults();
Cases collectives();
Cases instructions();
Cases libraries();

inline void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::printf("%s:%u: expectation failed\n", where.file_name(), where.line());
  static_cast<void>(std::fflush(stdout));
  std::_Exit(1);
}

template <class Status>
void ok(Status status, std::source_location where = std::source_location::current()) {
  expect(static_cast<int>(status) == 0, where);
}

/// An array on the current device, complete by the time it is constructed.
template <class T>
class Array {
 public:
  explicit Array(const std::vector<T>& values) : size_(values.size()) {
    ok(cudaMalloc(&data_, size_ * sizeof(T)));
    ok(cudaMemcpy(data_, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
    ok(cudaDeviceSynchronize());
  }
  explicit Array(std::size_t size) : Array(std::vector<T>(size)) {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { ok(cudaFree(data_)); }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    ok(cudaDeviceSynchronize());
    ok(cudaMemcpy(values.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  T* data_ = nullptr;
  std::size_t size_;
};

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  ok(cudaEventRecord(event, earlier));
  ok(cudaStreamWaitEvent(later, event));
  ok(cudaEventDestroy(event));
}

}  // namespace cases
