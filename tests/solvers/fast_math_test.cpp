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

}  // namespace
}  // namespace costate
