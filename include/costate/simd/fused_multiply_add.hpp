#pragma once

// a b + c with one rounding, for a vector register, if the processor can. Compilers fuse the plain
// expression as they see fit: tuned for AMD's Zen, GCC leaves a lone running sum unfused, but fuses
// several side by side. A row's bits would then depend on the width of its tile.

#include <costate/config.hpp>
#include <costate/simd/intrinsics.hpp>

namespace costate::detail {

#if defined(__AVX512F__)
COSTATE_INLINE __m512 fused(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
COSTATE_INLINE __m512d fused(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }
#elif defined(__FMA__)
COSTATE_INLINE __m256 fused(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
COSTATE_INLINE __m256d fused(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
#elif defined(__aarch64__) && !defined(__CUDACC__)
COSTATE_INLINE float32x4_t fused(float32x4_t a, float32x4_t b, float32x4_t c) {
  return vfmaq_f32(c, a, b);
}
COSTATE_INLINE float64x2_t fused(float64x2_t a, float64x2_t b, float64x2_t c) {
  return vfmaq_f64(c, a, b);
}
#else
template <class Vector>
COSTATE_INLINE Vector fused(Vector a, Vector b, Vector c) {
  return a * b + c;
}
#endif

}  // namespace costate::detail
