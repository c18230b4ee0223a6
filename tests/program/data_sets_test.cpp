#include "data/split.hpp"
#include "data/toys.hpp"
#include "support/helpers.hpp"

namespace costate::program {
namespace {

TEST(Toys, EightGaussiansHaveTheirEntropy) {
  const Matrix<double> points = draw_toy("8gaussians", {20'000, 0});
  const double variance = std::pow(0.5 / 1.414, 2);
  double sum = 0;
  for (const auto point : points.rowwise()) {
    double density = 0;
    for (int k = 0; k < 8; ++k) {
      const Eigen::RowVector2d centre =
          4 / 1.414 * Eigen::RowVector2d(std::cos(k * M_PI / 4), std::sin(k * M_PI / 4));
      density +=
          std::exp(-(point - centre).squaredNorm() / (2 * variance)) / (16 * M_PI * variance);
    }
    sum -= std::log(density);
  }
  EXPECT_NEAR(sum / 20'000, 2.83, 0.03);
}

TEST(Split, PutsEveryRowOnOneSide) {
  const Matrix<double> data = Vector<double>::LinSpaced(20, 0, 19);
  const Split split = hold_out(data, 0.25, 2048, Random(0));
  ASSERT_EQ(split.validation.rows(), 5);
  Vector<double> seen(20);
  seen << split.validation, split.training;
  EXPECT_TRUE(std::ranges::is_permutation(seen, data.col(0)));
  EXPECT_NE(seen, data.col(0));
}

}  // namespace
}  // namespace costate::program
