#pragma once

// Reverse mode (Griewank and Walther, "Evaluating derivatives", 2008). Running a function on
// recorded numbers leaves a tape, and one sweep back over it gives the derivatives by all inputs.
//
// A number is a value and its derivative by one node of the tape. Functions of one argument, and
// arithmetic with constants, only change that derivative, by the formulas of dual numbers. A new
// node is needed only where two numbers with different nodes meet. It runs on the CPU alone.

#include <costate/autodiff/dual.hpp>

#include <memory>
#include <utility>

namespace costate::detail {

/// With more inputs than this, a tape is faster than dual numbers.
inline constexpr int most_inputs_for_duals = 20;

/// The operations of this thread from its construction to its end. Node 0 stands for constants,
/// and node i + 1 for input i.
template <class V>
class Tape {
 public:
  struct Node {
    V bar;
    V partials[2];
    int operands[2];
  };

  explicit Tape(int inputs)
      : memory_(std::exchange(spare(), {})),
        outer_(std::exchange(current(), this)),
        first_(inputs + 1) {
    if (memory_.capacity < first_) grow(2 * first_);
    for (; size_ < first_; ++size_) memory_.nodes.get()[size_].bar = V(0);
  }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() {
    current() = outer_;
    spare() = std::move(memory_);
  }

  static Tape*& current() {
    static thread_local Tape* tape = nullptr;
    return tape;
  }

  /// Returns the new node.
  int record(const V& by_first, int first, const V& by_second, int second) {
    if (size_ == memory_.capacity) [[unlikely]]
      grow(2 * size_);
    memory_.nodes.get()[size_] = {V(0), {by_first, by_second}, {first, second}};
    return size_++;
  }

  /// Adds `bar` x `partial` to a node's cotangent. A zero in either hides infinity in the other.
  void add(int node, const V& bar, const V& partial) const {
    memory_.nodes.get()[node].bar += where(is_zero(bar) || is_zero(partial), V(0), bar * partial);
  }

  /// Carries the cotangents back to the inputs.
  void sweep() const {
    for (int i = size_ - 1; i >= first_; --i) {
      const Node& node = memory_.nodes.get()[i];
      add(node.operands[0], node.bar, node.partials[0]);
      add(node.operands[1], node.bar, node.partials[1]);
    }
  }

  [[nodiscard]] const V& bar_of_input(int input) const {
    return memory_.nodes.get()[input + 1].bar;
  }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Node& operator[](int node) const { return memory_.nodes.get()[node]; }

  struct Memory {
    std::unique_ptr<Node[]> nodes;
    int capacity = 0;
  };

  /// If it is set, this thread's tapes use it in place of their own memory.
  static Memory*& lent() {
    static thread_local Memory* memory = nullptr;
    return memory;
  }

 private:
  /// The memory of this thread's last tape, so that the next need not allocate.
  static Memory& spare() {
    if (lent() != nullptr) return *lent();
    static thread_local Memory memory;
    return memory;
  }

  COSTATE_RARE void grow(int capacity) {
    Memory larger{std::make_unique_for_overwrite<Node[]>(static_cast<unsigned>(capacity)),
                  capacity};
    if (size_ > 0)
      memcpy(larger.nodes.get(), memory_.nodes.get(), sizeof(Node) * static_cast<unsigned>(size_));
    memory_ = std::move(larger);
  }

  Memory memory_;
  Tape* outer_;  // Dynamics may run a solve of their own.
  int first_;    // The first node that is not an input.
  int size_ = 0;
};

inline namespace write_auto_not_double {

template <class V>
struct Recorded {
  V value;
  V slope;  // By `node`.
  int node;

  Recorded() = default;
  template <ConstantFor<V> S>
  // NOLINTNEXTLINE(*-explicit-*)
  COSTATE_HD Recorded(const S& constant) : value(static_cast<V>(constant)), slope(0), node(0) {}
  COSTATE_HD Recorded(const V& result, const V& derivative, int by)
      : value(result), slope(derivative), node(by) {}
  template <Arithmetic S>
  COSTATE_HD explicit operator S() const {  // Write auto, not double.
    return refuse_cast<S>();
  }

  template <class Mask>
  COSTATE_HD static Recorded blend(const Mask& mask, const Recorded& a, const Recorded& b) {
    return joined(where(mask, a.value, b.value), where(mask, a.slope, V(0)), a,
                  where(mask, V(0), b.slope), b);
  }

  /// g(x), given g and g' at the value.
  [[nodiscard]] COSTATE_HD Recorded chain(const V& result, const V& derivative) const {
    return {result, with_tangent(value, slope).chain(result, derivative).slope[0], node};
  }

  COSTATE_HD friend auto is_zero(const Recorded& a) { return is_zero(a.value) && is_zero(a.slope); }

  COSTATE_HD friend Recorded operator+(const Recorded& a) { return a; }
  COSTATE_HD friend Recorded operator-(const Recorded& a) { return {-a.value, -a.slope, a.node}; }
  COSTATE_HD friend Recorded operator+(const Recorded& a, const Recorded& b) {
    return joined(a.value + b.value, a.slope, a, b.slope, b);
  }
  COSTATE_HD friend Recorded operator-(const Recorded& a, const Recorded& b) { return a + -b; }
  COSTATE_HD friend Recorded operator*(const Recorded& a, const Recorded& b) {
    return joined(a.value * b.value, a.slope * b.value, a, a.value * b.slope, b);
  }
  COSTATE_HD friend Recorded multiply_add(const Recorded& a, const Recorded& b, const Recorded& c) {
    return a * b + c;
  }
  COSTATE_HD Recorded& operator+=(const Recorded& b) { return *this = *this + b; }
  COSTATE_HD Recorded& operator-=(const Recorded& b) { return *this = *this - b; }
  COSTATE_HD Recorded& operator*=(const Recorded& b) { return *this = *this * b; }
  COSTATE_HD Recorded& operator/=(const Recorded& b) { return *this = *this / b; }

#define COSTATE_COMPARISON(function, expression) \
  COSTATE_HD friend auto function(const Recorded& a, const Recorded& b) { return expression; }
  COSTATE_COMPARISON(operator<, a.value < b.value)
  COSTATE_COMPARISON(operator>, a.value > b.value)
  COSTATE_COMPARISON(operator<=, a.value <= b.value)
  COSTATE_COMPARISON(operator>=, a.value >= b.value)
  COSTATE_COMPARISON(operator==, a.value == b.value)
  COSTATE_COMPARISON(operator!=, a.value != b.value)
#undef COSTATE_COMPARISON

#define COSTATE_OF_ONE(function)                                   \
  COSTATE_HD friend Recorded function(const Recorded& a) {         \
    const Dual<V, 1> y = function(with_tangent(a.value, a.slope)); \
    return {y.value, y.slope[0], a.node};                          \
  }
  COSTATE_OF_ONE(sqrt)
  COSTATE_OF_ONE(cbrt)
  COSTATE_OF_ONE(exp)
  COSTATE_OF_ONE(exp2)
  COSTATE_OF_ONE(expm1)
  COSTATE_OF_ONE(log)
  COSTATE_OF_ONE(log2)
  COSTATE_OF_ONE(log10)
  COSTATE_OF_ONE(log1p)
  COSTATE_OF_ONE(sin)
  COSTATE_OF_ONE(cos)
  COSTATE_OF_ONE(tan)
  COSTATE_OF_ONE(asin)
  COSTATE_OF_ONE(acos)
  COSTATE_OF_ONE(atan)
  COSTATE_OF_ONE(sinh)
  COSTATE_OF_ONE(cosh)
  COSTATE_OF_ONE(tanh)
  COSTATE_OF_ONE(asinh)
  COSTATE_OF_ONE(acosh)
  COSTATE_OF_ONE(atanh)
  COSTATE_OF_ONE(erf)
  COSTATE_OF_ONE(erfc)
  COSTATE_OF_ONE(tgamma)
  COSTATE_OF_ONE(lgamma)
  COSTATE_OF_ONE(fabs)
  COSTATE_OF_ONE(abs)
  COSTATE_OF_ONE(floor)
  COSTATE_OF_ONE(ceil)
  COSTATE_OF_ONE(round)
  COSTATE_OF_ONE(trunc)
  COSTATE_OF_ONE(rint)
  COSTATE_OF_ONE(unit_sign)
#undef COSTATE_OF_ONE

#define COSTATE_OF_TWO(function, expression)                                  \
  COSTATE_HD friend Recorded function(const Recorded& a, const Recorded& b) { \
    const Dual<V, 2> x = a.along(0);                                          \
    const Dual<V, 2> y = b.along(1);                                          \
    const Dual<V, 2> z = expression;                                          \
    return joined(z.value, z.slope[0], a, z.slope[1], b);                     \
  }
  COSTATE_OF_TWO(operator/, x / y)
  COSTATE_OF_TWO(fmax, fmax(x, y))
  COSTATE_OF_TWO(fmin, fmin(x, y))
  COSTATE_OF_TWO(pow, pow(x, y))
  COSTATE_OF_TWO(fmod, fmod(x, y))
  COSTATE_OF_TWO(remainder, remainder(x, y))
  COSTATE_OF_TWO(hypot, hypot(x, y))
  COSTATE_OF_TWO(atan2, atan2(x, y))
#undef COSTATE_OF_TWO

 private:
  [[nodiscard]] COSTATE_HD Dual<V, 2> along(int direction) const {
    Dual<V, 2> x(value);
    x.slope[direction] = slope;
    return x;
  }

  /// A `result` with these derivatives by the nodes of a and of b.
  COSTATE_HD static Recorded joined(const V& result, const V& by_a, const Recorded& a,
                                    const V& by_b, const Recorded& b) {
    if (b.node == 0) return {result, a.node == 0 ? V(0) : by_a, a.node};
    if (a.node == 0) return {result, by_b, b.node};
#ifndef __CUDA_ARCH__
    return {result, V(1), Tape<V>::current()->record(by_a, a.node, by_b, b.node)};
#else
    return result;
#endif
  }
};

}  // namespace write_auto_not_double
}  // namespace costate::detail
