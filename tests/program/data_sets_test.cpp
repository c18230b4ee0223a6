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
  const Split split = hold_out(data, draw_rows(data, 5, Random(0)));
  ASSERT_EQ(split.validation.rows(), 5);
  Vector<double> seen(20);
  seen << split.validation, split.training;
  EXPECT_TRUE(std::ranges::is_permutation(seen, data.col(0)));
  EXPECT_NE(seen, data.col(0));
}

TEST(Split, FindsItsRowsAgainByTheirValues) {
  // Each row is there twice.
  const Matrix<double> data = test::normal_rows(50, 2).replicate(2, 1);
  const std::vector<Index> first = draw_rows(data, 30, Random(0));
  const Matrix<double> held = hold_out(data, first).validation;
  EXPECT_EQ(draw_rows(data, 30, Random(0), row_fingerprints(held)), first);

  Matrix<double> other(140, 2);
  other << test::normal_rows(40, 2, 9), data.colwise().reverse();
  const Matrix<double> again =
      hold_out(other, draw_rows(other, 60, Random(1), row_fingerprints(held))).validation;
  EXPECT_TRUE(std::ranges::is_permutation(again.col(0), held.col(0)));
}

}  // namespace
}  // namespace costate::program
