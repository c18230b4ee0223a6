// Plain functions, tables and Eigen inside a functor.

#include <costate/dynamics/functions/function.hpp>
#include <costate/dynamics/functions/lookup_table.hpp>
#include <costate/dynamics/functions/to_eigen.hpp>
#include <costate/sharding/second_order.hpp>

#include <Eigen/Geometry>

#include "support/helpers.hpp"

namespace costate::test {
namespace {

double plain_square(double x) { return x * x; }
double plain_twice(double x) { return 2 * x; }
double plain_two(double /*x*/) { return 2; }
double plain_zero(double /*x*/) { return 0; }
double plain_stair(double x) { return x < 1 ? 1 : 2; }
double plain_pulse(double t) { return std::exp(-1e6 * (t - 0.6) * (t - 0.6)); }
double plain_pulse_slope(double t) { return -2e6 * (t - 0.6) * plain_pulse(t); }
double plain_product(double a, double b) { return a * b; }
double plain_first(double a, double /*b*/) { return a; }
double plain_second(double /*a*/, double b) { return b; }

enum class Uses : std::uint8_t {
  first_derivative,
  second_derivative,
  stair,
  pulse,
  bump,
  table_of_time,
  table_of_state,
  rounding,
  eigen,
  short_result,
};

template <bool BranchFree>
struct ExistingCode {
  static constexpr bool branch_free = BranchFree;
  Uses uses;
  Param rate;
  LookupTable table;

  void operator()(auto t, auto y, auto p, auto dy) const {
    const Function product(plain_product, plain_second, plain_first);
    const auto k = p[rate];
    switch (uses) {
      case Uses::first_derivative:
        dy[0] = -product(k, Function(plain_square, plain_twice)(y[0]));
        break;
      case Uses::second_derivative:
        dy[0] = -k * Function(plain_square, Function(plain_twice, plain_two))(y[0]);
        break;
      case Uses::stair:
        dy[0] = k * Function(plain_stair, plain_zero)(y[0]);
        break;
      case Uses::pulse:
        dy[0] = product(k, Function(plain_pulse, plain_pulse_slope)(t));
        break;
      case Uses::bump:
        dy[0] = 1;
        dy[1] = k * Function(plain_pulse, plain_pulse_slope)(y[0] / 100 + 0.55);
        break;
      case Uses::table_of_time:
        dy[0] = k * table(p, t);
        break;
      case Uses::table_of_state:
        dy[0] = k * table(p, y[0]);
        break;
      case Uses::rounding:
        dy[0] = k * round(y[0] + 0.5);
        break;
      case Uses::eigen: {
        const Eigen::Vector3d up(0, 0, 1);
        const Eigen::Matrix3d sink = -up * up.transpose();
        const auto x = to_eigen<3>(y);
        dy = to_eigen<1>(p, rate)[0] * up.cross(x) + sink * x + up;
        break;
      }
      case Uses::short_result:
        dy = Eigen::Vector2d(1, 2);
        break;
    }
  }
};

class ExistingCodeTest : public testing::Test {
 protected:
  template <bool BranchFree = false>
  Gradient<double> gradient_of(Uses uses, const Matrix<double>& y0, double end = 1) {
    const auto path = solve(Cpu(1), ExistingCode<BranchFree>{uses, rate, table}, parameters, y0,
                            {0, end}, {.rtol = 1e-9, .atol = 1e-11});
    final_y = path.final_y();
    return path.backward(Matrix<double>::Ones(y0.rows(), y0.cols()));
  }

  Gradient<double> second_derivative_of(Uses uses) {
    const auto loss = [](Index /*row*/, int j, auto y) { return j * y[0]; };
    return hvp(Cpu(1), ExistingCode<false>{uses, rate, table}, parameters, one, {0, 1}, loss,
               along_rate());
  }

  [[nodiscard]] Perturbation<double> along_rate() const {
    Perturbation<double> direction(parameters);
    direction[rate][0] = 1;
    return direction;
  }

  Parameters<double> parameters;
  Param rate = parameters.add("rate", 2);
  LookupTable table{parameters, "spike", {0.6, 0.6001, 0.6003}, {0, 1e4, 0}};
  Matrix<double> one{{1}};
  Matrix<double> final_y;
};

// y = 1 / (1 + rate t).
TEST_F(ExistingCodeTest, AFunctionNeedsItsSecondDerivativeOnlyForTheHessian) {
  EXPECT_NEAR(gradient_of(Uses::first_derivative, one)[rate].value(), -1.0 / 9, 1e-7);
  EXPECT_NEAR(gradient_of<true>(Uses::first_derivative, one).y0(0, 0), 1.0 / 9, 1e-7);
  const auto tangents = jvp(Cpu(1), ExistingCode<false>{Uses::first_derivative, rate, table},
                            parameters, one, {0, 1}, along_rate());
  EXPECT_NEAR(tangents.derivatives.final_y()(0, 0), -1.0 / 9, 1e-5);
  EXPECT_NEAR(second_derivative_of(Uses::second_derivative)[rate].value(), 2.0 / 27, 1e-5);
  EXPECT_TRUE(throws<UsageError>("Function(f, Function(df, ddf))",
                                 [&] { return second_derivative_of(Uses::first_derivative); }));
}

TEST_F(ExistingCodeTest, ShortInputsAreFound) {
  EXPECT_NEAR(gradient_of(Uses::pulse, one)[rate].value(), std::sqrt(M_PI) / 1000, 1e-8);
  const auto passed = solve(Cpu(1), ExistingCode<false>{Uses::bump, rate, table}, parameters,
                            Matrix<double>{{0, 0}}, {0, 10});
  EXPECT_NEAR(passed.final_y()(0, 1), 0.2 * std::sqrt(M_PI), 1e-4);
  parameters.thaw(table.values());
  const Gradient<double> gradient = gradient_of(Uses::table_of_time, one);
  EXPECT_NEAR(final_y(0, 0), 1 + 2 * 1.5, 1e-7);
  // Each is the rate times the area under that value's share, which goes on beyond the ends.
  EXPECT_TRUE(
      gradient[table.values()].isApprox(2 * Eigen::Vector3d(0.60005, 0.00015, 0.3998), 1e-7));
}

TEST_F(ExistingCodeTest, JumpsThatMoveAreRefused) {
  table = LookupTable(parameters, "stair", {0, 1}, {1, 2}, Interpolation::hold);
  for (const Uses uses : {Uses::stair, Uses::rounding, Uses::table_of_state}) {
    EXPECT_TRUE(throws<SolveError>("the dynamics jump",
                                   [&] { return gradient_of(uses, Matrix<double>{{0.3}}, 0.5); }));
    EXPECT_NEAR(final_y(0, 0), 1 + 4 * 0.15, 1e-6);
  }
}

// The table is y up to 1, and 1 beyond. So y = 1 + rate t + log(y0), once that is above 1. Its many
// values put the gradient on a tape, and the rows lie in different pieces.
TEST_F(ExistingCodeTest, ATableOfTheStateWorksAcrossLanes) {
  const Vector<double> knots = Vector<double>::LinSpaced(30, 0, 1);
  table = LookupTable(parameters, "ramp", knots, knots);
  parameters.thaw(table.values());
  const Matrix<double> y0 = Vector<double>::LinSpaced(5, 0.2, 0.9);
  const Gradient<double> gradient = gradient_of<true>(Uses::table_of_state, y0);
  EXPECT_TRUE(final_y.isApprox((3 + y0.array().log()).matrix(), 1e-7));
  EXPECT_TRUE(gradient.y0.isApprox(y0.cwiseInverse(), 1e-6));
  // Scaling all values is scaling the rate.
  EXPECT_NEAR(gradient[table.values()].dot(knots), 2 * 5, 1e-5);
}

// Between inner knots, the cubic is exact for a parabola.
TEST_F(ExistingCodeTest, ACubicTableHasTheSlopesOfParabolas) {
  table = LookupTable(parameters, "square", {-1.0, 0.0, 0.3, 1.0, 3.0}, {1.0, 0.0, 0.09, 1.0, 9.0},
                      Interpolation::cubic);
  EXPECT_NEAR(gradient_of(Uses::table_of_time, one, 0.8)[rate].value(), 0.512 / 3, 1e-8);
}

// With the triangle's tip fixed, its area is half its base times its height.
TEST_F(ExistingCodeTest, KnotsHaveDerivativesAndMustStayInOrder) {
  parameters.thaw(table.knots());
  EXPECT_LT(
      (gradient_of(Uses::table_of_time, one)[table.knots()] - Eigen::Vector3d(-1e4, 0, 1e4)).norm(),
      1e-2);
  parameters.edit(table.knots())[2] = 0.5;
  EXPECT_TRUE(throws<UsageError>("no longer ascend",
                                 [&] { return gradient_of(Uses::table_of_time, one); }));
  EXPECT_TRUE(throws<UsageError>(
      "knot 2 is 1", [&] { return LookupTable(parameters, "a", {0, 1, 1}, {0, 1, 2}); }));
  EXPECT_TRUE(throws<UsageError>("2 knots and 1 values",
                                 [&] { return LookupTable(parameters, "b", {0, 1}, {0}); }));
}

// The state turns about the third axis, along which it approaches 1.
// With ones on and below the diagonal, the solution is the differences of the right-hand side.
TEST(EigenSolve, KeepsTheDerivativeOfAnEntryThatIsZero) {
  using N = detail::Dual<double>;
  Eigen::Matrix<N, 9, 1> x = Eigen::Matrix<N, 9, 1>::Zero();
  x[0] = N::variable(0, 0);
  const Eigen::Matrix<N, 9, 9> ones = Eigen::Matrix<N, 9, 9>::Ones();
  ones.triangularView<Eigen::Lower>().solveInPlace(x);
  EXPECT_EQ(x[1].slope[0], -1);
}

TEST_F(ExistingCodeTest, EigenMixesTheStateWithConstants) {
  const Matrix<double> y0{{1, 0, 0}};
  const Matrix<double> expected{{std::cos(2), std::sin(2), 1 - std::exp(-1)}};
  EXPECT_NEAR(gradient_of(Uses::eigen, y0)[rate].value(), std::cos(2) - std::sin(2), 1e-7);
  EXPECT_TRUE(final_y.isApprox(expected, 1e-7));
  EXPECT_NEAR(gradient_of<true>(Uses::eigen, y0).y0(0, 2), std::exp(-1), 1e-7);
  EXPECT_TRUE(throws<UsageError>("3 x 1, but its argument has 1",
                                 [&] { return gradient_of(Uses::eigen, one); }));
  EXPECT_TRUE(
      throws<UsageError>("dy has 3 elements", [&] { return gradient_of(Uses::short_result, y0); }));
}

}  // namespace
}  // namespace costate::test
