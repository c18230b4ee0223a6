#pragma once

// The processor's vector intrinsics. Include this before Eigen: before 12.3, GCC warns about its
// own AVX-512 intrinsics wherever they are used (its bug 105593), and only their first inclusion
// can silence that.

#if defined(__AVX512F__) && __GNUC__ == 12 && __GNUC_MINOR__ < 3 && !defined(__CUDACC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__FMA__) || defined(__AVX512F__)
#include <immintrin.h>
#elif defined(__aarch64__) && !defined(__CUDACC__)
#include <arm_neon.h>
#endif
