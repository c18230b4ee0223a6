#pragma once

/// Marks a function that runs on the CPU and, when nvcc compiles it, on the GPU.
#ifdef __CUDACC__
#define COSTATE_HD __host__ __device__
#else
#define COSTATE_HD
#endif

// For the few functions whose vector arguments must stay in registers.
#define COSTATE_INLINE __attribute__((always_inline)) inline
