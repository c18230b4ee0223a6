// Faults in the host's use of memory, streams, launches and graphs.

#include <cublas_v2.h>

#include "cases.hpp"

namespace cases {
namespace {

__global__ void set(int* to, int value) { *to = value; }
__global__ void add(const int* from, int* to) { *to += *from; }
__global__ void __launch_bounds__(64) bounded() {}

__global__ void use_shared(int* out) {
  __shared__ int fixed[1024];
  extern __shared__ int dynamic[];  // NOLINT(*-avoid-non-const-global-variables)
  fixed[*out] = dynamic[*out] = 1;
  *out = fixed[0] + dynamic[0];
}

void host_dereference(bool faulty) {
  const Array<int> word(1);
  expect((faulty ? *word.data() : word.read()[0]) == 0);
}

void use_after_free(bool faulty) {
  int* word = nullptr;
  ok(cudaMalloc(&word, sizeof(int)));
  if (faulty) ok(cudaFree(word));
  set<<<1, 1>>>(word, 1);
  if (!faulty) ok(cudaFree(word));
}

void pinned_after_free(bool faulty) {
  int* word = nullptr;
  ok(cudaMallocHost(&word, sizeof(int)));
  if (faulty) ok(cudaFreeHost(word));
  *static_cast<volatile int*>(word) = 1;
  ok(cudaFreeHost(word));
}

void free_twice(bool faulty) {
  const Array<int> word(1);
  ok(cudaFree(faulty ? word.data() : nullptr));
}

void free_middle(bool faulty) {
  const Array<int> words(2);
  ok(cudaFree(faulty ? words.data() + 1 : nullptr));
}

void leak(bool faulty) {
  void* memory = nullptr;
  ok(cudaMalloc(&memory, 24));
  if (!faulty) ok(cudaDeviceReset());
}

void copy_direction(bool faulty) {
  int value = 0;
  ok(cudaMemcpy(&value, Array<int>(1).data(), sizeof value,
                faulty ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost));
}

void copy_overlap(bool faulty) {
  const Array<int> words(4);
  ok(cudaMemcpy(words.data() + (faulty ? 1 : 2), words.data(), 8, cudaMemcpyDeviceToDevice));
}

void dead_stream(bool faulty) {
  cudaStream_t stream = new_stream();
  if (faulty) ok(cudaStreamDestroy(stream));
  bounded<<<1, 1, 0, stream>>>();
}

void foreign_event(bool faulty) {
  cudaStream_t stream = new_stream();
  ok(cudaSetDevice(faulty ? 1 : 0));
  order(stream, new_stream());
}

void foreign_stream(bool faulty) {
  cudaStream_t stream = new_stream();
  ok(cudaSetDevice(faulty ? 1 : 0));
  bounded<<<1, 1, 0, stream>>>();
}

/// The writer waits for the second reader, and for the first only if the program is right.
void write_after_reads(bool faulty) {
  const Array<int> words(3);
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  add<<<1, 1, 0, first>>>(words.data(), words.data() + 1);
  add<<<1, 1, 0, second>>>(words.data(), words.data() + 2);
  if (!faulty) order(first, second);
  set<<<1, 1, 0, second>>>(words.data(), 1);
}

void unfinished_memset(bool faulty) {
  const Array<int> word(1);
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, faulty ? cudaStreamNonBlocking : cudaStreamDefault));
  ok(cudaMemset(word.data(), 0, sizeof(int)));
  set<<<1, 1, 0, stream>>>(word.data(), 1);
}

void early_async_free(bool faulty) {
  cudaStream_t owner = new_stream();
  cudaStream_t user = new_stream();
  int* word = nullptr;
  ok(cudaMallocAsync(&word, sizeof(int), owner));
  order(owner, user);
  set<<<1, 1, 0, user>>>(word, 1);
  if (!faulty) order(user, owner);
  ok(cudaFreeAsync(word, owner));
  ok(cudaStreamSynchronize(user));
}

/// The host reads a pinned result. Faulty, it does not wait, and must find the old value.
void stale_pinned(bool faulty) {
  int* word = nullptr;
  ok(cudaMallocHost(&word, sizeof(int)));
  *word = 0;
  cudaEvent_t done = nullptr;
  ok(cudaEventCreate(&done));
  set<<<1, 1>>>(word, 1);
  ok(cudaEventRecord(done));
  while (cudaEventQuery(done) == cudaErrorNotReady && !faulty) {
  }
  expect(*word == 1);
  ok(cudaFreeHost(word));
}

void shared_opt_in(bool faulty) {
  constexpr int bytes = 45 << 10;  // Over 48 KiB only with the static 4.
  ok(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  ok(cudaSetDevice(faulty ? 1 : 0));
  use_shared<<<1, 1, bytes>>>(Array<int>(1).data());
}

enum class Slip : char { none, unjoined, synchronises, allocates, unordered };

/// Captures words[2] += words[0] and words[1] = 5 side by side, then words[2] += words[1].
void capture(Slip slip) {
  const Array<int> words(std::vector<int>{1, 0, 0});
  cudaStream_t trunk = new_stream();
  cudaStream_t branch = new_stream();
  ok(cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal));
  order(trunk, branch);
  add<<<1, 1, 0, trunk>>>(words.data(), words.data() + 2);
  set<<<1, 1, 0, branch>>>(words.data() + 1, 5);
  if (slip == Slip::synchronises) ok(cudaStreamSynchronize(branch));
  if (slip == Slip::allocates) const Array<int> another(1);
  if (slip != Slip::unjoined && slip != Slip::unordered) order(branch, trunk);
  add<<<1, 1, 0, trunk>>>(words.data() + 1, words.data() + 2);
  if (slip == Slip::unordered) order(branch, trunk);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamEndCapture(trunk, &graph));
  ok(cudaGraphInstantiate(&executable, graph));
  expect(words.read()[2] == 0);
  for (int launch = 0; launch < 3; ++launch)
    ok(cudaGraphLaunch(executable, launch == 1 ? branch : trunk));
  expect(words.read()[2] == 18);
  ok(cudaGraphExecDestroy(executable));
  ok(cudaGraphDestroy(graph));
}

void product(int leading_dimension, int device, bool ordered) {
  const Array<float> a(4);
  const Array<float> c(4);
  cublasHandle_t blas = nullptr;
  cudaStream_t stream = new_stream();
  cudaStream_t other = new_stream();
  ok(cublasCreate(&blas));
  ok(cublasSetStream(blas, stream));
  ok(cudaMemsetAsync(a.data(), 0, 16, ordered ? stream : other));
  ok(cudaSetDevice(device));
  const float one = 1;
  ok(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a.data(), leading_dimension,
                 a.data(), 2, &one, c.data(), 2));
  ok(cublasDestroy(blas));
}

void second_allocation_fails(bool /*faulty*/) {
  const Array<int> first(1);
  void* second = nullptr;
  expect(cudaMalloc(&second, 4) == cudaErrorMemoryAllocation);
  expect(cudaGetLastError() == cudaErrorMemoryAllocation);
  const Array<int> third(1);
}

}  // namespace

Cases host_faults() {
  return {
      {"host_dereference", host_dereference},
      {"use_after_free", use_after_free},
      {"pinned_after_free", pinned_after_free},
      {"free_twice", free_twice},
      {"free_middle", free_middle},
      {"leak", leak},
      {"copy_direction", copy_direction},
      {"copy_overlap", copy_overlap},
      {"dead_stream", dead_stream},
      {"foreign_event", foreign_event},
      {"foreign_stream", foreign_stream},
      {"write_after_reads", write_after_reads},
      {"unfinished_memset", unfinished_memset},
      {"early_async_free", early_async_free},
      {"stale_pinned", stale_pinned},
      {"shared_opt_in", shared_opt_in},
      {"second_allocation_fails", second_allocation_fails},
      {"launch_bounds", [](bool faulty) { bounded<<<1, faulty ? 65 : 64>>>(); }},
      {"grid_limit", [](bool faulty) { bounded<<<dim3(1, faulty ? 65536 : 65535), 1>>>(); }},
      {"empty_grid", [](bool faulty) { bounded<<<faulty ? 0 : 1, 1>>>(); }},
      {"capture_unjoined", [](bool faulty) { capture(faulty ? Slip::unjoined : Slip::none); }},
      {"capture_synchronises",
       [](bool faulty) { capture(faulty ? Slip::synchronises : Slip::none); }},
      {"capture_allocates", [](bool faulty) { capture(faulty ? Slip::allocates : Slip::none); }},
      {"graph_race", [](bool faulty) { capture(faulty ? Slip::unordered : Slip::none); }},
      {"cublas_stride", [](bool faulty) { product(faulty ? 1 : 2, 0, true); }},
      {"cublas_device", [](bool faulty) { product(2, faulty ? 1 : 0, true); }},
      {"cublas_race", [](bool faulty) { product(2, 0, !faulty); }},
      {"unknown_entry_point", [](bool faulty) {
         ok(faulty ? cudaCtxResetPersistingL2Cache() : cudaDeviceSynchronize());
       }}};
}

}  // namespace cases
