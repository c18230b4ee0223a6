// Floating-point arithmetic. The approximate instructions are given their exact values.

#include <cmath>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

template <class T>
Handler ordinary(std::string_view name) {
  if (name == "add") return lanewise<T, T, T>(std::plus<>{});
  if (name == "sub") return lanewise<T, T, T>(std::minus<>{});
  if (name == "mul") return lanewise<T, T, T>(std::multiplies<>{});
  if (name == "fma" || name == "mad")
    return lanewise<T, T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg") return lanewise<T, T>(std::negate<>{});
  if (name == "abs") return lanewise<T, T>([](T a) { return std::fabs(a); });
  // A NaN loses to a number, and -0 is less than +0.
  if (name == "min")
    return lanewise<T, T, T>(
        [](T a, T b) { return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b; });
  if (name == "max")
    return lanewise<T, T, T>(
        [](T a, T b) { return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b; });
  if (name == "copysign")
    return lanewise<T, T, T>([](T sign, T size) { return std::copysign(size, sign); });
  return nullptr;
}

template <class T>
Handler special(std::string_view name) {
  if (name == "div") return lanewise<T, T, T>(std::divides<>{});
  if (name == "rcp") return lanewise<T, T>([](T a) { return 1 / a; });
  if (name == "sqrt") return lanewise<T, T>([](T a) { return std::sqrt(a); });
  if (name == "rsqrt") return lanewise<T, T>([](double a) { return 1 / std::sqrt(a); });
  if (name == "ex2") return lanewise<T, T>([](T a) { return std::exp2(a); });
  if (name == "lg2") return lanewise<T, T>([](T a) { return std::log2(a); });
  if (name == "sin") return lanewise<T, T>([](T a) { return std::sin(a); });
  if (name == "cos") return lanewise<T, T>([](T a) { return std::cos(a); });
  if (name == "tanh") return lanewise<T, T>([](T a) { return std::tanh(a); });
  return nullptr;
}

template <class T>
Handler classify(int test) {
  const std::array handlers{lanewise<bool, T>([](T a) { return std::isfinite(a); }),
                            lanewise<bool, T>([](T a) { return std::isinf(a); }),
                            lanewise<bool, T>([](T a) { return !std::isnan(a); }),
                            lanewise<bool, T>([](T a) { return std::isnan(a); })};
  return test < 0 ? nullptr : handlers.at(static_cast<std::size_t>(test));
}

}  // namespace

Handler flush_handler() {
  return lanewise<float, float>(
      [](float a) { return std::fpclassify(a) == FP_SUBNORMAL ? std::copysign(0.0F, a) : a; });
}

Handler saturate_handler(std::string_view type) {
  return for_real(type, []<class T>(T) {
    return lanewise<T, T>([](T a) { return a > 0 ? std::min(a, T{1}) : T{0}; });
  });
}

bool decode_real(Statement& statement) {
  const std::string_view type = statement.type();
  if (statement.name == "testp") {
    const int test = statement.take_one_of({"finite", "infinite", "number", "notanumber"});
    return statement.emit_plain(for_real(type, [&]<class T>(T) { return classify<T>(test); }),
                                Class::integer);
  }
  statement.take_one_of({"approx", "full"});
  statement.common.rounding = statement.take_rounding().value_or(FE_TONEAREST);
  const bool flush = statement.take("ftz") && type == "f32";
  if (flush) statement.flush_inputs(1);
  const Class by_width = type == "f32" ? Class::float32 : Class::float64;
  const bool fused = statement.name == "fma" || statement.name == "mad";
  const bool known =
      statement.emit_plain(for_real(type, [&]<class T>(T) { return ordinary<T>(statement.name); }),
                           fused ? Class::multiply_add : by_width) ||
      statement.emit_plain(for_real(type, [&]<class T>(T) { return special<T>(statement.name); }),
                           Class::special);
  if (!known) return false;
  if (flush) statement.emit(flush_handler(), {statement.at(0), statement.at(0)});
  if (statement.take("sat"))
    statement.emit(saturate_handler(type), {statement.at(0), statement.at(0)});
  return true;
}

}  // namespace gpusim
