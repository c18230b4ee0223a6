// Faults inside a kernel.

#undef NDEBUG
#include <cassert>

#include "cases.hpp"

namespace cases {
namespace {

__global__ void copy_at(const int* from, int* to, int index) { to[threadIdx.x] = from[index]; }
__global__ void load_quad(const int* from, int* to) {
  const int4 quad = *reinterpret_cast<const int4*>(from);
  *to = quad.x + quad.y + quad.z + quad.w;
}

enum class Sync : char { none, warp, block };

__device__ void synchronise(Sync how) {
  if (how == Sync::warp) __syncwarp();
  if (how == Sync::block) __syncthreads();
}

/// Each thread writes its word, reads a partner's, and writes its own again.
__global__ void exchange(int* global, bool in_shared, unsigned partner, Sync first, Sync second) {
  __shared__ int shared[64];
  int* const words = in_shared ? shared : global + 64;
  words[threadIdx.x] = 0;
  __syncthreads();
  words[threadIdx.x] = 1;
  synchronise(first);
  global[threadIdx.x] = words[threadIdx.x ^ partner];
  synchronise(second);
  words[threadIdx.x] = 2;
}

__global__ void read_shared(int* out, int written, int index) {
  __shared__ int words[8];
  for (int i = 0; i < written; ++i) words[i] = i;
  *out = words[index];
}

__global__ void read_local(int* out, int index) {
  int words[8];
  for (int i = 0; i < 8; ++i) words[(i + *out) % 8] = i;
  *out = words[index];
}

__global__ void count(int* total, bool atomic) {
  if (atomic) {
    atomicAdd(total, 1);
  } else {
    ++*total;
  }
}

__global__ void count_by_swapping(int* total) {
  for (int guess = *total, seen = 0; (seen = atomicCAS(total, guess, guess + 1)) != guess;)
    guess = seen;
}

/// Every block reads a word that the last one may then overwrite. An atomic alone orders nothing.
__global__ void overwrite(int* words, bool fence) {
  words[2 + blockIdx.x] = words[0];
  if (fence) __threadfence();
  if (atomicAdd(words + 1, 1) == static_cast<int>(gridDim.x) - 1) words[0] = 1;
}

__global__ void swap_halves(int* out, bool together) {
  __shared__ int words[32];
  words[threadIdx.x] = 1;
  __syncwarp(together ? ~0U : 0xFFFFU << (threadIdx.x & 16));
  out[threadIdx.x] = words[threadIdx.x ^ 16];
}

__global__ void write_bytes(char* bytes, unsigned stride) {
  bytes[blockIdx.x * stride] = static_cast<char>(blockIdx.x);
}

/// The last block to finish adds up what the others left.
__global__ void last_block_sums(int* parts, unsigned* finished, bool fence) {
  parts[blockIdx.x] = static_cast<int>(blockIdx.x);
  if (fence) __threadfence();
  if (atomicAdd(finished, 1) != gridDim.x - 1) return;
  for (unsigned i = 0; i < gridDim.x; ++i) parts[gridDim.x] += parts[i];
}

__global__ void meet(int* out, unsigned barrier_lanes, unsigned mask) {
  if (threadIdx.x < barrier_lanes) {
    __syncthreads();
  } else {
    out[threadIdx.x] = __shfl_sync(mask, 1, 31);
  }
}

__global__ void part_ways(int* out, unsigned first) {
  if (threadIdx.x < first) {
    out[threadIdx.x] = __syncthreads_count(1);
  } else {
    __syncthreads();
  }
}

__global__ void insist(bool holds, bool trap) {
  if (trap) __trap();
  assert(holds);
}

__global__ void signal_profiler(bool wanted) {
  if (wanted) asm volatile("pmevent 1;");
}

void run_exchange(bool in_shared, unsigned partner, Sync first, Sync second) {
  const Array<int> words(128);
  exchange<<<1, 64>>>(words.data(), in_shared, partner, first, second);
  expect(words.read()[63] == 1);
}

void out_of_bounds(bool faulty) {
  const Array<int> from(5);
  const Array<int> to(1);
  copy_at<<<1, 1>>>(from.data(), to.data(), faulty ? 5 : 4);
}
void before_bounds(bool faulty) {
  const Array<int> words(2);
  copy_at<<<1, 1>>>(words.data(), words.data(), faulty ? -1 : 1);
}
void shared_bounds(bool faulty) { read_shared<<<1, 1>>>(Array<int>(1).data(), 8, faulty ? 8 : 7); }
void local_bounds(bool faulty) { read_local<<<1, 1>>>(Array<int>(1).data(), faulty ? 99 : 7); }
void shared_unwritten(bool faulty) {
  read_shared<<<1, 1>>>(Array<int>(1).data(), faulty ? 7 : 8, 7);
}
void misaligned(bool faulty) {
  load_quad<<<1, 1>>>(Array<int>(8).data() + (faulty ? 2 : 4), Array<int>(1).data());
}

void host_pointer(bool faulty) {
  const int pageable = 0;
  int* pinned = nullptr;
  ok(cudaMallocHost(&pinned, sizeof(int)));
  *pinned = 7;
  const Array<int> to(1);
  copy_at<<<1, 1>>>(faulty ? &pageable : pinned, to.data(), 0);
  expect(to.read()[0] == 7);
  ok(cudaFreeHost(pinned));
}

void peer_direction(bool faulty) {
  const Array<int> on_first(1);
  if (faulty) ok(cudaDeviceEnablePeerAccess(1, 0));
  ok(cudaSetDevice(1));
  if (!faulty) ok(cudaDeviceEnablePeerAccess(0, 0));
  copy_at<<<1, 1>>>(on_first.data(), Array<int>(1).data(), 0);
}

void unwritten_through_copy(bool faulty) {
  int* half = nullptr;
  const Array<int> copy(2);
  ok(cudaMalloc(&half, 8));
  ok(cudaMemset(half, 0, 4));
  ok(cudaMemcpy(copy.data(), half, 8, cudaMemcpyDeviceToDevice));
  copy_at<<<1, 1>>>(copy.data(), half, faulty ? 1 : 0);
  ok(cudaFree(half));
}

void block_race(bool faulty) {
  const Array<int> total(1);
  count<<<3, 1>>>(total.data(), !faulty);
  count_by_swapping<<<2, 64>>>(total.data());
  expect(total.read()[0] == 3 + 128);
}

void block_fence(bool faulty) {
  const Array<int> parts(5);
  last_block_sums<<<4, 1>>>(parts.data(), Array<unsigned>(1).data(), !faulty);
  expect(parts.read()[4] == 6);
}

}  // namespace

Cases kernel_faults() {
  return {
      {"out_of_bounds", out_of_bounds},
      {"before_bounds", before_bounds},
      {"shared_bounds", shared_bounds},
      {"local_bounds", local_bounds},
      {"shared_unwritten", shared_unwritten},
      {"misaligned", misaligned},
      {"host_pointer", host_pointer},
      {"peer_direction", peer_direction},
      {"unwritten_through_copy", unwritten_through_copy},
      {"block_race", block_race},
      {"block_fence", block_fence},
      {"block_overwrite", [](bool faulty) { overwrite<<<2, 1>>>(Array<int>(4).data(), !faulty); }},
      {"shared_half_warps",
       [](bool faulty) { swap_halves<<<1, 32>>>(Array<int>(32).data(), !faulty); }},
      {"block_bytes",
       [](bool faulty) { write_bytes<<<4, 1>>>(Array<char>(4).data(), faulty ? 0 : 1); }},
      {"shared_read_early",
       [](bool faulty) { run_exchange(true, 32, faulty ? Sync::warp : Sync::block, Sync::block); }},
      {"shared_write_early",
       [](bool faulty) { run_exchange(true, 32, Sync::block, faulty ? Sync::warp : Sync::block); }},
      {"shared_within_warp",
       [](bool faulty) { run_exchange(true, 1, faulty ? Sync::none : Sync::warp, Sync::warp); }},
      {"global_within_block",
       [](bool faulty) {
         run_exchange(false, 32, faulty ? Sync::none : Sync::block, Sync::block);
       }},
      {"warp_deadlock",
       [](bool faulty) { meet<<<1, 32>>>(Array<int>(32).data(), 16, faulty ? ~0U : 0xFFFF0000); }},
      {"own_mask",
       [](bool faulty) { meet<<<1, 32>>>(Array<int>(32).data(), 0, faulty ? 0xFFFF0000 : ~0U); }},
      {"divergent_barrier",
       [](bool faulty) { part_ways<<<1, 64>>>(Array<int>(64).data(), faulty ? 32 : 64); }},
      {"assertion", [](bool faulty) { insist<<<1, 1>>>(!faulty, false); }},
      {"trap", [](bool faulty) { insist<<<1, 1>>>(true, faulty); }},
      {"unknown_instruction", [](bool faulty) { signal_profiler<<<1, 1>>>(faulty); }}};
}

}  // namespace cases
