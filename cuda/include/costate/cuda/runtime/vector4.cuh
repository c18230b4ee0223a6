#pragma once

// Four neighbouring rows in one GPU thread. They move with one 128-bit access, and share the cost
// of working out an address.

#include <costate/math.hpp>

namespace costate::detail {

template <Real T>
struct alignas(16) Quad {
  static constexpr int width = 4;

  struct Mask {
    using Value = Quad;
    bool lanes[width];

    COSTATE_HD friend Mask operator&&(Mask a, const Mask& b) {
      for (int i = 0; i < width; ++i) a.lanes[i] = a.lanes[i] && b.lanes[i];
      return a;
    }
  };

  T lanes[width];

  Quad() = default;
  template <Arithmetic S>
  COSTATE_HD Quad(S value) {  // NOLINT(*-explicit-*)
    for (T& lane : lanes) lane = static_cast<T>(value);
  }

// Defines a function from what it does in lane i.
#define COSTATE_LANEWISE(Result, signature, lane)           \
  COSTATE_HD friend Result signature {                      \
    Result result;                                          \
    for (int i = 0; i < width; ++i) result.lanes[i] = lane; \
    return result;                                          \
  }
  COSTATE_LANEWISE(Quad, operator-(Quad a), -a.lanes[i])
  COSTATE_LANEWISE(Quad, operator+(Quad a, Quad b), a.lanes[i] + b.lanes[i])
  COSTATE_LANEWISE(Quad, operator-(Quad a, Quad b), a.lanes[i] - b.lanes[i])
  COSTATE_LANEWISE(Quad, operator*(Quad a, Quad b), a.lanes[i] * b.lanes[i])
  COSTATE_LANEWISE(Quad, operator/(Quad a, Quad b), a.lanes[i] / b.lanes[i])
  COSTATE_LANEWISE(Mask, operator<(Quad a, Quad b), a.lanes[i] < b.lanes[i])
  COSTATE_LANEWISE(Mask, operator>(Quad a, Quad b), a.lanes[i] > b.lanes[i])
  COSTATE_LANEWISE(Mask, operator!=(Quad a, Quad b), a.lanes[i] != b.lanes[i])
  COSTATE_LANEWISE(Mask, operator==(Quad a, Quad b), a.lanes[i] == b.lanes[i])
  COSTATE_LANEWISE(Mask, operator<=(Quad a, Quad b), a.lanes[i] <= b.lanes[i])
  COSTATE_LANEWISE(Mask, operator>=(Quad a, Quad b), a.lanes[i] >= b.lanes[i])
  COSTATE_LANEWISE(Mask, is_finite(Quad a), is_finite(a.lanes[i]))
  COSTATE_LANEWISE(Quad, fabs(Quad a), ::fabs(a.lanes[i]))
  COSTATE_LANEWISE(Quad, exp(Quad a), ::exp(a.lanes[i]))
  COSTATE_LANEWISE(Quad, expm1(Quad a), ::expm1(a.lanes[i]))
  COSTATE_LANEWISE(Quad, tanh(Quad a), ::tanh(a.lanes[i]))
  COSTATE_LANEWISE(Quad, sqrt(Quad a), ::sqrt(a.lanes[i]))
  COSTATE_LANEWISE(Quad, log(Quad a), ::log(a.lanes[i]))
  COSTATE_LANEWISE(Quad, sin(Quad a), ::sin(a.lanes[i]))
  COSTATE_LANEWISE(Quad, cos(Quad a), ::cos(a.lanes[i]))
  COSTATE_LANEWISE(Quad, log1p_unit(Quad a), ::log1p(a.lanes[i]))
  COSTATE_LANEWISE(Quad, multiply_add(Quad a, Quad b, Quad c),
                   ::fma(a.lanes[i], b.lanes[i], c.lanes[i]))
#undef COSTATE_LANEWISE

  COSTATE_HD Quad& operator+=(Quad b) { return *this = *this + b; }
  COSTATE_HD Quad& operator*=(Quad b) { return *this = *this * b; }
  COSTATE_HD Quad& operator/=(Quad b) { return *this = *this / b; }

  COSTATE_HD static Quad blend(Mask mask, Quad a, Quad b) {
    for (int i = 0; i < width; ++i) a.lanes[i] = mask.lanes[i] ? a.lanes[i] : b.lanes[i];
    return a;
  }

  [[nodiscard]] COSTATE_HD T sum() const { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }
};

template <class T>
COSTATE_HD Quad<T>& quad_at(T* values) {
  return *reinterpret_cast<Quad<T>*>(values);
}
template <class T>
COSTATE_HD const Quad<T>& quad_at(const T* values) {
  return *reinterpret_cast<const Quad<T>*>(values);
}

}  // namespace costate::detail
