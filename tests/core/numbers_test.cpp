#include <costate/autodiff/derived_functions.hpp>
#include <costate/nn/dense/activations.hpp>
#include <costate/simd/pack_math.hpp>

#include <complex>
#include <numbers>

#include "support/helpers.hpp"

namespace costate::detail {
namespace {

template <class T>
class PackMath : public testing::Test {
 protected:
  static double worst_ulps(double low, double high, Pack<T> (*ours)(Pack<T>),
                           long double (*truth)(long double)) {
    double worst = 0;
    for (int i = 0; i < 20'000; ++i) {
      const auto x = static_cast<T>(low + (high - low) * Random(0).uniform(i));
      const long double expected = truth(x);
      const auto error = static_cast<double>(fabsl(ours(x).lanes[0] / expected - 1) / epsilon<T>);
      if (!(error <= worst)) worst = is_finite(error) ? error : 1e9;
    }
    return worst;
  }
};
using Precisions = testing::Types<float, double>;
TYPED_TEST_SUITE(PackMath, Precisions, );

TYPED_TEST(PackMath, IsWithinFourUnitsOfTheCLibrary) {
  using P = Pack<TypeParam>;
  EXPECT_LT(this->worst_ulps(-80, 80, [](P x) { return exp(x); }, expl), 4);
  for (const double range : {1e-6, 1.0, 30.0}) {
    EXPECT_LT(this->worst_ulps(-range, range, [](P x) { return expm1(x); }, expm1l), 4);
    EXPECT_LT(this->worst_ulps(-range, range, [](P x) { return tanh(x); }, tanhl), 4);
  }
  EXPECT_LT(this->worst_ulps(0, 1, [](P x) { return log1p_unit(x); }, log1pl), 4);
  for (const double high : {1e-30, 3.0, 1e30})
    EXPECT_LT(this->worst_ulps(0, high, [](P x) { return log(x); }, logl), 4);
}

TYPED_TEST(PackMath, HasSinesAndCosinesAsGoodAsTheirArgument) {
  for (int i = -2000; i <= 2000; ++i) {
    const auto x = static_cast<TypeParam>(1e-8 * i * i * i);
    const auto [sine, cosine] = sine_and_cosine(Pack<TypeParam>(x));
    const double bound = (2 + std::abs(x)) * epsilon<TypeParam>;
    EXPECT_NEAR(sine.lanes[1], static_cast<double>(sinl(x)), bound);
    EXPECT_NEAR(cosine.lanes[1], static_cast<double>(cosl(x)), bound);
  }
}

// In the tail, rounding x^2 costs that many units.
TYPED_TEST(PackMath, HasAnAccurateGelu) {
  for (int i = -1200; i <= 1200; ++i) {
    const auto x = static_cast<TypeParam>(i / 100.0);
    const long double share = erfcl(-x / sqrtl(2)) / 2;
    const long double density = expl(-0.5L * x * x) / sqrtl(2 * M_PIl);
    const Activated<Pack<TypeParam>> y = Gelu::apply(Pack<TypeParam>(x));
    const Derivatives<Pack<TypeParam>> slopes = Gelu::derive(Pack<TypeParam>(x), y);
    const double unit = epsilon<TypeParam>;
    EXPECT_NEAR(y.value.lanes[0], static_cast<double>(x * share),
                (6 + x * x) * unit * static_cast<double>(fabsl(x * share)));
    EXPECT_NEAR(slopes.first.lanes[0], static_cast<double>(share + x * density), 6 * unit);
    EXPECT_NEAR(slopes.second.lanes[0], static_cast<double>(density * (2 - x * x)), 6 * unit);
  }
}

TEST(RoughPowers, AreWithinAThousandthAndTheSameInAPack) {
  for (int i = -2000; i <= 2000; ++i) {
    const double x = i / 16.0 + (i % 16) / 300.0;
    EXPECT_NEAR(rough_exp2(x) / std::exp2(x), 1, 1e-3);
    EXPECT_NEAR(rough_log2(std::exp2(x)), x, 1e-3);
    EXPECT_DOUBLE_EQ(rough_exp2(Pack<double>(x)).lanes[1], rough_exp2(x));
    EXPECT_NEAR(rough_log2(Pack<double>(std::exp2(x))).lanes[1], rough_log2(std::exp2(x)), 1e-13);
  }
}

TYPED_TEST(PackMath, SaturatesAndKeepsNaN) {
  using P = Pack<TypeParam>;
  const auto infinity = std::numeric_limits<TypeParam>::infinity();
  EXPECT_EQ(exp(P(-1e30)).lanes[0], 0);
  EXPECT_EQ(exp(P(1e30)).lanes[0], infinity);
  EXPECT_EQ(expm1(P(1e30)).lanes[0], infinity);
  EXPECT_EQ(tanh(P(-infinity)).lanes[0], -1);
  EXPECT_EQ(log(P(0)).lanes[0], -infinity);
  EXPECT_EQ(log(P(infinity)).lanes[0], infinity);
  EXPECT_TRUE(std::isnan(log(P(-1)).lanes[0]));
  EXPECT_EQ(sigmoid(P(-1e4)).lanes[0], 0);
  EXPECT_EQ(sigmoid(P(1e4)).lanes[0], 1);
  EXPECT_TRUE(std::isnan(exp(P(not_a_number<TypeParam>())).lanes[0]));
  EXPECT_TRUE(std::isnan(tanh(P(not_a_number<TypeParam>())).lanes[0]));
}

// The complex step Im f(x + ih) / h is a derivative without cancellation.
template <class F>
void expect_complex_step(const char* name, F f) {
  constexpr double x = 0.37;
  const double expected = f(std::complex<double>(x, 1e-30)).imag() / 1e-30;
  EXPECT_NEAR(f(Dual<double>::variable(x, 2)).slope[2], expected, 1e-13) << name;
  EXPECT_EQ(f(Dual<double>::variable(x, 2)).slope[1], 0) << name;
  EXPECT_NEAR(f(Dual<Pack<double>>::variable(x, 0)).slope[0].lanes[1], expected, 1e-13) << name;
}
#define EXPECT_DERIVATIVE(expression) \
  expect_complex_step(#expression, [](auto x) { return expression; })

TEST(Dual, AgreesWithTheComplexStep) {
  EXPECT_DERIVATIVE((x * x - 3.0) / (2.0 * x + 1.0) - x);
  EXPECT_DERIVATIVE(sqrt(x) + exp(x) * log(x));
  EXPECT_DERIVATIVE(sin(x) * cos(2.0 * x) + tan(x));
  EXPECT_DERIVATIVE(asin(x) * acos(x) + atan(x));
  EXPECT_DERIVATIVE(sinh(x) * cosh(x) + tanh(x));
  EXPECT_DERIVATIVE(pow(x, 2.5) + pow(2.0, x) + pow(x, x));
}

TEST(Dual, AgreesWithDifferencesWhereThereIsNoComplexForm) {
  const auto f = [](auto x) {
    return cbrt(x) + expm1(x) * log1p(x) + erf(x) + atan2(x, 1 - x * x) + fabs(x - 1) +
           3 * fmax(x, x * x) + 5 * fmin(x, x * x);
  };
  EXPECT_NEAR(f(Dual<double>::variable(0.37, 0)).slope[0], (f(0.37 + 1e-6) - f(0.37 - 1e-6)) / 2e-6,
              1e-8);
}

TEST(Dual, KeepsASingularityToItsOwnDirection) {
  const auto x = Dual<double>::variable(0, 0);
  const auto y = Dual<double>::variable(-2, 1);
  EXPECT_EQ((sqrt(x) + pow(y, 2)).slope[1], -4);
  EXPECT_FALSE(is_finite((sqrt(x) + y).slope[0]));
}

constexpr int further_functions = 20;

template <class N>
N further_function(int which, const N& x) {
  N whole = 0;
  switch (which) {
    case 0:
      return exp2(x);
    case 1:
      return log2(x * x);
    case 2:
      return log10(x * x);
    case 3:
      return asinh(x);
    case 4:
      return acosh(1 + x * x);
    case 5:
      return atanh(x / 20);
    case 6:
      return erfc(x / 4);
    case 7:
      return tgamma(x / 2);
    case 8:
      return lgamma(x);  // NOLINT(*-mt-unsafe)
    case 9:
      return x * (round(x) + 2 * trunc(x) + 4 * rint(x) + 8 * nearbyint(x));
    case 10:
      return remainder(x * x, 0.7) + remainder(30.0, x) + fmod(30.0, x);
    case 11:
      return hypot(x, 2.0) + hypot(3.0, x * x);
    case 12:
      return hypot(x, N(2), x * x);
    case 13:
      return copysign(x * x, -x) + copysign(2.0, x) + copysign(x, -1.0);
    case 14:
      return fdim(x * x, 1.0) + fdim(1.0, x);
    case 15:
      return fma(x, x, 1.0) * fma(2.0, x, x);
    case 16:
      return ldexp(x, 3) * scalbn(x, -1);
    case 17:
      return x * modf(x, &whole);
    case 18:
      return atan2(x, 2.0) + 3 * atan2(2.0, x);
    default:
      return where(signbit(x) && isfinite(x) && !isnan(x) && !isinf(x), x * x, x);
  }
}

void expect_differences(int which, double x) {
  const auto f = [&](double shift) { return further_function(which, x + shift); };
  const double slope = (f(1e-6) - f(-1e-6)) / 2e-6;
  const double bend = (f(1e-4) - 2 * f(0) + f(-1e-4)) / 1e-8;
  const double size = fabs(f(0)) + fabs(slope) + fabs(bend);

  const auto lanes = further_function(which, Dual<Pack<double>, 1>::variable(x, 0));
  EXPECT_NEAR(lanes.value.lanes[1], f(0), 1e-14 * size);
  EXPECT_NEAR(lanes.slope[0].lanes[1], slope, 1e-7 * size);
  EXPECT_NEAR(further_function(which, Enclosure<double>(x)).first, f(0), 1e-14 * size);

  // A tangent on a tape gives the second derivative.
  Tape<double> tape(1);
  const Recorded<double> tangent =
      further_function(which, with_tangent<Recorded<double>>({x, 1, 1}, 1)).slope[0];
  tape.add(tangent.node, 1, tangent.slope);
  tape.sweep();
  EXPECT_NEAR(tangent.value, slope, 1e-7 * size);
  EXPECT_NEAR(tape.bar_of_input(0), bend, 1e-5 * size);
}

TEST(FurtherFunctions, AgreeWithDifferencesOnEveryKindOfNumber) {
  for (int which = 0; which < further_functions; ++which) {
    for (const double x : {-2.3, 0.37, 14.6}) {
      SCOPED_TRACE(testing::Message() << "function " << which << " at " << x);
      expect_differences(which, x);
    }
  }
}

TEST(FurtherFunctions, StayAccurateAtTheExtremes) {
  const auto at = [](double x) { return with_tangent(x, 1.0); };
  EXPECT_DOUBLE_EQ(hypot(at(3e200), 4e200).slope[0], 0.6);
  EXPECT_EQ(hypot(at(0), at(0)).slope[0], 0);
  EXPECT_DOUBLE_EQ(asinh(at(-1e200)).slope[0], 1e-200);
  EXPECT_DOUBLE_EQ(asinh(at(-1e-200)).value, -1e-200);
  EXPECT_NEAR(erfc(at(10)).value / 2.088487583762545e-45, 1, 1e-14);
  EXPECT_NEAR(lgamma(at(1)).slope[0], -std::numbers::egamma, 1e-15);
  EXPECT_EQ(ldexp(at(0x1p-1000), 1500).value, 0x1p500);
  EXPECT_TRUE(isinf(1 / at(0)) && isnan(sqrt(at(-1))));
}

/// What a run on a time from `from` to `to` finds.
double found(int finding, double from, double to, Enclosure<double> (*f)(Enclosure<double>)) {
  Findings<double> findings{};
  f(Enclosure<double>::between(from, to, Source::time, &findings));
  return findings.of[finding];
}
#define FOUND(finding, from, to, expression) \
  found(Found::finding, from, to, [](Enclosure<double> t) { return expression; })

// A flip is 2 minus the fraction of the interval at which it lies.
TEST(FurtherFunctions, ShowTheirJumpsAndPeaksToEnclosures) {
  EXPECT_EQ(FOUND(flip, 0.25, 1.25, round(t)), 1.75);
  EXPECT_EQ(FOUND(flip, -0.5, 0, round(t)), 2);
  EXPECT_EQ(FOUND(flip, 0.5, 0, rint(t)), 0);
  EXPECT_EQ(FOUND(flip, -0.75, 0.75, trunc(t)), 0);
  EXPECT_EQ(FOUND(flip, -0.75, -1.75, trunc(t)), 1.75);
  EXPECT_EQ(FOUND(flip, -1, 3, copysign(1, t)), 1.75);
  EXPECT_EQ(FOUND(flip, 0.75, 1.75, remainder(t, 2)), 1.75);
  EXPECT_EQ(FOUND(flip, -0.75, 0.75, remainder(t, 2)), 0);
  EXPECT_EQ(FOUND(flip, 0, 4, fdim(t, 1)), 1.75);
  EXPECT_EQ(FOUND(open, 0, 3, round(sin(t))), 1);
  EXPECT_EQ(FOUND(peak, -1, 1, 1 / hypot(t, 0.01)), 1);
  EXPECT_EQ(FOUND(rise, -1, 1, erfc(100 * t)), 1);
}

TEST(Random, MatchesThePublishedPhiloxVectors) {
  const auto words = [](PhiloxBlock block) { return std::to_array(block.word); };
  EXPECT_EQ(words(philox({}, 0)), (std::array{0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U}));
  EXPECT_EQ(words(philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0a4093822)),
            (std::array{0xd16cfe09U, 0x94fdccebU, 0x5001e420U, 0x24126ea1U}));
}

TEST(Random, HasTheMomentsOfItsDistributions) {
  constexpr int count = 100'000;
  const Random random(3);
  Eigen::Array<double, 5, 1> sums = Eigen::Array<double, 5, 1>::Zero();
  for (int i = 0; i < count; ++i) {
    const double normal = random.normal(i);
    sums +=
        Eigen::Array<double, 5, 1>(normal, normal * normal - 1, normal * random.stream(0).normal(i),
                                   random.uniform(i) - 0.5, random.sign(i));
  }
  // No term has a variance above 2.
  EXPECT_LT(sums.abs().maxCoeff() / count, 4 * std::sqrt(2.0 / count));
}

}  // namespace
}  // namespace costate::detail
