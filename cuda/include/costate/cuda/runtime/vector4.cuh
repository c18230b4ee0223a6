#pragma once

// Four neighbouring rows in one GPU thread. They move with one 128-bit access, and share the cost
// of working out an address.

#include <costate/math.hpp>

namespace costate::detail {

template <Real T>
struct alignas(16) Vector4 {
  static constexpr int width = 4;

  struct Mask {
    using Value = Vector4;
    bool lanes[width];

    COSTATE_HD friend Mask operator&&(Mask a, const Mask& b) {
      for (int i = 0; i < width; ++i) a.lanes[i] = a.lanes[i] && b.lanes[i];
      return a;
    }
  };

  T lanes[width];

  Vector4() = default;
  template <Arithmetic S>
  COSTATE_HD Vector4(S value) {  // NOLINT(*-explicit-*)
    for (T& lane : lanes) lane = static_cast<T>(value);
  }
  COSTATE_HD Vector4(T a, T b, T c, T d) : lanes{a, b, c, d} {}

// Defines a function from what it does in lane i.
#define COSTATE_LANEWISE(Result, signature, lane)           \
  COSTATE_HD friend Result signature {                      \
    Result result;                                          \
    for (int i = 0; i < width; ++i) result.lanes[i] = lane; \
    return result;                                          \
  }
  COSTATE_LANEWISE(Vector4, operator-(Vector4 a), -a.lanes[i])
  COSTATE_LANEWISE(Vector4, operator+(Vector4 a, Vector4 b), a.lanes[i] + b.lanes[i])
  COSTATE_LANEWISE(Vector4, operator-(Vector4 a, Vector4 b), a.lanes[i] - b.lanes[i])
  COSTATE_LANEWISE(Vector4, operator*(Vector4 a, Vector4 b), a.lanes[i] * b.lanes[i])
  COSTATE_LANEWISE(Vector4, operator/(Vector4 a, Vector4 b), a.lanes[i] / b.lanes[i])
  COSTATE_LANEWISE(Mask, operator<(Vector4 a, Vector4 b), a.lanes[i] < b.lanes[i])
  COSTATE_LANEWISE(Mask, operator>(Vector4 a, Vector4 b), a.lanes[i] > b.lanes[i])
  COSTATE_LANEWISE(Mask, operator!=(Vector4 a, Vector4 b), a.lanes[i] != b.lanes[i])
  COSTATE_LANEWISE(Mask, operator==(Vector4 a, Vector4 b), a.lanes[i] == b.lanes[i])
  COSTATE_LANEWISE(Mask, operator<=(Vector4 a, Vector4 b), a.lanes[i] <= b.lanes[i])
  COSTATE_LANEWISE(Mask, operator>=(Vector4 a, Vector4 b), a.lanes[i] >= b.lanes[i])
  COSTATE_LANEWISE(Mask, is_finite(Vector4 a), is_finite(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, fabs(Vector4 a), ::fabs(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, exp(Vector4 a), ::exp(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, expm1(Vector4 a), ::expm1(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, tanh(Vector4 a), ::tanh(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, sqrt(Vector4 a), ::sqrt(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, log(Vector4 a), ::log(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, sin(Vector4 a), ::sin(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, cos(Vector4 a), ::cos(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, log1p_unit(Vector4 a), ::log1p(a.lanes[i]))
  COSTATE_LANEWISE(Vector4, multiply_add(Vector4 a, Vector4 b, Vector4 c),
                   ::fma(a.lanes[i], b.lanes[i], c.lanes[i]))
#undef COSTATE_LANEWISE

  COSTATE_HD Vector4& operator+=(Vector4 b) { return *this = *this + b; }
  COSTATE_HD Vector4& operator*=(Vector4 b) { return *this = *this * b; }
  COSTATE_HD Vector4& operator/=(Vector4 b) { return *this = *this / b; }

  COSTATE_HD static Vector4 blend(Mask mask, Vector4 a, Vector4 b) {
    for (int i = 0; i < width; ++i) a.lanes[i] = mask.lanes[i] ? a.lanes[i] : b.lanes[i];
    return a;
  }

  [[nodiscard]] COSTATE_HD T sum() const { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }
};

#ifdef __CUDA_ARCH__
/// The hardware's exponential and reciprocal lose about as much as rounding x does.
inline COSTATE_HD Vector4<float> sigmoid(const Vector4<float>& x) {
  Vector4<float> result;
  for (int i = 0; i < 4; ++i) result.lanes[i] = __fdividef(1, 1 + __expf(-x.lanes[i]));
  return result;
}
#endif

template <class T>
COSTATE_HD Vector4<T>& vector4_at(T* values) {
  return *reinterpret_cast<Vector4<T>*>(values);
}
template <class T>
COSTATE_HD const Vector4<T>& vector4_at(const T* values) {
  return *reinterpret_cast<const Vector4<T>*>(values);
}

}  // namespace costate::detail
