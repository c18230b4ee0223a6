#include <costate/autodiff/dual.hpp>
#include <costate/nn/dense/activations.hpp>
#include <costate/simd/pack_math.hpp>

#include <complex>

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
