#pragma once

// The shared memory of a persistent kernel's block.

#include <costate/cuda/runtime/block_sums.cuh>

namespace costate::detail {

inline __device__ std::byte* shared_memory() {
  // NOLINTNEXTLINE(*-redundant-declaration, *-non-const-global-variables): as CUDA spells it
  extern __shared__ __align__(64) std::byte memory[];
  return memory;
}

/// The block's one object of this type. No constructor runs, since shared memory cannot have one.
template <class Object>
__device__ Object& shared_object() {
  __shared__ __align__(alignof(Object)) std::byte bytes[sizeof(Object)];
  return *reinterpret_cast<Object*>(bytes);
}

template <class T>
__device__ T* shared_at(int byte) {
  return reinterpret_cast<T*>(shared_memory() + byte);
}

/// The whole block clears its first bytes, a multiple of 16.
inline __device__ void clear_shared_memory(int bytes) {
  for (int byte = 16 * thread_index(); byte < bytes; byte += 16 * block_size())
    *shared_at<Vector4<float>>(byte) = 0;
  __syncthreads();
}

/// What the block's team knows. A team with members would take registers at every level of calls.
struct BlockFacts {
  int lanes;
  int table_at;
  int squares_at;      // 0 unless tensor cores are used.
  const void* values;  // A matrix is known by its place in these.
};

inline __device__ BlockFacts& block_facts() { return shared_object<BlockFacts>(); }

}  // namespace costate::detail
