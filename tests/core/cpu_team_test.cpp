#include <costate/tile/cpu_team.hpp>

#include "support/helpers.hpp"

namespace costate::detail {
namespace {

using test::normal_rows;

// Sizes on both sides of every block, pack and buffer boundary.
class Products : public testing::TestWithParam<std::tuple<int, int, int>> {
 protected:
  static constexpr int lanes = 16;
  static constexpr int most = 200 * 9 * lanes;

  using Rows = Eigen::Map<Matrix<double>>;

  int outputs_ = std::get<0>(GetParam());
  int inputs_ = std::get<1>(GetParam());
  int channels_ = std::get<2>(GetParam());
  alignas(64) std::array<double, most> left_memory_{};
  alignas(64) std::array<double, most> right_memory_{};
  alignas(64) std::array<double, lanes> weight_memory_{};
  Rows left_{left_memory_.data(), outputs_, Index{channels_} * lanes};
  Rows right_{right_memory_.data(), inputs_, Index{channels_} * lanes};
  ProductState products_;
  CpuTeam team_{lanes, products_};

  WithTangents<double> channels(Rows& rows) const { return {rows.data(), channels_, lanes}; }
};

TEST_P(Products, MultiplyAgreesWithEigen) {
  const Matrix<double> weights = normal_rows(outputs_, inputs_);
  const MatrixView<const double> view{weights.data(), outputs_, inputs_, inputs_, 1};
  right_ = normal_rows(inputs_, channels_ * lanes, 2);
  team_.multiply(channels(left_), view, channels(right_));
  EXPECT_TRUE(left_.isApprox(weights.lazyProduct(right_), 1e-13));
  team_.multiply(channels(right_), view.transposed(), channels(left_));
  EXPECT_TRUE(right_.isApprox(weights.transpose().lazyProduct(left_), 1e-13));
  EXPECT_EQ(products_.multiply_adds, 2 * weights.size() * left_.cols());
}

TEST_P(Products, SumsAgreeWithEigenAndSkipMaskedRows) {
  left_ = normal_rows(outputs_, channels_ * lanes, 2);
  right_ = normal_rows(inputs_, channels_ * lanes, 3);
  Rows weights(weight_memory_.data(), lanes, 1);
  weights = normal_rows(lanes, 1, 4);
  constexpr int masked = 5;
  weights(masked, 0) = 0;

  // The last column must stay as it is.
  Matrix<double> sums = normal_rows(outputs_, inputs_ + 1);
  Matrix<double> expected = sums;
  const Matrix<double> weighted = right_ * weights.col(0).replicate(channels_, 1).asDiagonal();
  expected.leftCols(inputs_) += left_.lazyProduct(weighted.transpose());
  for (int c = 0; c < channels_; ++c) {
    left_.col(c * lanes + masked).setZero();
    right_.col(c * lanes + masked).setConstant(not_a_number<double>());
  }
  const Tile<double> weight_tile{weights.data(), 0};
  team_.add_outer_products(MatrixView<double>{sums.data(), outputs_, inputs_, inputs_ + 1, 1},
                           channels(left_), channels(right_), weight_tile);
  EXPECT_TRUE(sums.isApprox(expected, 1e-13));

  Vector<double> row_sums = Vector<double>::Zero(inputs_);
  team_.add_row_sums(MatrixView<double>{row_sums.data(), inputs_, 1, 1, 1}, channels(right_)[0],
                     weight_tile);
  EXPECT_TRUE(row_sums.isApprox(weighted.leftCols(lanes).rowwise().sum(), 1e-13));
}

INSTANTIATE_TEST_SUITE_P(Sizes, Products,
                         testing::Combine(testing::Values(1, 11, 23), testing::Values(1, 7, 10, 61),
                                          testing::Values(1, 2, 9)));
INSTANTIATE_TEST_SUITE_P(Large, Products, testing::Values(std::tuple(199, 170, 5)));

}  // namespace
}  // namespace costate::detail
