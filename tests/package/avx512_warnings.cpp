// Must compile for AVX-512 without a warning, whichever header reaches the intrinsics first.

#include <costate/matrix.hpp>
#include <costate/simd/pack.hpp>

float least(const costate::Matrix<float>& values) { return values.minCoeff(); }
