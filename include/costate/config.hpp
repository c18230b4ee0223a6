#pragma once

#include <costate/version.hpp>

/// Marks a function that runs on the CPU and, when nvcc compiles it, on the GPU.
#ifdef __CUDACC__
#define COSTATE_HD __host__ __device__
#else
#define COSTATE_HD
#endif

// For the few functions whose vector arguments must stay in registers.
#define COSTATE_INLINE __attribute__((always_inline)) inline

// nvcc inlines every call. That would copy a whole network into each place that evaluates it, and
// hold the addresses of every loop above it in the registers that its products need.
#ifdef __CUDA_ARCH__
#define COSTATE_OUTLINED __attribute__((noinline))
#else
#define COSTATE_OUTLINED
#endif

// For what many places call, and none often enough to repay the time that its copies take to
// compile.
#ifdef __CUDA_ARCH__
#define COSTATE_ONE_COPY
#else
#define COSTATE_ONE_COPY __attribute__((noinline))
#endif

// Keeps what seldom runs out of the loop that calls it.
#define COSTATE_RARE __attribute__((noinline))

// Before a loop that is usually short. nvcc would unroll it, at the cost of many registers.
#ifdef __CUDA_ARCH__
#define COSTATE_ROLLED _Pragma("unroll 1")
#else
#define COSTATE_ROLLED
#endif

// Before a loop of a few rounds, known when compiling. At -O2, GCC would keep its values in memory.
#ifdef __NVCC__
#define COSTATE_UNROLLED
#else
#define COSTATE_UNROLLED _Pragma("GCC unroll 4")
#endif

// Around code with "#pragma GCC unroll". nvcc hands that on to the host's compiler, but warns that
// it does not know it.
#ifdef __NVCC__
#define COSTATE_HOST_PRAGMAS_BEGIN _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1675")
#define COSTATE_HOST_PRAGMAS_END _Pragma("nv_diagnostic pop")
#else
#define COSTATE_HOST_PRAGMAS_BEGIN
#define COSTATE_HOST_PRAGMAS_END
#endif

// Before a host-device template that calls host code, and that only the host instantiates.
#ifdef __NVCC__
#define COSTATE_CALLS_HOST _Pragma("nv_exec_check_disable")
#else
#define COSTATE_CALLS_HOST
#endif
