// Built with -ffast-math, under which the compiler may assume that nothing is NaN.

#include <costate/sharding/solve.hpp>

#include <gtest/gtest.h>

namespace costate {
namespace {

struct Root {
  static constexpr bool branch_free = true;
  void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const { dy[0] = -sqrt(y[0]); }
};

TEST(FastMath, NaNIsStillSeen) {
  const auto path = solve(Cpu(1), Root{}, Parameters<double>(), Eigen::Vector2d(-1, 1), {0, 1.9},
                          {.rtol = 1e-8, .atol = 1e-10, .first_step = 10, .keep_good_rows = true});
  EXPECT_EQ(path.reports()[0].status, Status::non_finite_dynamics);
  EXPECT_EQ(path.reports()[1].status, Status::ok);
  EXPECT_NEAR(path.final_y()(1, 0), 0.05 * 0.05, 1e-8);
}

struct Lorenz {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 3;
  const float* rho;

  void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const {
    dy[0] = 10 * (y[1] - y[0]);
    dy[1] = y[0] * (*rho - y[2]) - y[1];
    dy[2] = y[0] * y[1] - 8.0 / 3 * y[2];
  }
};

// Here the fixed-size path and the stepper round differently, and chaos magnifies that.
TEST(FastMath, RoundingIsNotTakenForChangedDynamics) {
  float rho = 28;
  Matrix<float> y0 = Matrix<float>::Ones(16, 3);
  y0.col(0).setLinSpaced(1, 2);
  const Parameters<float> none;
  const auto path = solve(Cpu(1), Lorenz{&rho}, none, y0, {0, 25});
  // It is the chaos that is refused, and not the call.
  EXPECT_THROW(static_cast<void>(path.backward(y0)), SolveError);
  EXPECT_GT(solve(Cpu(1), Lorenz{&rho}, none, y0, {0, 2}).backward(y0).y0.norm(), 1);
  rho = 27;
  EXPECT_THROW(static_cast<void>(path.backward(y0)), UsageError);
}

}  // namespace
}  // namespace costate
